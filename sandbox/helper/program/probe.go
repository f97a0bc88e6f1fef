//go:build linux

package main

import (
	"context"
	"fmt"
	"net"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

// listen never accepts: the kernel completes each connection, and that is all a probe asks.
func listen(ports []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	for _, port := range ports {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", ":"+port)
		if err != nil {
			return err
		}
		defer listener.Close()
	}
	<-ctx.Done()
	return nil
}

func reach(address string, ports []string) {
	var calls sync.WaitGroup
	dialer := net.Dialer{Timeout: time.Second}
	for _, port := range ports {
		calls.Go(func() {
			if conn, err := dialer.DialContext(context.Background(), "tcp", net.JoinHostPort(address, port)); err == nil {
				conn.Close()
				fmt.Println(port)
			}
		})
	}
	calls.Wait()
}
