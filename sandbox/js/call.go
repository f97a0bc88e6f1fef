package js

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
)

// call gives body the guest's turn, under the limits of the outermost call.
func (s *Sandbox) call(ctx context.Context, body func() (json.RawMessage, error)) (result json.RawMessage, err error) {
	s.turn.Lock()
	defer s.turn.Unlock()
	if err := s.refusal(); err != nil {
		return nil, err
	}
	if ctx.Err() != nil {
		return nil, cancellation(ctx)
	}
	m := s.machine
	if len(s.calls) == 0 {
		m.resetMeter(s.options.Limits.Steps)
		s.logged = 0
	}
	s.calls = append(s.calls, ctx)
	defer func() {
		last := len(s.calls) - 1
		s.calls[last], s.calls, s.lastSteps = nil, s.calls[:last], m.steps()
		if last == 0 {
			m.rest()
		}
		s.returned.Broadcast()
		if closeErr := s.releaseIfDone(); closeErr != nil {
			err = errors.Join(err, closeErr)
		}
	}()
	if halted := m.run(func() { result, err = body() }); halted != nil {
		return nil, halted
	}
	return result, err
}

// cancellation matches both the context's error and its cause.
func cancellation(ctx context.Context) error {
	cause := context.Cause(ctx)
	if errors.Is(cause, ctx.Err()) {
		return cause
	}
	return fmt.Errorf("%w: %w", ctx.Err(), cause)
}

func (s *Sandbox) evaluate(name, source string, wanted bool) (json.RawMessage, error) {
	m := s.machine
	script := m.compile(name, source)
	if script != exception {
		return s.finish(m.execute(script), wanted)
	}
	failure := s.caught()
	if m.isIncomplete(source, failure) {
		failure.kind = ErrIncomplete
	}
	return nil, s.drain(failure)
}

func (s *Sandbox) send(message json.RawMessage) (json.RawMessage, error) {
	m := s.machine
	if size := int64(len(message)); size > s.options.Limits.Message {
		return nil, exceeded(ErrMessageLimit, "the message takes", size, s.options.Limits.Message)
	}
	argument := m.decode(message)
	if argument == exception {
		failure := s.caught()
		if failure.kind != nil {
			return nil, s.drain(failure)
		}
		return nil, s.drain(fmt.Errorf("the message is not JSON: %s", failure.Message))
	}
	receiver := value(m.invoke(jsGetProperty, m.Context, uint64(m.Global), uint64(m.ReceiveMessage)))
	result := exception
	switch {
	case receiver.isObject():
		result = m.callWith(receiver, argument)
	case receiver != exception:
		m.throw("globalThis.receiveMessage is not a function")
		fallthrough
	default:
		m.free(argument)
	}
	m.free(receiver)
	return s.finish(result, true)
}

func (s *Sandbox) caught() *GuestError {
	return s.machine.describe(s.machine.takeException(), s.options.Limits.Message)
}

// finish turns what the guest returned into the result of a call.
func (s *Sandbox) finish(returned value, wanted bool) (json.RawMessage, error) {
	m, limit := s.machine, s.options.Limits.Message
	var result json.RawMessage
	settled, err := s.await(returned)
	if err == nil && wanted {
		var size int64
		var ok bool
		if result, size, ok = m.encode(settled, limit); !ok {
			err = s.caught()
		} else if size > limit {
			err = exceeded(ErrMessageLimit, "the result takes", size, limit)
		}
	}
	m.free(settled)
	if err := s.drain(err); err != nil {
		return nil, err
	}
	return result, nil
}

// await takes over a value. For a promise it runs jobs until that settles, and returns what it holds.
func (s *Sandbox) await(v value) (value, error) {
	m := s.machine
	if v == exception {
		return undefined, s.caught()
	}
	state := m.promiseState(v)
	if state == notAPromise {
		return v, nil
	}
	var err error
	for ran := true; state == pending && ran && err == nil; state = m.promiseState(v) {
		ran, err = s.runJob()
	}
	settled := undefined
	if err == nil && state == rejected {
		s.rejections.forget(m, v)
		err = m.describe(m.promiseResult(v), s.options.Limits.Message)
	} else if err == nil && state != pending {
		settled = m.promiseResult(v)
	}
	m.free(v)
	return settled, err
}

func (s *Sandbox) runJob() (ran bool, err error) {
	status := int32(s.machine.invoke(qjsRunJob))
	if status < 0 {
		return true, s.caught()
	}
	return status > 0, nil
}

// drain runs the remaining jobs and returns the call's first error. A nested call leaves them to the outermost,
// so that the script which is waiting for the host is not overtaken by its own continuations.
func (s *Sandbox) drain(first error) error {
	m := s.machine
	for len(s.calls) == 1 {
		if ran, err := s.runJob(); ran {
			if first == nil {
				first = err
			}
			continue
		}
		unhandled := s.rejections.take()
		if len(unhandled) == 0 {
			break
		}
		if first == nil {
			failure := m.describe(m.promiseResult(unhandled[0]), s.options.Limits.Message)
			failure.Unhandled, first = true, failure
		}
		for _, promise := range unhandled {
			m.free(promise)
		}
	}
	return first
}
