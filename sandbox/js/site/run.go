package site

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"

	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/js"
	"github.com/sandform/sandform/schema"
)

// Run runs the script on a heap that is not stored, and prints its value. A command of one
// argument is source to evaluate after it, whose value is printed instead. sandbox.Shell is a REPL.
func (*Site) Run(ctx context.Context, request sandbox.Request, command sandbox.Command) (int, error) {
	spec, isShell := request.Spec.Sandbox, slices.Equal(command.Args, sandbox.Shell())
	switch {
	case command.Watched != nil:
		return 0, errors.New("a JavaScript sandbox has no files or network, so there is nothing to learn")
	case len(command.Args) > 1 && !isShell:
		return 0, errors.New("a JavaScript sandbox has no programs; give its source as one argument: sandform run NAME -- 'SOURCE'")
	}
	heap, err := seedOf(spec, request.Anchors)
	if err != nil {
		return 0, err
	}
	limits := spec.Limits
	limits.Timeout = schema.Duration(limits.Shorter(command.Timeout))
	c := newConsole(ctx, command, func(ctx context.Context, host Host, do action) (json.RawMessage, error) {
		result, next, err := advance(ctx, heap, limits, host, func() {}, do)
		if err == nil {
			heap = next
		}
		return result, err
	})
	defer c.close()

	if len(command.Args) == 0 {
		return c.outcome(c.call(func(ctx context.Context, guest *js.Sandbox) (json.RawMessage, error) {
			return guest.EvaluateFile(ctx, string(request.Address), spec.Script)
		}))
	}
	if _, err := c.call(runScript(request.Address, spec)); err != nil {
		return c.outcome(nil, err)
	}
	if isShell {
		return c.repl(fmt.Sprintf("%s, on a new heap that is not stored.", request.Address))
	}
	return c.outcome(c.call(evaluate(command.Args[0])))
}

// Shell is a REPL on the command's streams, in which each input is one call. It returns the exit code.
func (b *Sandbox) Shell(ctx context.Context, command sandbox.Command) (int, error) {
	c := newConsole(ctx, command, func(ctx context.Context, host Host, do action) (json.RawMessage, error) {
		return b.With(host).call(ctx, do)
	})
	defer c.close()
	return c.repl(fmt.Sprintf("%s, as applied: each input that succeeds is stored.", b.address))
}

// console makes calls for a user, on the streams and signals of a command.
type console struct {
	ctx            context.Context
	close          func()
	perform        func(context.Context, Host, action) (json.RawMessage, error)
	stdin          io.Reader
	stdout, stderr io.Writer
	editor         *editor // nil without a terminal
}

// signalled is the cause of a console's end.
type signalled syscall.Signal

func (s signalled) Error() string { return syscall.Signal(s).String() }

func newConsole(ctx context.Context, command sandbox.Command, perform func(context.Context, Host, action) (json.RawMessage, error)) *console {
	ctx, cancel := context.WithCancelCause(ctx)
	c := &console{ctx: ctx, close: func() { cancel(nil) }, perform: perform, stdin: command.Stdin, stdout: command.Stdout, stderr: command.Stderr}
	if command.Terminal != nil && command.Stdin != nil {
		c.editor = newEditor(ctx, command)
		if c.stdout = c.editor.terminal; !command.Terminal.OwnStderr {
			c.stderr = c.editor.terminal
		}
	}
	go func() {
		select {
		case signal := <-command.Signals:
			number, _ := signal.(syscall.Signal)
			cancel(signalled(number))
		case <-ctx.Done():
		}
	}()
	return c
}

func say(to io.Writer, text string) {
	if to != nil {
		_, _ = io.WriteString(to, text+"\n") // with no reader left, there is nobody to tell
	}
}

func (c *console) complain(text string) { say(c.stderr, printable.Text(text)) }

func (c *console) call(do action) (json.RawMessage, error) {
	ctx := c.ctx
	if c.editor != nil {
		var done func()
		ctx, done = c.editor.interruptible(ctx)
		defer done()
	}
	return c.perform(ctx, Printing(c.complain), do)
}

// outcome prints what came of a call, and returns its exit code, or the error if that is not the guest's.
func (c *console) outcome(result json.RawMessage, err error) (int, error) {
	if signal, ended := errors.AsType[signalled](err); ended {
		return 128 + int(signal), nil
	}
	code := ExitCode(err)
	if code != 0 {
		c.complain("Error: " + Explain(err).Error())
		return code, nil
	}
	if result != nil {
		say(c.stdout, printable.JSON(string(result)))
	}
	return 0, err
}
