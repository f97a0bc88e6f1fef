package site

import (
	"context"
	"encoding/json"
	"time"

	"github.com/sandform/sandform/sandbox/js"
	"github.com/sandform/sandform/schema"
)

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
