package site

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/js"
	"github.com/sandform/sandform/schema"
)

// Host is what a guest can reach during a call. Its zero value answers every message with undefined.
type Host struct {
	// OnMessage answers the guest's sendMessage. To call the sandbox from here, pass on ctx: that call is nested in this one.
	OnMessage func(ctx context.Context, message json.RawMessage) (json.RawMessage, error)
	// OnLog gets the arguments of console.log.
	OnLog func(args []json.RawMessage)
}

const mostShown = 2 * js.DefaultMessage

// Printing returns a host that hands each log entry and each message to show, as text that is not escaped.
// Messages have no limit together, as a log has, so it stops showing them at mostShown.
func Printing(show func(text string)) Host {
	var shown atomic.Int64
	return Host{
		OnMessage: func(_ context.Context, message json.RawMessage) (json.RawMessage, error) {
			text := "message: " + spell(message)
			if total := shown.Add(int64(len(text))); total <= mostShown {
				show(text)
			} else if total-int64(len(text)) <= mostShown {
				show(fmt.Sprintf("The messages of this call are over %d MiB, and no more are shown; sandform attach gives them all.", mostShown>>20))
			}
			return nil, nil
		},
		OnLog: func(args []json.RawMessage) {
			words := make([]string, len(args))
			for i, arg := range args {
				if len(arg) == 0 || arg[0] != '"' || json.Unmarshal(arg, &words[i]) != nil {
					words[i] = spell(arg)
				}
			}
			show(strings.Join(words, " "))
		},
	}
}

func spell(value json.RawMessage) string {
	if value == nil {
		return "undefined"
	}
	return string(value)
}

// action is what one call does with a live guest.
type action func(context.Context, *js.Sandbox) (json.RawMessage, error)

func evaluate(source string) action {
	return func(ctx context.Context, guest *js.Sandbox) (json.RawMessage, error) {
		return guest.Evaluate(ctx, source)
	}
}

func runScript(address schema.Address, spec *schema.Sandbox) action {
	return func(ctx context.Context, guest *js.Sandbox) (json.RawMessage, error) {
		return nil, guest.Run(ctx, string(address), spec.Script)
	}
}

// start gives a guest a copy of the heap, or an empty one for nil.
func start(ctx context.Context, heap *js.Snapshot, limits schema.Limits, host Host) (*js.Sandbox, error) {
	options := js.Options{
		Limits:    js.Limits{Steps: uint64(limits.Steps), Memory: int64(limits.Memory)},
		OnMessage: host.OnMessage, OnLog: host.OnLog, Clock: time.Now,
	}
	if heap == nil {
		return js.New(ctx, options)
	}
	return js.Restore(ctx, heap, options)
}

// advance makes one call on a copy of the heap, and returns the heap that it leaves if it succeeds.
// abandon is called as soon as it no longer can, even if the host has not returned from a callback.
func advance(ctx context.Context, heap *js.Snapshot, limits schema.Limits, host Host, abandon func(), do action) (json.RawMessage, *js.Snapshot, error) {
	guest, err := start(ctx, heap, limits, host)
	if err != nil {
		return nil, nil, err
	}
	defer guest.Close()
	if limits.Timeout > 0 { // from here, so that fetching or compiling the engine does not count
		var cancel func()
		ctx, cancel = context.WithTimeoutCause(ctx, time.Duration(limits.Timeout), timeoutError(limits.Timeout))
		defer cancel()
	}
	inTime := context.AfterFunc(ctx, abandon)
	defer inTime()
	result, err := do(ctx, guest)
	if !inTime() {
		err = context.Cause(ctx)
	}
	if err != nil {
		return nil, nil, err
	}
	heap, err = guest.Snapshot()
	return result, heap, err
}

// timeoutError is a limit like the others, and a timeout like a command's.
type timeoutError schema.Duration

func (e timeoutError) Error() string {
	return fmt.Sprintf("time limit reached: the call took more than %s", schema.Duration(e))
}

func (timeoutError) Is(target error) bool {
	return target == js.ErrLimit || target == sandbox.ErrTimeout || target == context.DeadlineExceeded
}

// Explain adds the first frames of the guest's stack to the text of its exception.
func Explain(err error) error {
	const mostFrames = 10
	thrown, ok := errors.AsType[*js.GuestError](err)
	if !ok || thrown.Stack == "" {
		return err
	}
	frames := strings.SplitN(strings.TrimRight(thrown.Stack, "\n"), "\n", mostFrames+1)
	return fmt.Errorf("%w\n%s", err, strings.Join(frames[:min(len(frames), mostFrames)], "\n"))
}

// The exit codes of a call that failed.
const (
	exitThrown = 1
	exitLimit  = 124
)

// ExitCode returns 124 for a limit, 1 for a guest's exception, and 0 for what is not the guest's doing.
func ExitCode(err error) int {
	if errors.Is(err, js.ErrLimit) {
		return exitLimit
	}
	if _, thrown := errors.AsType[*js.GuestError](err); thrown {
		return exitThrown
	}
	return 0
}
