//go:build linux

package relay

import (
	"fmt"
	"net"
	"os"
	"syscall"

	"github.com/sandform/sandform/sandbox/helper/wire"
)

// Listen makes a companion's socket in wire.LinkDir, which the sandbox's user, whoever that is, can connect to.
func Listen(network, path string) (*net.UnixListener, error) {
	_ = os.Remove(path) // an earlier run's
	defer syscall.Umask(syscall.Umask(0))
	listener, err := net.ListenUnix(network, &net.UnixAddr{Name: path})
	if err != nil {
		return nil, fmt.Errorf("waiting for the sandbox: %w", err)
	}
	return listener, nil
}

// IsKind reports whether a socket is of the kind that was asked for.
func IsKind(socket int, want byte) bool {
	family, kind, protocol := wire.SocketFor(want)
	is := func(option, expected int) bool {
		actual, err := syscall.GetsockoptInt(socket, syscall.SOL_SOCKET, option)
		return err == nil && actual == expected
	}
	return is(syscall.SO_DOMAIN, family) && is(syscall.SO_TYPE, kind) && is(syscall.SO_PROTOCOL, protocol)
}

// Descriptors returns those that came with a message.
func Descriptors(control []byte) (passed []int) {
	if messages, _ := syscall.ParseSocketControlMessage(control); len(messages) == 1 {
		passed, _ = syscall.ParseUnixRights(&messages[0])
	}
	return passed
}
