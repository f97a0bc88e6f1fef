//go:build unix

package attach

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

// keyWithin reports whether the terminal has something to read before the time is up.
func keyWithin(limit time.Duration) bool {
	var stdin unix.FdSet // select, since poll does not work on a terminal on macOS
	stdin.Set(0)
	ready, _ := unix.Select(1, &stdin, nil, nil, new(unix.NsecToTimeval(limit.Nanoseconds())))
	return ready > 0
}

// dieOf ends this process by a signal. With wholeJob, its group gets it too, as from the terminal.
func dieOf(fatal syscall.Signal, wholeJob bool) {
	signal.Reset(fatal)
	target := os.Getpid()
	if wholeJob {
		target = 0
	}
	_ = syscall.Kill(target, fatal)
	time.Sleep(time.Second) // it arrives on another thread
}
