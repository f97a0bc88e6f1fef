package docker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/helper/caller"
	"github.com/sandform/sandform/sandbox/helper/wire"
)

const (
	// supervisorGrace is how late the helper may be in ending a command before Sandform does.
	supervisorGrace = 2 * time.Second
	controlTimeout  = 10 * time.Second
)

// Exec runs a command under the helper's supervision.
func (e *Engine) Exec(ctx context.Context, id string, command sandbox.Command) (int, error) {
	if !utf8.ValidString(strings.Join(slices.Concat(command.Args, command.Env), " ")) {
		return 0, errors.New("an argument or a variable is not UTF-8, which Docker would alter")
	}
	request, marked, process, err := caller.Prepare(command)
	if err != nil {
		return 0, err
	}
	request.Watch = command.Watched != nil
	if terminal := command.Terminal; terminal != nil {
		if request.Suspends = terminal.Suspend != nil; request.Suspends {
			process.Stdout = &caller.MarkFilter{To: marked, Mark: []byte(request.StopMark()), Seen: func() {
				const sigcont = 18
				terminal.Suspend()
				_ = e.runHelper(ctx, id, wire.SignalArgs(request.Token, sigcont), nil, io.Discard) // it may have been ended meanwhile
			}}
		}
	}
	options := container.ExecOptions{Cmd: request.Args(), Env: command.Env, Tty: command.Terminal != nil}
	session, err := e.startExec(ctx, id, options, process.Stdin, process.Stdout, process.Stderr)
	if err != nil {
		return 0, err
	}
	defer session.close()

	relaying, stopRelaying := context.WithCancel(ctx)
	defer stopRelaying()
	go session.relayControls(relaying, request.Token, command)
	if err := session.await(ctx, request); err != nil {
		return 0, err
	}
	code, err := session.exitCode(ctx)
	if wasDropped(err) {
		return 0, session.end(ctx, request, err)
	}
	if err == nil && code == wire.ExitTimeout && marked.Found {
		return 0, sandbox.ErrTimeout
	}
	return code, cmp.Or(err, marked.Flush())
}

// execSession is one exec that the engine has started.
type execSession struct {
	engine        *Engine
	container, id string
	release       context.CancelCauseFunc
	// endsLast is set where the engine ends the output only after it has noted the exit.
	endsLast bool

	drained   chan struct{} // closed once the output has ended
	outputErr error
}

func (e *Engine) startExec(
	ctx context.Context, id string, options container.ExecOptions, stdin io.Reader, stdout, stderr io.Writer,
) (*execSession, error) {
	options.AttachStdin, options.AttachStdout, options.AttachStderr = stdin != nil, true, true
	if options.Tty {
		// These cannot be turned off, and the first is held back until the next key. By default that is Ctrl-P, which recalls a line in a shell.
		options.DetachKeys = "ctrl-^,ctrl-_,ctrl-],ctrl-_,ctrl-],ctrl-_"
	}
	created, err := e.client.ContainerExecCreate(ctx, id, options)
	if err != nil {
		return nil, whyUnreachable(ctx, err)
	}
	// Cancelled halfway, this could start a command that nobody knows to end.
	attached, release := e.pulse.guard(context.WithoutCancel(ctx))
	connection, err := e.attach(attached, created.ID, options.Tty)
	if err != nil {
		release(nil)
		return nil, whyUnreachable(ctx, err)
	}
	context.AfterFunc(attached, connection.Close)
	s := &execSession{
		engine: e, container: id, id: created.ID, release: release, endsLast: stdin == nil && !e.podman, drained: make(chan struct{}),
	}
	if stdin != nil {
		go func() {
			_, _ = io.Copy(connection.Conn, stdin) // a command need not read it all
			if !options.Tty {                      // there the engine would end the output too
				_ = connection.CloseWrite()
			}
		}()
	}
	go func() {
		defer close(s.drained)
		if options.Tty {
			_, s.outputErr = io.Copy(stdout, connection.Reader)
		} else {
			s.outputErr = splitFrames(stdout, stderr, connection.Reader)
		}
		if errors.Is(s.outputErr, syscall.ECONNRESET) && stdin != nil { // the engine hung up on input that was left unread
			s.outputErr = nil
		} else if s.outputErr != nil {
			s.outputErr = cmp.Or(context.Cause(attached), s.outputErr)
		}
	}()
	return s, nil
}

