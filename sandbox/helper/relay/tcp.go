//go:build linux

package relay

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/sandform/sandform/sandbox/helper/wire"
)

const (
	mostConnections = 1024 // further ones wait in the listener's queue
	tcpBuffer       = 16 << 10
)

type tcpRelay struct {
	link  *Gateway
	slots chan struct{}
}

func newTCPRelay(link *Gateway) *tcpRelay {
	return &tcpRelay{link: link, slots: make(chan struct{}, mostConnections)}
}

func (r *tcpRelay) listen(address netip.AddrPort, port int) (io.Closer, error) {
	listener, err := net.ListenTCP("tcp"+family(address), net.TCPAddrFromAddrPort(address))
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			client, err := listener.AcceptTCP()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(100 * time.Millisecond) // out of descriptors, until others close
				continue
			}
			r.slots <- struct{}{}
			go func() {
				r.relay(client, port)
				<-r.slots
			}()
		}
	}()
	return listener, nil
}

func (r *tcpRelay) relay(client *net.TCPConn, port int) {
	defer client.Close()
	server, err := r.connect(port)
	if err != nil {
		reset(client)
		return
	}
	defer server.Close()
	var inbound sync.WaitGroup
	inbound.Go(func() { pump(server, client) })
	pump(client, server)
	inbound.Wait()
}

// pump passes on an orderly end as one, which leaves the other direction open, and a failure as a failure.
func pump(to, from *net.TCPConn) {
	// The wrappers hide splice, which would hold a large pipe for each direction.
	_, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, tcpBuffer))
	var failure *net.OpError
	switch {
	case err == nil:
		_ = to.CloseWrite()
	case errors.As(err, &failure) && failure.Op == "write":
		// What the peer sent before it left is still to be read, and the other pump ends after that.
	default:
		reset(to)
	}
}

func reset(connection *net.TCPConn) {
	_ = connection.SetLinger(0)
	_ = connection.Close()
}

func (r *tcpRelay) connect(port int) (*net.TCPConn, error) {
	socket, err := r.link.socket(wire.WantTCP)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	_ = socket.SetDeadline(time.Now().Add(linkWait))
	var outcome error
	err = raw.Write(func(descriptor uintptr) bool {
		// Asked again, connect says how the first attempt went.
		outcome = syscall.Connect(int(descriptor), &syscall.SockaddrInet4{Addr: wire.GatewayAddress(), Port: port})
		return !errors.Is(outcome, syscall.EINPROGRESS) && !errors.Is(outcome, syscall.EALREADY) && !errors.Is(outcome, syscall.EINTR)
	})
	if err = errors.Join(err, outcome); err != nil {
		return nil, err
	}
	connection, err := net.FileConn(socket)
	if err != nil {
		return nil, err
	}
	// With nothing listening, the kernel can pick the same port for this end and connect the socket to itself.
	server, ok := connection.(*net.TCPConn)
	if local, _ := connection.LocalAddr().(*net.TCPAddr); !ok || local.Port == port {
		return nil, errors.Join(syscall.ECONNREFUSED, connection.Close())
	}
	return server, nil
}
