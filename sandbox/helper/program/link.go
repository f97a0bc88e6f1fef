//go:build linux

package main

import (
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"github.com/sandform/sandform/sandbox/helper/wire"
)

// serveGateway makes sockets in the sandbox's network namespace for a companion, which may start late or again.
// heard is told each time that one has finished setting up, or has failed to.
func serveGateway(socket string, heard func(error)) {
	const firstWait, longestWait = 2 * time.Millisecond, 500 * time.Millisecond
	for wait := firstWait; ; wait = min(wait+wait/4, longestWait) {
		if gateway, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket}); err == nil {
			for passSocket(gateway, heard) == nil {
				continue
			}
			_ = gateway.Close()
			wait = firstWait
		}
		time.Sleep(wait)
	}
}

func passSocket(gateway *net.UnixConn, heard func(error)) error {
	want := make([]byte, 1)
	if _, err := gateway.Read(want); err != nil {
		return err
	}
	switch want[0] {
	case wire.SetUp:
		heard(nil)
		return nil
	case wire.CannotSetUp:
		reason, _ := io.ReadAll(gateway)
		heard(errors.New(string(reason)))
		return io.EOF
	}
	var rights []byte // an answer without any refuses this one request
	if socket, err := wire.NewSocket(want[0]); err == nil {
		defer syscall.Close(socket)
		rights = syscall.UnixRights(socket)
	}
	_, _, err := gateway.WriteMsgUnix(want, rights, nil)
	return err
}

// awaitWayOut returns once the sandbox has its way out. If the gateway is down, the sandbox starts closed, and gets it later.
func awaitWayOut() error {
	const patience = 15 * time.Second // after a restart of the engine, it may start later than the sandbox
	outcome := make(chan error, 1)
	go serveGateway(wire.EgressSocket, func(err error) {
		select {
		case outcome <- err:
		default:
		}
	})
	select {
	case err := <-outcome:
		return err
	case <-time.After(patience):
		return nil
	}
}
