//go:build linux

package main

import (
	"net"
	"syscall"
	"time"

	"github.com/sandform/sandform/sandbox/helper/relay"
	"github.com/sandform/sandform/sandbox/helper/wire"
)

// serveGateway makes sockets in the sandbox's network namespace for its gateway, which may start late or again.
func serveGateway() {
	const firstWait, longestWait = 10 * time.Millisecond, time.Second
	for wait := firstWait; ; wait = min(2*wait, longestWait) {
		if gateway, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: wire.LinkSocket}); err == nil {
			for passSocket(gateway) == nil {
				continue
			}
			_ = gateway.Close()
			wait = firstWait
		}
		time.Sleep(wait)
	}
}

func passSocket(gateway *net.UnixConn) error {
	want := make([]byte, 1)
	if _, err := gateway.Read(want); err != nil {
		return err
	}
	var rights []byte // an answer without any refuses this one request
	if socket, err := syscall.Socket(syscall.AF_INET, relay.SocketType(want[0])|syscall.SOCK_CLOEXEC, 0); err == nil {
		defer syscall.Close(socket)
		rights = syscall.UnixRights(socket)
	}
	_, _, err := gateway.WriteMsgUnix(want, rights, nil)
	return err
}
