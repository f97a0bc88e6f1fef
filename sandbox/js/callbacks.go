package js

import (
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"time"
)

func (s *Sandbox) interrupted() error {
	if s.closed.Load() {
		return ErrClosed
	}
	for _, ctx := range s.calls {
		if ctx.Err() != nil {
			return cancellation(ctx)
		}
	}
	return nil
}

// yield runs a callback without the turn, so that it can use the sandbox.
func (s *Sandbox) yield(callback func()) {
	m, depth := s.machine, len(s.calls)
	func() {
		finished := false
		defer func() {
			s.turn.Lock()
			for len(s.calls) > depth { // another goroutine's call is nested above this one
				s.returned.Wait()
			}
			if !finished {
				m.halted = fmt.Errorf("a callback panicked: %v\n%s", recover(), debug.Stack())
			}
		}()
		s.turn.Unlock()
		callback()
		finished = true
	}()
	if m.halted != nil {
		m.halt(m.halted)
	}
	if err := s.interrupted(); err != nil {
		m.halt(err)
	}
}

func (s *Sandbox) now() time.Time {
	now := time.Unix(0, 0)
	if s.options.Clock != nil {
		s.yield(func() { now = s.options.Clock() })
	}
	return now
}

func (s *Sandbox) serve(name string, args []value) value {
	first := undefined
	if len(args) > 0 {
		first = args[0]
	}
	switch name {
	case sendMessageName:
		return s.serveMessage(first)
	case evaluateName:
		return s.serveEvaluate(first)
	case logName:
		s.serveLog(args)
	default:
		s.machine.fault(errors.New("the guest called a function that the host does not have"))
	}
	return undefined
}

func (s *Sandbox) serveMessage(v value) value {
	m, limit := s.machine, s.options.Limits.Message
	message, size, ok := m.encode(v, limit)
	if !ok {
		return exception
	}
	if size > limit {
		m.halt(exceeded(ErrMessageLimit, "the guest's message takes", size, limit))
	}
	if s.options.OnMessage == nil {
		return undefined
	}
	var answer json.RawMessage
	var err error
	ctx := s.calls[len(s.calls)-1]
	s.yield(func() { answer, err = s.options.OnMessage(ctx, message) })
	if err != nil {
		return m.throw(err.Error())
	}
	if size := int64(len(answer)); size > limit {
		m.halt(exceeded(ErrMessageLimit, "the host's answer takes", size, limit))
	}
	return m.decode(answer)
}

func (s *Sandbox) serveEvaluate(v value) value {
	m := s.machine
	if !v.isString() {
		return m.throw("evaluate takes a string")
	}
	// The engine reads its own copy, so that nested evaluations hold nothing in the host's memory.
	source, length := m.toCString(v)
	if source == 0 {
		return exception
	}
	script := m.compileAt(evaluatedName, uint64(source), int(length))
	m.invoke(jsFreeCString, m.Context, uint64(source))
	return m.execute(script)
}

func (s *Sandbox) serveLog(args []value) {
	entries := make([]json.RawMessage, len(args))
	s.countLog(1)
	for i, arg := range args {
		var size int64
		entries[i], size = s.logEntry(arg, s.options.Limits.Log-s.logged)
		s.countLog(size + 1)
	}
	if s.options.OnLog != nil {
		s.yield(func() { s.options.OnLog(entries) })
	}
}

// countLog is also told of each separator, so that empty lines are not free.
func (s *Sandbox) countLog(size int64) {
	if s.logged += size; s.logged > s.options.Limits.Log {
		s.machine.halt(exceeded(ErrLogLimit, "the call's log takes", s.logged, s.options.Limits.Log))
	}
}

func (s *Sandbox) logEntry(v value, limit int64) (json.RawMessage, int64) {
	m := s.machine
	if !m.isError(v) {
		if entry, size, ok := m.encode(v, limit); ok {
			return entry, size
		}
		m.free(m.takeException())
	}
	entry, _ := json.Marshal(m.textOr(v, limit, "a value that cannot be shown")) // any string can be encoded
	return entry, int64(len(entry))
}
