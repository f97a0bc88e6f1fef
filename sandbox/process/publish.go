//go:build linux && (amd64 || arm64)

package process

import (
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandform/sandform/sandbox/helper/relay"
	"github.com/sandform/sandform/sandbox/process/child"
	"github.com/sandform/sandform/schema"
)

// publish relays ports into the sandbox until closeAll is called, which it must be even with an error.
func publish(connect func() (*child.Conn, error), ports []schema.Port) (closeAll func(), err error) {
	var open []io.Closer
	closeAll = func() {
		for _, closer := range open {
			closer.Close()
		}
	}
	gateway := relay.New()
	gateway.Dial = func() (*net.UnixConn, error) { return socketLink(connect) }
	open = append(open, gateway)
	for _, port := range ports {
		host, inside, protocol := port.Split()
		// Another of the project's sandboxes may be giving it up in the same apply.
		listener, err := gateway.Publish(protocol, host, int(inside))
		for deadline := time.Now().Add(3 * time.Second); errors.Is(err, unix.EADDRINUSE) && time.Now().Before(deadline); {
			time.Sleep(20 * time.Millisecond)
			listener, err = gateway.Publish(protocol, host, int(inside))
		}
		if err != nil {
			return closeAll, fmt.Errorf("the port %s cannot be published: %w", host, err)
		}
		open = append(open, listener)
	}
	return closeAll, nil
}

func socketLink(connect func() (*child.Conn, error)) (*net.UnixConn, error) {
	session, err := connect()
	if err != nil {
		return nil, err
	}
	defer session.Close()
	if err := child.Send(session, child.Request{Sockets: true}); err != nil {
		return nil, err
	}
	link, err := net.FileConn(session.File)
	if err != nil {
		return nil, err
	}
	return link.(*net.UnixConn), nil
}
