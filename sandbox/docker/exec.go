package docker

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
	"unicode/utf8"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/helper/wire"
)

const (
	// supervisorGrace is how late the helper may be in ending a command before Sandform does.
	supervisorGrace = 2 * time.Second
	controlTimeout  = 10 * time.Second
)

// Exec runs a command under the helper's supervision.
func (e *Engine) Exec(ctx context.Context, id string, command sandbox.Command) (int, error) {
	if len(command.Args) == 0 {
		return 0, errors.New("there is no command to run")
	}
	if !utf8.ValidString(strings.Join(slices.Concat(command.Args, command.Env), " ")) {
		return 0, errors.New("an argument or a variable is not UTF-8, which Docker would alter")
	}
	request := wire.Exec{Token: rand.Text(), Timeout: command.Timeout, Workdir: command.Workdir, Watch: command.Watched != nil, Command: command.Args}
	for _, entry := range command.Env {
		name, _, _ := strings.Cut(entry, "=")
		request.Keep = append(request.Keep, name)
	}
	stdout, stderr := cmp.Or(command.Stdout, io.Discard), cmp.Or(command.Stderr, io.Discard)
	marked := &markFilter{to: stderr, mark: []byte(request.TimeoutMark())}
	if terminal := command.Terminal; terminal != nil {
		request.Rows, request.Columns = terminal.Size.Rows, terminal.Size.Columns
		marked.to, stdout = stdout, marked
		if request.Suspends = terminal.Suspend != nil; request.Suspends {
			stdout = &markFilter{to: marked, mark: []byte(request.StopMark()), seen: func() {
				const sigcont = 18
				terminal.Suspend()
				_ = e.runHelper(ctx, id, wire.SignalArgs(request.Token, sigcont), nil, io.Discard) // it may have been ended meanwhile
			}}
		}
	}
	options := container.ExecOptions{Cmd: request.Args(), Env: command.Env, Tty: command.Terminal != nil}
	session, err := e.startExec(ctx, id, options, command.Stdin, stdout, marked)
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
	if err == nil && code == wire.ExitTimeout && marked.found {
		return 0, sandbox.ErrTimeout
	}
	return code, cmp.Or(err, marked.flush())
}

// execSession is one exec that the engine has started.
type execSession struct {
	engine        *Engine
	container, id string
	connection    types.HijackedResponse

	drained   chan struct{} // closed once the output has ended
	outputErr error
}

func (e *Engine) startExec(
	ctx context.Context, id string, options container.ExecOptions, stdin io.Reader, stdout, stderr io.Writer,
) (*execSession, error) {
	options.AttachStdin, options.AttachStdout, options.AttachStderr = stdin != nil, true, true
	created, err := e.client.ContainerExecCreate(ctx, id, options)
	if err != nil {
		return nil, whyUnreachable(ctx, err)
	}
	// Cancelled halfway, this could start a command that nobody knows to end.
	attaching, cancel := context.WithTimeout(context.WithoutCancel(ctx), connectTimeout)
	defer cancel()
	connection, err := e.client.ContainerExecAttach(attaching, created.ID, container.ExecAttachOptions{Tty: options.Tty})
	if err != nil {
		return nil, whyUnreachable(ctx, err)
	}
	s := &execSession{engine: e, container: id, id: created.ID, connection: connection, drained: make(chan struct{})}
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
			_, s.outputErr = stdcopy.StdCopy(stdout, stderr, connection.Reader)
		}
		if errors.Is(s.outputErr, syscall.ECONNRESET) && stdin != nil { // the engine hung up on input that was left unread
			s.outputErr = nil
		}
	}()
	return s, nil
}

func whyUnreachable(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case cerrdefs.IsNotFound(err):
		return errors.New("the sandbox no longer exists; sandform apply makes it again")
	case cerrdefs.IsConflict(err) && strings.Contains(err.Error(), "paused"):
		return errors.New("the sandbox is paused; sandform apply resumes it")
	case cerrdefs.IsConflict(err), strings.Contains(err.Error(), "is not running"), strings.Contains(err.Error(), "container state improper"):
		return errors.New("the sandbox is not running; sandform status says why")
	}
	return err
}

