package js_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/sandform/sandform/sandbox/js"
)

func echo(_ context.Context, message json.RawMessage) (json.RawMessage, error) { return message, nil }

func TestMessagesCrossBothWays(t *testing.T) {
	s := create(t, js.Options{OnMessage: echo})
	evaluate(t, s, `globalThis.receiveMessage = message => sendMessage(message)`)
	for _, message := range []json.RawMessage{nil, []byte(`null`), []byte(`0`), []byte(`true`), []byte(`false`),
		[]byte(`-2147483648`), []byte(`2147483648`), []byte(`-1.5`), []byte(`""`), []byte(`{"__proto__":[1.5,"é",false]}`)} {
		if answer, err := s.Send(t.Context(), message); err != nil || show(answer) != show(message) {
			t.Errorf("%s came back as %s, %v", show(message), show(answer), err)
		}
	}
	expect(t, s, `try { sendMessage(1n) } catch (e) { e.name }`, `"TypeError"`)
	evaluate(t, s, `receiveMessage = n => Object.is(n, -0)`)
	if answer, err := s.Send(t.Context(), []byte(`-0`)); show(answer) != "true" {
		t.Errorf("-0 lost its sign: %s, %v", answer, err)
	}
	expect(t, create(t, js.Options{}), `sendMessage(1)`, `undefined`)
}

func TestSendRefuses(t *testing.T) {
	s := create(t, js.Options{})
	if _, err := s.Send(t.Context(), nil); err == nil || !strings.Contains(err.Error(), "receiveMessage is not a function") {
		t.Errorf("with no receiver: %v", err)
	}
	evaluate(t, s, `var calls = 0; function receiveMessage() { calls++ }`)
	for _, message := range []string{`{a: 1}`, `1 2`, "1\x002", `[1,]`, `'a'`, `01`, `+1`, `-`, `1_0`, "\"\xff\""} {
		if _, err := s.Send(t.Context(), []byte(message)); err == nil || !strings.Contains(err.Error(), "the message is not JSON") {
			t.Errorf("%q gave %v", message, err)
		}
	}
	expect(t, s, `calls`, `0`)
}

func TestHostErrorHasNoStack(t *testing.T) {
	s := create(t, js.Options{OnMessage: func(context.Context, json.RawMessage) (json.RawMessage, error) {
		return nil, errors.New("100%s refused")
	}})
	expect(t, s, `try { sendMessage() } catch (e) { [e instanceof Error, e.message, e.stack] }`, `[true,"100%s refused",""]`)
}

func TestNestedCalls(t *testing.T) {
	var s *js.Sandbox
	s = create(t, js.Options{OnMessage: func(ctx context.Context, message json.RawMessage) (json.RawMessage, error) {
		if _, err := s.Snapshot(); err == nil {
			t.Error("a snapshot was taken in the middle of a call")
		}
		return s.Send(ctx, message)
	}})
	expect(t, s, `receiveMessage = n => n ? n * sendMessage(n - 1) : 1; sendMessage(10)`, `3628800`)
	expect(t, s, `receiveMessage = async n => await n + 1; sendMessage(1)`, `2`)
	expect(t, s, `receiveMessage = () => { throw new TypeError("deep") }; try { sendMessage() } catch (e) { e.message }`, `"uncaught TypeError: deep"`)
	expect(t, s, `receiveMessage = () => 1; var early = false; Promise.resolve().then(() => early = true); sendMessage(); early`, `false`)
	expectError(t, s, `receiveMessage = () => sendMessage(); sendMessage()`, js.ErrStackLimit)
}

func TestCallbackPanicHalts(t *testing.T) {
	s := create(t, js.Options{OnLog: func([]json.RawMessage) { panic("host bug") }})
	if _, err := s.Evaluate(t.Context(), `try { console.log() } catch {}`); err == nil || !strings.Contains(err.Error(), "host bug") {
		t.Errorf("got %v", err)
	}
	expectError(t, s, `1`, js.ErrHalted)
}
