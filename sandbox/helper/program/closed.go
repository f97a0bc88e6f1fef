//go:build linux

package main

import (
	"context"
	"net"
	"os"
	"time"
)

// awaitClosed calls the one address that answers in every cluster. Running out of patience is
// no failure, since a rule may allow that address, and some plugins let a pod reach its own node.
func awaitClosed(patience time.Duration) {
	server := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	dialer := net.Dialer{Timeout: time.Second}
	for began := time.Now(); time.Since(began) < patience; time.Sleep(200 * time.Millisecond) {
		conn, err := dialer.DialContext(context.Background(), "tcp", server)
		if err != nil {
			return
		}
		conn.Close()
	}
}
