//go:build linux

package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/sandform/sandform/internal/netrule"
	"github.com/sandform/sandform/sandbox/egress/trap"
)

const (
	// acceptLimit is how long a connection that has been let through may take to arrive.
	acceptLimit = 10 * time.Second
	drainLimit  = 5 * time.Second
)

// attachment is the gateway's work for one start of the sandbox.
type attachment struct {
	*Gateway
	ctx  context.Context
	trap *trap.Trap

	mutex         sync.Mutex
	opening       map[trap.Ends]*opening
	conversations map[trap.Ends]*conversation
}

// opening is a TCP connection between the sandbox's first packet and its arrival.
type opening struct {
	ready   bool
	arrived chan *net.TCPConn
}

// Attach gives the sandbox at the other end of a link its way out. That lasts until the link
// or ctx ends, and then wait returns. On failure the sandbox has no way out, and the link is left open.
func (g *Gateway) Attach(ctx context.Context, link *trap.Link) (wait func(), err error) {
	a := &attachment{Gateway: g, ctx: context.WithoutCancel(ctx), opening: map[trap.Ends]*opening{}, conversations: map[trap.Ends]*conversation{}}
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if a.trap, err = trap.Set(link); err == nil {
		err = steer(a.trap, g.policy.Load())
	}
	if err != nil {
		a.trap.Close()
		return nil, err
	}
	g.trap.Store(a.trap)
	var working sync.WaitGroup
	working.Go(func() { a.trap.Ask(a.judge) })
	for _, listener := range a.trap.Listeners {
		working.Go(func() { a.accept(listener) })
	}
	working.Go(func() {
		select {
		case <-link.Ended():
		case <-ctx.Done():
		}
		g.detach(a.trap)
	})
	return working.Wait, nil
}

// detach gives what the sandbox has sent a moment to go out, as the kernel would after a program's end, and closes the rest.
func (g *Gateway) detach(t *trap.Trap) {
	for deadline := time.Now().Add(drainLimit); ; time.Sleep(time.Millisecond) {
		g.mutex.Lock()
		sending := false
		for f := range g.flows {
			sending = sending || f.sending.Load()
		}
		if !sending || time.Now().After(deadline) {
			break
		}
		g.mutex.Unlock()
	}
	defer g.mutex.Unlock()
	g.trap.Store(nil)
	t.Close()
	for f := range g.flows {
		f.end(nil)
	}
}

func steer(t *trap.Trap, p *policy) error {
	for _, rule := range p.allow {
		if rule.Addresses.Addr().Is6() && !t.HasIPv6() {
			return errors.New("the rule " + rule.Allow() + " cannot be kept, as IPv6 is turned off in the sandbox")
		}
	}
	return t.Steer(p.onLoopback())
}

// judge is asked about the first packet of each TCP connection, and about each UDP one.
func (a *attachment) judge(packet trap.Packet) {
	if packet.Protocol == netrule.UDP {
		a.converse(packet)
		return
	}
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if again := a.opening[packet.Ends]; again != nil && again.ready {
		packet.Take()
		return
	} else if again != nil {
		packet.Drop()
		return
	}
	f, err := a.open(a.ctx, packet.To, netrule.TCP)
	if err != nil {
		packet.Refuse()
		return
	}
	o := &opening{arrived: make(chan *net.TCPConn, 1)}
	a.opening[packet.Ends] = o
	go func() {
		server, err := f.connect()
		var client *net.TCPConn
		if client = a.await(f, packet, o, err == nil); client == nil {
			err = errors.Join(err, context.Canceled)
		} else if err = f.adopt(client, netip.Addr{}); err == nil {
			err = f.serve(client, server)
		}
		f.close(err)
	}()
}

// await answers the first packet, and returns the connection, or nil if it does not come.
func (a *attachment) await(f *flow, packet trap.Packet, o *opening, reached bool) (client *net.TCPConn) {
	a.mutex.Lock()
	if o.ready = reached; !reached {
		delete(a.opening, packet.Ends)
	}
	a.mutex.Unlock()
	if !reached {
		packet.Refuse()
		return nil
	}
	f.sending.Store(!f.lookup)
	packet.Take()
	limit := time.NewTimer(acceptLimit)
	defer limit.Stop()
	select {
	case client = <-o.arrived:
		return client
	case <-limit.C:
	case <-f.ctx.Done():
	}
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if a.opening[packet.Ends] != o { // it has come after all
		return <-o.arrived
	}
	delete(a.opening, packet.Ends)
	return nil
}

// accept closes any connection that was not judged, so nothing rests on how the sandbox got it there.
func (a *attachment) accept(listener *net.TCPListener) {
	for {
		client, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(100 * time.Millisecond) // out of descriptors, until others close
			continue
		}
		ends := trap.EndsOf(client)
		a.mutex.Lock()
		if o := a.opening[ends]; o != nil && o.ready {
			delete(a.opening, ends)
			o.arrived <- client
		} else {
			client.Close()
		}
		a.mutex.Unlock()
	}
}
