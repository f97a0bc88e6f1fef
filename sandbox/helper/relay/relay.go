//go:build linux

// Package relay carries published ports into a sandbox that has no network, through
// sockets that its first process makes. It imports only what the helper is built from.
package relay

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sandform/sandform/sandbox/helper/wire"
)

// linkWait is how long a connection waits for the sandbox to link, answer or accept.
const linkWait = 5 * time.Second

// Gateway is the outer end of the link. Any process of the sandbox may be at the other,
// so all that is taken from it is a socket, when one was asked for, and of the kind asked for.
type Gateway struct {
	// Dial, if set before anything is published, makes a link whenever there is none.
	Dial func() (*net.UnixConn, error)

	offered chan *net.UnixConn // the latest connection, until it is used
	links   atomic.Int64       // how many there have been
	tcp     *tcpRelay
	udp     *udpRelay

	asking  sync.Mutex
	current *net.UnixConn
}

// New returns a gateway with no link and no ports.
func New() *Gateway {
	g := &Gateway{offered: make(chan *net.UnixConn, 1)}
	g.tcp, g.udp = newTCPRelay(g), newUDPRelay(g)
	return g
}

// Link gives the gateway a newer connection to the sandbox. Calls must not overlap.
func (g *Gateway) Link(connection *net.UnixConn) {
	select {
	case unused := <-g.offered:
		_ = unused.Close()
	default:
	}
	g.links.Add(1)
	g.offered <- connection
}

// Close drops the link.
func (g *Gateway) Close() error {
	g.asking.Lock()
	defer g.asking.Unlock()
	if g.current == nil {
		return nil
	}
	return g.current.Close()
}

// Publish relays what comes to address, which is every one if it has only a port, to a port of the sandbox.
func (g *Gateway) Publish(protocol string, address netip.AddrPort, port int) (io.Closer, error) {
	if protocol == "udp" {
		return g.udp.listen(address, port)
	}
	return g.tcp.listen(address, port)
}

// family keeps 0.0.0.0 from meaning IPv6 too.
func family(address netip.AddrPort) string {
	switch {
	case address.Addr().Is4():
		return "4"
	case address.Addr().Is6():
		return "6"
	}
	return ""
}

// socket returns a new socket of the sandbox's network namespace, bound to the gateway's address there.
func (g *Gateway) socket(want byte) (*os.File, error) {
	deadline := time.Now().Add(linkWait)
	g.asking.Lock()
	defer g.asking.Unlock()
	for time.Now().Before(deadline) {
		if g.current == nil && g.Dial != nil {
			var err error
			if g.current, err = g.Dial(); err != nil {
				return nil, err
			}
		}
		if g.current == nil {
			select {
			case g.current = <-g.offered:
			case <-time.After(time.Until(deadline)):
				continue
			}
		}
		socket, err := ask(g.current, want, time.Now().Add(linkWait))
		if err == nil || errors.Is(err, errNoSocket) {
			return socket, err
		}
		_ = g.current.Close()
		g.current = nil
	}
	return nil, errors.New("the sandbox is not linked")
}

// errNoSocket fails one connection and not the link, as when either side is out of descriptors.
var errNoSocket = errors.New("the sandbox did not pass a new socket")

func ask(sandbox *net.UnixConn, want byte, deadline time.Time) (*os.File, error) {
	_ = sandbox.SetDeadline(deadline) // fails only once closed, as the write then does
	if _, err := sandbox.Write([]byte{want}); err != nil {
		return nil, err
	}
	control := make([]byte, syscall.CmsgSpace(4))
	_, size, _, _, err := sandbox.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	passed := Descriptors(control[:size])
	if len(passed) == 1 && prepare(passed[0], want) {
		return os.NewFile(uintptr(passed[0]), "sandbox"), nil
	}
	for _, descriptor := range passed {
		_ = syscall.Close(descriptor)
	}
	return nil, errNoSocket
}

// prepare binds a socket, which fails unless it is new.
func prepare(socket int, want byte) bool {
	const bindAddressNoPort = 24 // leaves the port to connect, which can reuse those that are closing
	if !IsKind(socket, want) {
		return false
	}
	if want == wire.WantTCP {
		_ = syscall.SetsockoptInt(socket, syscall.IPPROTO_IP, bindAddressNoPort, 1)
	}
	return syscall.SetNonblock(socket, true) == nil && syscall.Bind(socket, &syscall.SockaddrInet4{Addr: wire.GatewayAddress()}) == nil
}
