package site

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync/atomic"
	"syscall"

	"golang.org/x/term"

	"github.com/sandform/sandform/sandbox"
)

// editor reads lines from a raw terminal, with editing and history. Ctrl-C ends the call under way, or else drops the input.
type editor struct {
	terminal  *term.Terminal
	interrupt atomic.Pointer[context.CancelCauseFunc] // set during a call
	dropped   bool

	ctx    context.Context
	typed  chan []byte // nil stands for Ctrl-C
	unread []byte
}

const exitInterrupted = 128 + int(syscall.SIGINT)

var errDropped = errors.New("the input was dropped")

func newEditor(ctx context.Context, command sandbox.Command) *editor {
	const typeAhead = 1024 // reads, beyond which Ctrl-C has to wait its turn
	e := &editor{ctx: ctx, typed: make(chan []byte, typeAhead)}
	e.terminal = term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{e, command.Stdout}, "")
	go e.listen(command.Stdin)
	go func() {
		for size := command.Terminal.Size; ctx.Err() == nil; {
			if size.Columns > 0 {
				_ = e.terminal.SetSize(size.Columns, size.Rows) // it only redraws
			}
			select {
			case size = <-command.Terminal.Resized:
			case <-ctx.Done():
			}
		}
	}()
	return e
}

func (e *editor) listen(keyboard io.Reader) {
	defer close(e.typed)
	for e.ctx.Err() == nil {
		keys := make([]byte, 1024)
		size, err := keyboard.Read(keys)
		keys = keys[:size]
		if at := bytes.LastIndexByte(keys, '\x03'); at >= 0 {
			if keys = keys[at+1:]; !e.endCall() {
				e.send(nil)
			}
		}
		if e.send(keys); err != nil {
			return
		}
	}
}

// endCall reports whether there was a call to end.
func (e *editor) endCall() bool {
	cancel := e.interrupt.Load()
	if cancel != nil {
		(*cancel)(signalled(syscall.SIGINT))
	}
	return cancel != nil
}

func (e *editor) send(keys []byte) {
	select {
	case e.typed <- keys:
	case <-e.ctx.Done():
	}
}

// Read feeds the terminal, which would take Ctrl-C for the end of the input.
func (e *editor) Read(p []byte) (int, error) {
	const eraseAndEnter = "\x05\x15\r"
	for len(e.unread) == 0 {
		select {
		case <-e.ctx.Done():
			return 0, context.Cause(e.ctx)
		case keys, open := <-e.typed:
			if !open {
				return 0, io.EOF
			}
			if e.unread = keys; keys == nil {
				e.unread, e.dropped = []byte(eraseAndEnter), true
			}
		}
	}
	size := copy(p, e.unread)
	e.unread = e.unread[size:]
	return size, nil
}

func (e *editor) readLine(prompt string) (string, error) {
	e.terminal.SetPrompt(prompt)
	defer e.terminal.SetPrompt("")
	line, err := e.terminal.ReadLine()
	if e.dropped {
		e.dropped, err = false, errDropped
	}
	return line, err
}

func (e *editor) interruptible(ctx context.Context) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	e.interrupt.Store(&cancel)
	return ctx, func() {
		e.interrupt.Store(nil)
		cancel(nil)
	}
}
