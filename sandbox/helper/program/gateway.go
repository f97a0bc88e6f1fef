//go:build linux

package main

import (
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/sandform/sandform/sandbox/helper/relay"
	"github.com/sandform/sandform/sandbox/helper/wire"
)

// runGateway relays published ports into a sandbox until it is told to stop.
func runGateway(forwards []string) error {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	gateway := relay.New()
	for _, forward := range forwards {
		var listen, port uint16
		ports, protocol, _ := strings.Cut(forward, "/")
		if _, err := fmt.Sscanf(ports, "%d:%d", &listen, &port); err != nil || protocol != "tcp" && protocol != "udp" {
			return fmt.Errorf("%q is not LISTEN:PORT/PROTOCOL", forward)
		}
		if _, err := gateway.Publish(protocol, netip.AddrPortFrom(netip.Addr{}, listen), int(port)); err != nil {
			return err
		}
	}

	listener, err := relay.Listen("unix", wire.LinkSocket)
	if err != nil {
		return err
	}
	go func() {
		for ; ; time.Sleep(10 * time.Millisecond) { // a flood of connections must not keep the gateway busy
			if connection, err := listener.AcceptUnix(); err == nil {
				gateway.Link(connection)
			}
		}
	}()
	<-stop
	return nil
}
