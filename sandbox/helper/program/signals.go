//go:build linux

package main

import (
	"os"
	"slices"
	"syscall"
)

// catchable lists the signals that are meant for the command. Go uses SIGURG for itself.
// The real-time ones are left out: each takes a hand-over between threads to set up, which can leave one more.
func catchable() []os.Signal {
	var signals []os.Signal
	for number := syscall.Signal(1); number <= syscall.SIGSYS; number++ {
		if !slices.Contains([]syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP, syscall.SIGCHLD, syscall.SIGURG}, number) {
			signals = append(signals, number)
		}
	}
	return signals
}
