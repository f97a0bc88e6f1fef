package main

import (
	"errors"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"golang.org/x/term"

	"github.com/sandform/sandform/sandbox"
)

// passOn makes a command's outcome this program's.
func passOn(code int, err error) error {
	if errors.Is(err, syscall.EPIPE) {
		return exitCode(128 + syscall.SIGPIPE)
	} else if err == nil && code != 0 {
		return exitCode(code)
	}
	return err
}

// relaySignals sends this program's signals to the command, but for those that it was started to ignore.
func relaySignals(run *sandbox.Command, all bool) (stop func()) {
	relayed := []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}
	if all {
		relayed = append(relayed, userSignals...)
	}
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, slices.DeleteFunc(relayed, signal.Ignored)...)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a reader that has gone ends the command, not just this process
	run.Signals = signals
	return func() { signal.Stop(signals) }
}

// onTerminal reports whether the user is typing at this program, and reading it.
func onTerminal() bool { return isTerminal(os.Stdin) && isTerminal(os.Stdout) && inForeground() }

// attachTerminal relays the user's terminal to one of the command's own, and returns what takes it back.
func attachTerminal(run *sandbox.Command, suspends bool) (restore func()) {
	size := func() sandbox.Size {
		columns, rows, _ := term.GetSize(int(os.Stdout.Fd())) // zero leaves the default
		return sandbox.Size{Rows: rows, Columns: columns}
	}
	resized := make(chan sandbox.Size, 1)
	resize := func() {
		select {
		case <-resized:
		default:
		}
		resized <- size()
	}
	stopWatching := onResize(resize)
	run.Stdout, run.Stderr = os.Stdout, os.Stderr
	run.Terminal = &sandbox.Terminal{Size: size(), Resized: resized, OwnStderr: !isTerminal(os.Stderr)}
	if name := os.Getenv("TERM"); name != "" {
		run.Env = append([]string{"TERM=" + name}, run.Env...)
	}
	cooked, err := term.MakeRaw(int(os.Stdin.Fd()))
	giveBack := func() {
		if err == nil {
			_ = term.Restore(int(os.Stdin.Fd()), cooked) // the terminal may be gone
		}
	}
	if suspends {
		run.Terminal.Suspend = func() {
			giveBack()
			suspend()
			cooked, err = term.MakeRaw(int(os.Stdin.Fd()))
		}
	}
	return func() {
		stopWatching()
		giveBack()
	}
}
