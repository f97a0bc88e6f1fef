package js

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

// Options are what the host gives a sandbox. A snapshot holds none of them.
type Options struct {
	// Engine is the content of quickjs.wasm. With none, the engine is found as Install finds it.
	Engine []byte
	Limits Limits
	// OnMessage answers the guest's sendMessage, and may call the sandbox. The guest gets the text of an
	// error as an exception. Without it, sendMessage returns undefined.
	OnMessage func(ctx context.Context, message json.RawMessage) (json.RawMessage, error)
	// OnLog gets the arguments of console.log. An Error, and what has no JSON form, comes as a string.
	OnLog func(args []json.RawMessage)
	// Clock tells Date the time. Without it, the time is always the start of 1970. The zone is UTC.
	Clock func() time.Time
	// Seed fixes the stream of Math.random. With 0, each sandbox and each fork gets a stream of its own.
	Seed uint64
}

// Sandbox is one guest and its heap. It must be closed.
//
// Its methods may be called from any goroutine. Calls take turns, but one that is made while the guest
// waits for a callback is nested in the call that is under way.
//
// A limit or a cancelled context halts a running guest, and from then on the sandbox gives ErrHalted.
// To go on, restore a snapshot.
type Sandbox struct {
	engine  *engine
	options Options
	closed  atomic.Bool

	turn       sync.Mutex // held while the guest runs, but not during a callback
	returned   sync.Cond  // signals the end of a call
	machine    *machine   // nil once closed
	calls      []context.Context
	lastSteps  uint64
	logged     int64
	rejections rejections
}

// New returns an empty sandbox.
func New(ctx context.Context, options Options) (*Sandbox, error) { return start(ctx, nil, options) }

// Restore returns a sandbox with a copy of the snapshot's heap, on the engine that the snapshot names.
func Restore(ctx context.Context, snapshot *Snapshot, options Options) (*Sandbox, error) {
	if snapshot == nil || snapshot.release == nil {
		return nil, fmt.Errorf("%w: it is empty", ErrBadSnapshot)
	}
	return start(ctx, snapshot, options)
}

func start(ctx context.Context, snapshot *Snapshot, options Options) (*Sandbox, error) {
	if err := cmp.Or(ctx.Err(), options.Limits.Validate()); err != nil {
		return nil, err
	}
	var wanted *release
	if snapshot != nil {
		wanted = snapshot.release
	}
	e, err := loadEngine(ctx, wanted, options.Engine)
	if err != nil {
		return nil, err
	}
	return e.start(snapshot, options)
}

func (e *engine) start(snapshot *Snapshot, options Options) (*Sandbox, error) {
	options.Engine, options.Limits = nil, options.Limits.withDefaults()
	s := &Sandbox{engine: e, options: options}
	s.returned.L = &s.turn
	m, err := e.restore(snapshot, s, options.Limits.Memory)
	if err != nil {
		return nil, err
	}
	s.machine = m
	if err := m.run(func() {
		m.invoke(jsSetMaxStackSize, m.Runtime, uint64(options.Limits.Stack))
		m.putUint64(uint32(m.Context)+randomStateOffset, randomState(options.Seed))
	}); err != nil {
		return nil, errors.Join(err, m.close())
	}
	return s, nil
}

// randomState spreads a seed's bits. QuickJS's xorshift generator would stay at 0 for ever.
func randomState(seed uint64) uint64 {
	if seed == 0 {
		seed = rand.Uint64()
	}
	return max(1, rand.NewPCG(seed, seed).Uint64())
}

// Evaluate runs a script in the global scope, then the promise jobs, and returns the script's value.
// For a promise that is the promise's value, or undefined if it is still pending.
func (s *Sandbox) Evaluate(ctx context.Context, source string) (json.RawMessage, error) {
	return s.EvaluateFile(ctx, evaluatedName, source)
}

const evaluatedName = "<eval>"

// EvaluateFile is Evaluate for a script whose name should show in stacks.
func (s *Sandbox) EvaluateFile(ctx context.Context, name, source string) (json.RawMessage, error) {
	return s.call(ctx, func() (json.RawMessage, error) { return s.evaluate(name, source, true) })
}

// Run is EvaluateFile for a script whose value is not wanted, and so need not fit in JSON.
func (s *Sandbox) Run(ctx context.Context, name, source string) error {
	_, err := s.call(ctx, func() (json.RawMessage, error) { return s.evaluate(name, source, false) })
	return err
}

// Send passes a message to the guest's globalThis.receiveMessage, and returns its answer as Evaluate would.
func (s *Sandbox) Send(ctx context.Context, message json.RawMessage) (json.RawMessage, error) {
	return s.call(ctx, func() (json.RawMessage, error) { return s.send(message) })
}

// Meter returns the steps of the call that is under way, or else of the last one.
func (s *Sandbox) Meter() uint64 {
	s.turn.Lock()
	defer s.turn.Unlock()
	if len(s.calls) > 0 {
		return s.machine.steps()
	}
	return s.lastSteps
}

// SetStepLimit changes Limits.Steps for the calls that follow.
func (s *Sandbox) SetStepLimit(steps uint64) {
	s.turn.Lock()
	defer s.turn.Unlock()
	s.options.Limits.Steps = cmp.Or(steps, DefaultSteps)
}

// Snapshot returns a copy of the heap. It cannot be taken inside a callback.
func (s *Sandbox) Snapshot() (*Snapshot, error) {
	s.turn.Lock()
	defer s.turn.Unlock()
	if err := s.refusal(); err != nil {
		return nil, err
	}
	if len(s.calls) > 0 {
		return nil, errors.New("the heap cannot be copied in the middle of a call")
	}
	return s.engine.capture(s.machine.heap()), nil
}

// Close halts the guest if it is running, and frees its memory.
func (s *Sandbox) Close() error {
	s.closed.Store(true)
	s.turn.Lock()
	defer s.turn.Unlock()
	return s.releaseIfDone()
}

// releaseIfDone leaves the memory of a closed sandbox in place until its last call has unwound.
func (s *Sandbox) releaseIfDone() error {
	m := s.machine
	if m == nil || len(s.calls) > 0 || !s.closed.Load() {
		return nil
	}
	s.machine = nil
	return m.close()
}

func (s *Sandbox) refusal() error {
	if s.closed.Load() {
		return ErrClosed
	}
	if s.machine.halted != nil {
		return fmt.Errorf("%w by an earlier call: %w", ErrHalted, s.machine.halted)
	}
	return nil
}
