//go:build linux

package egress

import (
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sandform/sandform/internal/netrule"
	"github.com/sandform/sandform/sandbox/egress/trap"
)

const (
	mostConversations = 256 // and as many for lookups; a further one takes the place of the one that has been quiet longest
	conversationLife  = 2 * time.Minute
	mostLookups       = 8 // at once, on one socket
	largestDatagram   = 64 << 10
)

// conversation is a UDP flow. Its socket in the sandbox has the address that the program sends to.
type conversation struct {
	*flow
	heard atomic.Int64 // when the sandbox last sent, in Unix nanoseconds
}

func (a *attachment) converse(packet trap.Packet) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	c := a.conversations[packet.Ends]
	if c == nil || c.ctx.Err() != nil {
		if c = a.begin(packet.Ends); c == nil {
			packet.Refuse()
			return
		}
	}
	c.heard.Store(time.Now().UnixNano())
	packet.Take()
}

func (a *attachment) begin(ends trap.Ends) *conversation {
	f, err := a.open(a.ctx, ends.To, netrule.UDP)
	if err != nil {
		return nil
	}
	delete(a.conversations, ends)
	a.makeRoom(f.lookup)
	client, err := a.trap.Converse(ends)
	if err != nil {
		f.note("", err)
	} else {
		err = f.adopt(client, netip.Addr{})
	}
	if err != nil {
		f.close(err)
		return nil
	}
	c := &conversation{flow: f}
	a.conversations[ends] = c
	go func() {
		if f.lookup {
			c.answer(client)
		} else {
			c.relay(client)
		}
		f.close(nil)
	}()
	return c
}

// makeRoom drops the quietest of a kind, or one that has ended, if there are too many.
func (a *attachment) makeRoom(forLookup bool) {
	var oldest trap.Ends
	var count, least int64
	for ends, c := range a.conversations {
		if c.lookup != forLookup {
			continue
		}
		heard := c.heard.Load()
		if c.ctx.Err() != nil {
			heard = 0
		}
		if count++; count == 1 || heard < least {
			oldest, least = ends, heard
		}
	}
	if count >= mostConversations {
		a.conversations[oldest].close(nil)
		delete(a.conversations, oldest)
	}
}

func (c *conversation) answer(client net.Conn) {
	var answering sync.WaitGroup
	defer answering.Wait()
	for places := make(chan struct{}, mostLookups); ; {
		query := make([]byte, longestQuery)
		_ = client.SetReadDeadline(time.Now().Add(lookupLimit)) // it fails only once closed, as the read then does
		size, err := client.Read(query)
		if err != nil {
			return
		}
		places <- struct{}{}
		answering.Go(func() {
			if reply := c.gateway.answer(c.ctx, query[:size]); reply != nil {
				_, _ = client.Write(reply) // the program asks again
			}
			<-places
		})
	}
}

func (c *conversation) relay(client net.Conn) {
	server, err := c.noted(c.dial())
	if err != nil {
		return
	}
	silence := time.AfterFunc(conversationLife, func() { c.close(nil) })
	defer silence.Stop()
	go passDatagrams(client, server, silence)
	passDatagrams(server, client, silence)
}

// passDatagrams ends when from is closed.
func passDatagrams(to, from net.Conn, silence *time.Timer) {
	for datagram := make([]byte, largestDatagram); ; {
		if size, err := from.Read(datagram); err == nil {
			silence.Reset(conversationLife)
			_, _ = to.Write(datagram[:size]) // one may be lost
		} else if !errors.Is(err, syscall.ECONNREFUSED) { // which is about an earlier one
			return
		}
	}
}