// attach starts an exec. The client heeds its context only while it dials.
func (e *Engine) attach(ctx context.Context, id string, tty bool) (types.HijackedResponse, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, briefRequest, &UnreachableError{Host: e.host, how: "has not started a command for " + briefRequest.String()})
	defer cancel()
	var connection types.HijackedResponse
	answered := make(chan error)
	go func() {
		var err error
		connection, err = e.client.ContainerExecAttach(ctx, id, container.ExecAttachOptions{Tty: tty})
		select {
		case answered <- err:
		case <-ctx.Done():
			if err == nil {
				connection.Close()
			}
		}
	}()
	select {
	case err := <-answered:
		if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) {
			err = e.pulse.dropped()
		}
		return connection, err
	case <-ctx.Done():
		return types.HijackedResponse{}, context.Cause(ctx)
	}
}

func whyUnreachable(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case cerrdefs.IsNotFound(err), strings.HasSuffix(err.Error(), "received 404"): // the client gives a refused attach no type
		return errors.New("the sandbox no longer exists; sandform apply makes it again")
	case cerrdefs.IsConflict(err) && strings.Contains(err.Error(), "paused"):
		return errors.New("the sandbox is paused; sandform apply resumes it")
	case cerrdefs.IsConflict(err), strings.HasSuffix(err.Error(), "received 409"),
		strings.Contains(err.Error(), "is not running"), strings.Contains(err.Error(), "container state improper"):
		return errors.New("the sandbox is not running; sandform status says why")
	}
	return err
}

// close hangs up, and waits briefly so that nothing is written after the caller has gone on.
func (s *execSession) close() {
	s.release(nil)
	select {
	case <-s.drained:
	case <-time.After(time.Second):
	}
}

// await returns once the command's output has ended. With an error, it has ended the command.
func (s *execSession) await(ctx context.Context, request wire.Exec) error {
	var overdue <-chan time.Time
	if request.Timeout > 0 {
		overdue = time.After(request.Timeout + supervisorGrace)
	}
	look := time.After(orphanCheck)
	for {
		var reason error
		select {
		case <-look:
			orphaned, possible := s.orphaned(ctx)
			if orphaned {
				return nil
			} else if possible {
				look = time.After(orphanCheck)
			}
			continue
		case <-s.drained:
			if reason = s.outputErr; reason == nil {
				return nil
			}
		case <-ctx.Done():
			reason = context.Cause(ctx)
		case <-overdue:
			if !s.running(ctx) { // it ended in time, and its output is still on the way
				continue
			}
			reason = sandbox.ErrTimeout
		}
		return s.end(ctx, request, reason)
	}
}

// end ends the command, and returns the reason.
func (s *execSession) end(ctx context.Context, request wire.Exec, reason error) error {
	if err := s.control(context.WithoutCancel(ctx), wire.EndArgs(request.Token)); err != nil {
		return fmt.Errorf("%w, but the command may still be running: %w", reason, err)
	}
	return reason
}

const orphanCheck = 2 * time.Second

// orphaned reports whether the sandbox's own kernel has ended under the command, which the engine may then never report as ended.
func (s *execSession) orphaned(ctx context.Context) (orphaned, possible bool) {
	c, err := s.engine.inspect(ctx, s.container)
	if err != nil {
		return false, true
	}
	possible = !sharesKernel(c.HostConfig.Runtime)
	return possible && !c.State.Running, possible
}

func (s *execSession) running(ctx context.Context) bool {
	state, err := s.engine.client.ContainerExecInspect(ctx, s.id)
	return state.Running || err != nil && !cerrdefs.IsNotFound(err)
}

