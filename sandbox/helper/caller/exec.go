package caller

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/helper/wire"
)

const (
	// supervisorGrace is how late the helper may be in ending a command before Sandform does.
	supervisorGrace = 5 * time.Second
	// startGrace is how long an exec may take to show in the sandbox.
	startGrace     = 2 * time.Second
	controlTimeout = 20 * time.Second
)

// Prepare returns a command's request, and its streams with the filter that finds the timeout's mark in them.
// It is left to the runtime to deliver the command's variables and to set the process's Args.
func Prepare(command sandbox.Command) (request wire.Exec, marked *MarkFilter, process Process, err error) {
	if len(command.Args) == 0 {
		return request, nil, process, errors.New("there is no command to run")
	}
	request = wire.Exec{Token: rand.Text(), Timeout: command.Timeout, Workdir: command.Workdir, Command: command.Args}
	for _, entry := range command.Env {
		name, _, _ := strings.Cut(entry, "=")
		request.Keep = append(request.Keep, name)
	}
	marked = &MarkFilter{To: cmp.Or(command.Stderr, io.Discard), Mark: []byte(request.TimeoutMark())}
	process = Process{Stdin: command.Stdin, Stdout: cmp.Or(command.Stdout, io.Discard), Stderr: marked, Terminal: command.Terminal}
	if terminal := command.Terminal; terminal != nil {
		request.Rows, request.Columns = terminal.Size.Rows, terminal.Size.Columns
		marked.To, process.Stdout = process.Stdout, marked
	}
	return request, marked, process, nil
}

// Exec implements sandbox.Access's for one sandbox. The command's variables travel on the helper's command line.
func (h Helper) Exec(ctx context.Context, command sandbox.Command) (int, error) {
	request, marked, process, err := Prepare(command)
	if err != nil {
		return 0, err
	}
	request.Env = command.Env
	process.Args = request.Args()

	running, stop := context.WithCancel(ctx)
	defer stop()
	if command.Timeout > 0 {
		running, stop = context.WithTimeoutCause(running, command.Timeout+supervisorGrace, sandbox.ErrTimeout)
		defer stop()
	}
	began := time.Now()
	go h.relaySignals(running, request.Token, began, command.Signals)
	code, err := h(running, process)
	switch {
	case err != nil:
		if failure := h.control(context.WithoutCancel(ctx), wire.EndArgs(request.Token), began); failure != nil && running.Err() != nil {
			return 0, fmt.Errorf("%w, but the command may still be running: %w", err, failure)
		}
		return 0, err
	case code == wire.ExitTimeout && marked.Found:
		return 0, sandbox.ErrTimeout
	}
	return code, marked.Flush()
}

// control acts on an exec from a second one, which may get there first.
func (h Helper) control(ctx context.Context, args []string, began time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	for {
		late := time.Since(began) > startGrace
		err := h.Run(ctx, args, nil, io.Discard)
		if failure, _ := errors.AsType[Failure](err); failure.Code != wire.ExitNoSuchExec {
			return err
		} else if late {
			return nil
		}
	}
}

// relaySignals loses one that comes too late, as it would be lost locally.
func (h Helper) relaySignals(ctx context.Context, token string, began time.Time, signals <-chan os.Signal) {
	for {
		select {
		case <-ctx.Done():
			return
		case signal, open := <-signals:
			if !open {
				return
			} else if number, known := LinuxSignal(signal); known {
				_ = h.control(ctx, wire.SignalArgs(token, number), began)
			}
		}
	}
}

// LinuxSignal translates a signal of this machine's, whose numbers may be others.
func LinuxSignal(signal os.Signal) (int, bool) {
	if number, ok := signal.(syscall.Signal); ok && runtime.GOOS == "linux" {
		return int(number), true
	}
	number, known := map[string]int{
		"hangup": 1, "interrupt": 2, "quit": 3, "killed": 9, "user defined signal 1": 10, "user defined signal 2": 12, "terminated": 15,
	}[signal.String()]
	return number, known
}

// MarkFilter takes a mark out of a stream, however the stream is cut up. The mark's first byte occurs in it once.
type MarkFilter struct {
	To    io.Writer
	Mark  []byte
	held  []byte // the start of the mark, perhaps
	Found bool
	Seen  func() // if set, called at each mark
}

func (f *MarkFilter) Write(p []byte) (int, error) {
	data := append(bytes.Clone(f.held), p...)
	if before, after, found := bytes.Cut(data, f.Mark); found {
		if f.Found, data = true, slices.Concat(before, after); f.Seen != nil {
			defer f.Seen()
		}
	}
	f.held = nil
	if start := bytes.LastIndexByte(data, f.Mark[0]); start >= 0 && bytes.HasPrefix(f.Mark, data[start:]) {
		data, f.held = data[:start], data[start:]
	}
	_, err := f.To.Write(data)
	return len(p), err
}

// Flush writes what looked like the start of the mark.
func (f *MarkFilter) Flush() (err error) {
	if len(f.held) > 0 {
		_, err = f.To.Write(f.held)
	}
	return err
}
