//go:build linux

package relay

import (
	"fmt"
	"net"
	"os"
	"syscall"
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

// Descriptors returns those that came with a message.
func Descriptors(control []byte) (passed []int) {
	if messages, _ := syscall.ParseSocketControlMessage(control); len(messages) == 1 {
		passed, _ = syscall.ParseUnixRights(&messages[0])
	}
	return passed
}
