//go:build unix

package main

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var userSignals = []os.Signal{syscall.SIGUSR1, syscall.SIGUSR2}

// onResize calls notify whenever the terminal changes size, until stop is called.
func onResize(notify func()) (stop func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGWINCH, syscall.SIGCONT) // it may have changed during a stop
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

func inForeground() bool {
	group, err := unix.IoctlGetInt(int(os.Stdin.Fd()), unix.TIOCGPGRP)
	return err != nil || group == unix.Getpgrp()
}

// suspend stops this job as Ctrl-Z would, and returns when it goes on. Where no shell could continue it, the kernel does not stop it.
func suspend() {
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	_ = syscall.Kill(0, syscall.SIGTSTP) // it is this process's own group
	select {
	case <-continued:
	case <-time.After(500 * time.Millisecond):
	}
}
