//go:build linux

package relay

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/sandform/sandform/sandbox/helper/wire"
)

const (
	mostFlows = 256 // a further one takes the place of the one that has been quiet longest
	// flowLife runs from the client's last datagram, so the sandbox cannot keep a way out open.
	flowLife        = time.Minute
	largestDatagram = 64 << 10
)

type udpRelay struct {
	link *Gateway

	mutex sync.Mutex
	flows map[flowKey]*flow
}

type flowKey struct {
	listener *net.UDPConn
	client   netip.AddrPort
}

// flow is one client's socket in the sandbox. It is not connected, because a
// server that listens on every address answers from 127.0.0.1.
type flow struct {
	socket *net.UDPConn
	heard  time.Time
	link   int64 // which link it came over
}

func newUDPRelay(link *Gateway) *udpRelay {
	return &udpRelay{link: link, flows: map[flowKey]*flow{}}
}

func (r *udpRelay) listen(address netip.AddrPort, port int) (io.Closer, error) {
	listener, err := net.ListenUDP("udp"+family(address), net.UDPAddrFromAddrPort(address))
	if err != nil {
		return nil, err
	}
	server := netip.AddrPortFrom(netip.AddrFrom4(wire.GatewayAddress()), uint16(port))
	go func() {
		datagram := make([]byte, largestDatagram)
		for {
			size, client, err := listener.ReadFromUDPAddrPort(datagram)
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				continue
			}
			if socket, err := r.socketFor(flowKey{listener, client}, server.Port()); err == nil {
				_ = socket.SetDeadline(time.Now().Add(flowLife))
				_, _ = socket.WriteToUDPAddrPort(datagram[:size], server) // datagrams may be lost
			}
		}
	}()
	return listener, nil
}

func (r *udpRelay) socketFor(key flowKey, port uint16) (*net.UDPConn, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if known := r.flows[key]; known != nil && known.link == r.link.links.Load() {
		known.heard = time.Now()
		return known.socket, nil
	} else if known != nil {
		r.drop(key) // the sandbox has restarted, in a new network namespace
	}
	file, err := r.link.socket(wire.WantUDP)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	connection, err := net.FilePacketConn(file)
	if err != nil {
		return nil, err
	}
	socket, ok := connection.(*net.UDPConn)
	if !ok {
		return nil, errors.Join(errors.New("not a UDP socket"), connection.Close())
	}
	if len(r.flows) >= mostFlows {
		r.drop(r.quietest())
	}
	made := &flow{socket: socket, heard: time.Now(), link: r.link.links.Load()}
	r.flows[key] = made
	go r.answer(key, made, port)
	return socket, nil
}

func (r *udpRelay) quietest() (key flowKey) {
	for other, candidate := range r.flows {
		if key.listener == nil || candidate.heard.Before(r.flows[key].heard) {
			key = other
		}
	}
	return key
}

func (r *udpRelay) drop(key flowKey) {
	_ = r.flows[key].socket.Close()
	delete(r.flows, key)
}

// answer passes what the published port sends back to the one client, until the flow ends.
func (r *udpRelay) answer(key flowKey, own *flow, port uint16) {
	datagram := make([]byte, largestDatagram)
	for {
		size, sender, err := own.socket.ReadFromUDPAddrPort(datagram)
		if err != nil {
			break
		}
		if sender.Port() == port && sender.Addr().IsLoopback() {
			_, _ = key.listener.WriteToUDPAddrPort(datagram[:size], key.client)
		}
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.flows[key] == own {
		r.drop(key)
	}
}