// close hangs up, and waits briefly so that nothing is written after the caller has gone on.
func (s *execSession) close() {
	s.connection.Close()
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
		if err := s.control(context.WithoutCancel(ctx), wire.EndArgs(request.Token)); err != nil {
			return fmt.Errorf("%w, but the command may still be running: %w", reason, err)
		}
		return reason
	}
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

func (s *execSession) exitCode(ctx context.Context) (int, error) {
	for wait := time.Millisecond; ; wait = min(2*wait, time.Second) {
		state, err := s.engine.client.ContainerExecInspect(ctx, s.id)
		if err != nil {
			return 0, whyUnreachable(ctx, err)
		}
		if !state.Running {
			return state.ExitCode, nil
		}
		if wait == time.Second {
			if orphaned, _ := s.orphaned(ctx); orphaned {
				return killed, nil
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
		if failure := new(helperFailure); !errors.As(err, failure) || failure.code != wire.ExitNoSuchExec {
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
			} else if number, known := linuxSignal(signal); known {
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

// linuxSignal translates a signal of this machine's, whose numbers may be others.
func linuxSignal(signal os.Signal) (int, bool) {
	if number, ok := signal.(syscall.Signal); ok && runtime.GOOS == "linux" {
		return int(number), true
	}
	number, known := map[string]int{
		"hangup": 1, "interrupt": 2, "quit": 3, "killed": 9, "user defined signal 1": 10, "user defined signal 2": 12, "terminated": 15,
	}[signal.String()]
	return number, known
}

// helperFailure is the exit code and the complaint of one of the helper's own commands.
type helperFailure struct {
	code      int
	complaint string
}

func (f helperFailure) Error() string {
	line, _, _ := strings.Cut(strings.TrimSpace(f.complaint), "\n")
	return cmp.Or(printable.Line(strings.TrimPrefix(line, "sandform: ")), fmt.Sprintf("the helper in the sandbox exited with %d", f.code))
}

// runHelper runs one of the helper's own commands.
func (e *Engine) runHelper(ctx context.Context, id string, args []string, stdin io.Reader, stdout io.Writer) error {
	// The sandbox's own Go settings are for its workload.
	env := []string{"GOMAXPROCS=1", "GODEBUG=", "GOGC=100", "GOMEMLIMIT=off", "GOTRACEBACK=none"}
	var complaint, opening firstBytes
	session, err := e.startExec(ctx, id, container.ExecOptions{Cmd: args, Env: env}, stdin, io.MultiWriter(&opening, stdout), &complaint)
	if err != nil {
		return err
	}
	defer session.close()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-session.drained:
	}
	// The engine reports on standard output that it could not start a process.
	if bytes.HasPrefix(opening, []byte("OCI runtime exec failed")) {
		return helperFailure{wire.ExitCannotStart, "the helper cannot start in the sandbox: " + string(opening)}
	}
	if session.outputErr != nil {
		return session.outputErr
	}
	code, err := session.exitCode(ctx)
	if err == nil && code != 0 {
		return helperFailure{code, string(complaint)}
	}
	return err
}

// firstBytes keeps the start of a stream of any length.
type firstBytes []byte

func (b *firstBytes) Write(p []byte) (int, error) {
	const most = 1024
	*b = append(*b, p[:min(len(p), most-len(*b))]...)
	return len(p), nil
}

// markFilter takes a mark out of a stream, however the stream is cut up. The mark's first byte occurs in it once.
type markFilter struct {
	to    io.Writer
	mark  []byte
	held  []byte // the start of the mark, perhaps
	found bool
	seen  func() // if set, called at each mark
}

func (f *markFilter) Write(p []byte) (int, error) {
	data := append(bytes.Clone(f.held), p...)
	if before, after, found := bytes.Cut(data, f.mark); found {
		if f.found, data = true, slices.Concat(before, after); f.seen != nil {
			defer f.seen()
		}
	}
	f.held = nil
	if start := bytes.LastIndexByte(data, f.mark[0]); start >= 0 && bytes.HasPrefix(f.mark, data[start:]) {
		data, f.held = data[:start], data[start:]
	}
	_, err := f.to.Write(data)
	return len(p), err
}

func (f *markFilter) flush() (err error) {
	if len(f.held) > 0 {
		_, err = f.to.Write(f.held)
	}
	return err
}
