// Package attach lets a sandboxed command stand in for this process: its signals, its terminal and its end.
package attach

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/sandform/sandform/sandbox"
)

// Attachment connects a command to this process's signals, and perhaps to its terminal.
type Attachment struct {
	mutex    sync.Mutex
	heard    []os.Signal
	typedInt bool        // Ctrl-C was among the last keys
	cooked   *term.State // set while the terminal is raw
	detached bool
	undo     []func()
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// Everything gives a run this process's streams, signals and terminal, and returns Detach.
func (a *Attachment) Everything(run *sandbox.Command) (detach func()) {
	run.Stdin, run.Stdout, run.Stderr = os.Stdin, os.Stdout, os.Stderr
	if a.RelaySignals(run, userSignals...); OnTerminal() {
		a.RelayTerminal(run, true)
	}
	return a.Detach
}

// RelaySignals sends this program's signals to the command, but for those that it was started to ignore.
func (a *Attachment) RelaySignals(run *sandbox.Command, more ...os.Signal) {
	arrived, relayed := make(chan os.Signal, 8), make(chan os.Signal, 8)
	signal.Notify(arrived, slices.DeleteFunc(append(more, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT), signal.Ignored)...)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a reader that has gone ends the command, not just this process
	go func() {
		for one := range arrived {
			a.mutex.Lock()
			a.heard = append(a.heard, one)
			a.mutex.Unlock()
			relayed <- one
		}
	}()
	run.Signals = relayed
	if name := os.Getenv("TERM"); name != "" && (isTerminal(os.Stdout) || isTerminal(os.Stderr)) {
		run.Env = append([]string{"TERM=" + name}, run.Env...)
	}
}

// OnTerminal reports whether the user is typing at this program, and reading it.
func OnTerminal() bool { return isTerminal(os.Stdin) && isTerminal(os.Stdout) && inForeground() }

// RelayTerminal gives the command a terminal of its own, which follows the user's.
func (a *Attachment) RelayTerminal(run *sandbox.Command, suspends bool) {
	size := func() sandbox.Size {
		columns, rows, _ := term.GetSize(int(os.Stdout.Fd())) // zero leaves the default
		return sandbox.Size{Rows: rows, Columns: columns}
	}
	resized := make(chan sandbox.Size, 1)
	a.undo = append(a.undo, onResize(func() {
		select {
		case <-resized:
		default:
		}
		resized <- size()
	}))
	run.Stdout, run.Stderr = os.Stdout, os.Stderr
	run.Terminal = &sandbox.Terminal{Size: size(), Resized: resized, OwnStderr: !isTerminal(os.Stderr)}
	if run.Stdin != nil && isTerminal(os.Stdin) {
		run.Stdin = a
		a.takeTerminal()
	}
	if suspends {
		run.Terminal.Suspend = func() {
			a.mutex.Lock()
			defer a.mutex.Unlock()
			a.giveBack()
			suspend()
		}
	}
}

// takeTerminal makes the terminal raw, and reports whether it is this job's to read.
func (a *Attachment) takeTerminal() bool {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if a.detached || !inForeground() {
		return false
	}
	if a.cooked == nil {
		a.cooked, _ = term.MakeRaw(int(os.Stdin.Fd())) // if it is gone, so is what there was to read
	}
	return true
}

func (a *Attachment) giveBack() {
	if a.cooked != nil {
		_ = term.Restore(int(os.Stdin.Fd()), a.cooked) // it may be gone
		a.cooked = nil
	}
}

// Read reads keys only in the foreground, since a read in the background would stop the job.
func (a *Attachment) Read(p []byte) (int, error) {
	const pause = 50 * time.Millisecond
	for {
		a.mutex.Lock()
		detached := a.detached
		a.mutex.Unlock()
		switch {
		case detached:
			return 0, io.EOF
		case !a.takeTerminal():
			time.Sleep(pause)
		case keyWithin(pause) && a.takeTerminal():
			size, err := os.Stdin.Read(p)
			a.mutex.Lock()
			a.typedInt = bytes.IndexByte(p[:size], '\x03') >= 0
			a.mutex.Unlock()
			return size, err
		}
	}
}

// Detach gives the terminal back.
func (a *Attachment) Detach() {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	a.detached = true
	a.giveBack()
	for _, undo := range a.undo {
		undo()
	}
}

// Outcome returns the code for this program to exit with, or the error. If a signal from outside ended
// the command, it ends this process too: a shell stops its loop only for that.
func (a *Attachment) Outcome(code int, err error) (int, error) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	fatal := syscall.Signal(code - 128)
	switch {
	case errors.Is(err, syscall.EPIPE):
		return 128 + int(syscall.SIGPIPE), nil
	case err != nil || code == 0:
		return 0, err
	case fatal == syscall.SIGINT && a.typedInt:
		dieOf(fatal, true)
	case slices.Contains(a.heard, os.Signal(fatal)) && (fatal == syscall.SIGINT || fatal == syscall.SIGTERM || fatal == syscall.SIGHUP):
		dieOf(fatal, false)
	}
	return code, nil
}
