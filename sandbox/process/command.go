//go:build linux && (amd64 || arm64)

package process

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/process/child"
)

// streams is this side of a command's standard streams.
type streams struct {
	given   []int      // for the first process
	theirs  []*os.File // to close once it has them
	outputs []*output
	inputs  []io.Closer
}

// output copies a pipe or a terminal to a writer.
type output struct {
	from *os.File
	to   io.Writer
	done chan error
}

// connect prepares the streams that are not on the terminal. With direct, all but regular files are handed over as they are.
func (s *streams) connect(command sandbox.Command, onTerminal [3]bool, direct bool) error {
	stdin, _ := command.Stdin.(*os.File)
	stdout, _ := command.Stdout.(*os.File)
	stderr, _ := command.Stderr.(*os.File)
	for i, file := range []*os.File{stdin, stdout, stderr} {
		switch {
		case onTerminal[i]:
			continue
		case i == 0 && direct && isHostFile(file):
			lent, err := lend(file)
			if err != nil {
				return err
			}
			file, s.inputs = lent.reader, append(s.inputs, lent)
		case i == 2 && direct && !onTerminal[1] && sameHostFile(stdout, stderr): // one pipe keeps their order
			file = s.theirs[len(s.theirs)-1]
		case file == nil || !direct || isHostFile(file):
			reader, writer, err := os.Pipe()
			if err != nil {
				return err
			}
			if file = writer; i == 0 {
				file = reader
				s.feed(writer, command.Stdin, true)
			} else {
				s.drain(reader, []io.Writer{command.Stdout, command.Stderr}[i-1])
			}
			s.theirs = append(s.theirs, file)
		}
		s.given = append(s.given, int(file.Fd()))
	}
	return nil
}

func (s *streams) feed(to *os.File, from io.Reader, thenClose bool) {
	s.inputs = append(s.inputs, to)
	go func() {
		if from != nil {
			_, _ = io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from}) // a command need not read it all
		}
		if thenClose {
			to.Close()
		}
	}()
}

func (s *streams) drain(from *os.File, to io.Writer) {
	o := &output{from: from, to: cmp.Or(to, io.Discard), done: make(chan error, 1)}
	s.outputs = append(s.outputs, o)
	go func() {
		_, err := io.CopyBuffer(struct{ io.Writer }{o.to}, struct{ io.Reader }{from}, make([]byte, 16<<10))
		if failed, _ := errors.AsType[*os.PathError](err); failed != nil && failed.Op == "read" {
			err = nil // a terminal ends with an error, and finish ends this with one
		} else if err != nil {
			from.Close() // the command gets SIGPIPE, as it would outside
		}
		o.done <- err
	}()
}

// finish copies what the command wrote before it ended. It does not wait for a child that still has the stream.
func (s *streams) finish() (err error) {
	const mostBuffered = 1 << 20
	for _, o := range s.outputs {
		_ = o.from.SetReadDeadline(time.Now()) // it may be closed
		err = errors.Join(err, <-o.done)
		if raw, closed := o.from.SyscallConn(); closed == nil {
			_ = raw.Control(func(fd uintptr) {
				buffer := make([]byte, 16<<10)
				for total := 0; total < mostBuffered && err == nil; {
					size, _ := unix.Read(int(fd), buffer)
					if total += size; size <= 0 {
						return
					}
					_, err = o.to.Write(buffer[:size])
				}
			})
		}
		o.from.Close()
	}
	for _, input := range s.inputs {
		input.Close()
		if lent, is := input.(*lentInput); is {
			err = cmp.Or(err, lent.unreadable)
		}
	}
	return err
}

// attend runs a command over a session, and returns its exit code. asked is set for a Run, whose
// command gets the caller's own files, and is closed once the request has been sent.
func attend(ctx context.Context, session *child.Conn, run child.Run, command sandbox.Command, asked chan<- struct{}) (code int, err error) {
	run.Args, run.Env, run.Workdir, run.Timeout = command.Args, append(run.Env, command.Env...), command.Workdir, command.Timeout
	run.Watch = command.Watched != nil
	var onTerminal [3]bool
	if t := command.Terminal; t != nil {
		onTerminal = [3]bool{true, true, !t.OwnStderr}
		run.Terminal = &child.Terminal{Rows: t.Size.Rows, Columns: t.Size.Columns, Streams: onTerminal}
	}
	var s streams
	if err = s.connect(command, onTerminal, asked != nil); err == nil {
		_ = child.Send(session, child.Request{Run: &run}, s.given...) // if the sandbox has ended, its last event says why
	}
	if asked != nil {
		close(asked)
	}
	for _, file := range s.theirs {
		file.Close()
	}
	defer func() { err = cmp.Or(err, s.finish()) }()

	over := make(chan struct{})
	var relaying sync.WaitGroup
	defer relaying.Wait()
	defer close(over)
	for err == nil {
		var event child.Event
		var descriptors []int
		event, descriptors, err = child.Receive[child.Event](session)
		switch {
		case err != nil:
			err = errors.New("the sandbox ended before the command did")
		case event.Error != "" && event.Code != 0:
			fmt.Fprintln(cmp.Or(command.Stderr, io.Discard), "sandform:", printable.Line(event.Error))
			return event.Code, nil
		case event.Error != "":
			err = errors.New(event.Error)
		case event.TimedOut && event.Exited:
			err = sandbox.ErrTimeout
		case event.Exited:
			if run.Watch {
				command.Watched(event.Recording)
			}
			return event.Code, context.Cause(ctx)
		case event.Stopped:
			if command.Terminal.Suspend != nil {
				command.Terminal.Suspend()
			}
			_ = child.Send(session, child.Control{Signal: int(unix.SIGCONT)})
		case event.Started:
			var terminal *os.File
			if len(descriptors) > 0 {
				terminal = child.NewConn(descriptors[0]).File
				s.feed(terminal, command.Stdin, false)
				s.drain(terminal, command.Stdout)
			}
			relaying.Go(func() { relayControls(ctx, session, command, terminal, over) })
		}
	}
	return 0, err
}

// relayControls passes on signals, sizes and the end of ctx. One that comes too late is lost, as it would be outside.
func relayControls(ctx context.Context, session *child.Conn, command sandbox.Command, terminal *os.File, over <-chan struct{}) {
	var sizes <-chan sandbox.Size
	if terminal != nil {
		sizes = command.Terminal.Resized
	}
	for {
		select {
		case <-over:
			return
		case <-ctx.Done():
			_ = child.Send(session, child.Control{End: true})
			return
		case arrived := <-command.Signals:
			if number, ok := arrived.(unix.Signal); ok {
				_ = child.Send(session, child.Control{Signal: int(number)})
			}
		case size := <-sizes:
			if raw, err := terminal.SyscallConn(); err == nil {
				_ = raw.Control(func(fd uintptr) {
					_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: uint16(size.Rows), Col: uint16(size.Columns)})
				})
			}
		}
	}
}
