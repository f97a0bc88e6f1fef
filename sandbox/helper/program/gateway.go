//go:build linux

package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sandform/sandform/sandbox/helper/wire"
)

// linkWait is how long a connection waits for the sandbox to link, answer or accept.
const linkWait = 5 * time.Second

// runGateway relays published ports into a sandbox until it is told to stop.
func runGateway(forwards []string) error {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	link := &sandboxLink{offered: make(chan *net.UnixConn, 1)}
	tcp, udp := newTCPRelay(link), newUDPRelay(link)
	for _, forward := range forwards {
		var listen, port uint16
		ports, protocol, _ := strings.Cut(forward, "/")
		if _, err := fmt.Sscanf(ports, "%d:%d", &listen, &port); err != nil || protocol != "tcp" && protocol != "udp" {
			return fmt.Errorf("%q is not LISTEN:PORT/PROTOCOL", forward)
		}
		start := tcp.listen
		if protocol == "udp" {
			start = udp.listen
		}
		if err := start(int(listen), int(port)); err != nil {
			return err
		}
	}
	if err := link.listen(); err != nil {
		return fmt.Errorf("the gateway cannot wait for its sandbox: %w", err)
	}
	<-stop
	return nil
}

// sandboxLink is the gateway's end of the link. Any process of the sandbox may be at the other,
// so all that is taken from it is a socket, when one was asked for, and of the kind asked for.
type sandboxLink struct {
	offered chan *net.UnixConn // the latest connection, until it is used
	links   atomic.Int64       // how many there have been

	asking  sync.Mutex
	current *net.UnixConn
}

func (l *sandboxLink) listen() error {
	_ = os.Remove(wire.LinkSocket) // an earlier run's
	syscall.Umask(0)               // the sandbox's user is another
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: wire.LinkSocket})
	if err != nil {
		return err
	}
	go func() {
		for ; ; time.Sleep(10 * time.Millisecond) { // a flood of connections must not keep the gateway busy
			if connection, err := listener.AcceptUnix(); err == nil {
				select {
				case unused := <-l.offered:
					_ = unused.Close()
				default:
				}
				l.links.Add(1)
				l.offered <- connection
			}
		}
	}()
	return nil
}

// socket returns a new socket of the sandbox's network namespace, bound to the gateway's address there.
func (l *sandboxLink) socket(want byte) (*os.File, error) {
	deadline := time.Now().Add(linkWait)
	l.asking.Lock()
	defer l.asking.Unlock()
	for time.Now().Before(deadline) {
		if l.current == nil {
			select {
			case l.current = <-l.offered:
			case <-time.After(time.Until(deadline)):
				continue
			}
		}
		socket, err := ask(l.current, want, deadline)
		if err == nil {
			return socket, nil
		}
		_ = l.current.Close()
		l.current = nil
	}
	return nil, errors.New("the sandbox is not linked")
}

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
	var passed []int
	if messages, _ := syscall.ParseSocketControlMessage(control[:size]); len(messages) == 1 {
		passed, _ = syscall.ParseUnixRights(&messages[0])
	}
	if len(passed) == 1 && prepare(passed[0], want) {
		return os.NewFile(uintptr(passed[0]), "sandbox"), nil
	}
	for _, descriptor := range passed {
		_ = syscall.Close(descriptor)
	}
	return nil, errors.New("the sandbox did not pass a new socket")
}

// prepare binds a socket, which fails unless it is new.
func prepare(socket int, want byte) bool {
	const bindAddressNoPort = 24 // leaves the port to connect, which can reuse those that are closing
	option := func(name int) int {
		value, _ := syscall.GetsockoptInt(socket, syscall.SOL_SOCKET, name)
		return value
	}
	if option(syscall.SO_DOMAIN) != syscall.AF_INET || option(syscall.SO_TYPE) != socketType(want) {
		return false
	}
	if want == wire.WantTCP {
		_ = syscall.SetsockoptInt(socket, syscall.IPPROTO_IP, bindAddressNoPort, 1)
	}
	return syscall.SetNonblock(socket, true) == nil && syscall.Bind(socket, &syscall.SockaddrInet4{Addr: wire.GatewayAddress()}) == nil
}