// exitCode is asked when the output has ended. A connection that is cut looks the same, but leaves the command running, or not begun.
func (s *execSession) exitCode(ctx context.Context) (int, error) {
	for wait, began := time.Millisecond, time.Now(); ; wait = min(2*wait, time.Second) {
		state, err := s.engine.client.ContainerExecInspect(ctx, s.id)
		if err != nil {
			return 0, whyUnreachable(ctx, err)
		}
		if !state.Running && state.ExitCode == 0 && state.Pid == 0 && !s.engine.podman { // the client reads "no code yet" as 0
			return 0, s.engine.pulse.dropped()
		} else if !state.Running {
			return state.ExitCode, nil
		}
		if s.endsLast || wait == time.Second {
			if orphaned, possible := s.orphaned(ctx); orphaned {
				return killed, nil
			} else if s.endsLast && !possible && state.Pid != 0 || time.Since(began) > briefRequest {
				return 0, s.engine.pulse.dropped()
			}
		}
		time.Sleep(wait)
	}
}

// control acts on this exec from a second one, which may get there first.
func (s *execSession) control(ctx context.Context, args []string) error {
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	for {
		err := s.engine.runHelper(ctx, s.container, args, nil, io.Discard)
		if err == nil || !s.running(ctx) {
			return nil
		}
		if failure, _ := errors.AsType[caller.Failure](err); failure.Code != wire.ExitNoSuchExec {
			return err
		}
	}
}

// relayControls passes on signals and sizes. One that comes too late is lost, as it would be locally.
func (s *execSession) relayControls(ctx context.Context, token string, command sandbox.Command) {
	signals := command.Signals
	var sizes <-chan sandbox.Size
	if command.Terminal != nil {
		sizes = command.Terminal.Resized
	}
	for {
		select {
		case <-ctx.Done():
			return
		case signal, open := <-signals:
			if !open {
				signals = nil
			} else if number, known := caller.LinuxSignal(signal); known {
				_ = s.control(ctx, wire.SignalArgs(token, number))
			}
		case size, open := <-sizes:
			if !open {
				sizes = nil
			} else {
				options := container.ResizeOptions{Height: uint(size.Rows), Width: uint(size.Columns)}
				_ = s.engine.client.ContainerExecResize(ctx, s.id, options)
			}
		}
	}
}

// helperIn starts the helper's own commands in a sandbox.
func (e *Engine) helperIn(id string) caller.Helper {
	return func(ctx context.Context, p caller.Process) (int, error) {
		// The sandbox's own Go settings are for its workload.
		env := []string{"GOMAXPROCS=1", "GODEBUG=", "GOGC=100", "GOMEMLIMIT=off", "GOTRACEBACK=none"}
		var opening caller.FirstBytes
		session, err := e.startExec(ctx, id, container.ExecOptions{Cmd: p.Args, Env: env}, p.Stdin, io.MultiWriter(&opening, p.Stdout), p.Stderr)
		if err != nil {
			return 0, err
		}
		defer session.close()
		select {
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		case <-session.drained:
		}
		// The engine reports on standard output that it could not start a process.
		if bytes.HasPrefix(opening, []byte("OCI runtime exec failed")) {
			return 0, caller.Failure{Code: wire.ExitCannotStart, Complaint: "the helper cannot start in the sandbox: " + string(opening)}
		}
		if session.outputErr != nil {
			return 0, session.outputErr
		}
		return session.exitCode(ctx)
	}
}

func (e *Engine) runHelper(ctx context.Context, id string, args []string, stdin io.Reader, stdout io.Writer) error {
	return e.helperIn(id).Run(ctx, args, stdin, stdout)
}

func (e *Engine) readHelper(ctx context.Context, id string, args []string, stdin io.Reader, read func(io.Reader) error) error {
	return e.helperIn(id).Read(ctx, args, stdin, read)
}
