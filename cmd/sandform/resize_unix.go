//go:build unix

package main

import (
	"os"
	"os/signal"
	"syscall"
)

// onResize calls notify whenever the terminal changes size, until stop is called.
func onResize(notify func()) (stop func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGWINCH)
	go func() {
		for range signals {
			notify()
		}
	}()
	return func() {
		signal.Stop(signals)
		close(signals)
	}
}
