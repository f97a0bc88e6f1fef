package js_test

import (
	"context"
	"encoding/json"
	"errors"
	"runtime"
	"strings"
	"testing"

	"github.com/sandform/sandform/sandbox/js"
)

func TestMemoryLimit(t *testing.T) {
	options := js.Options{Limits: js.Limits{Memory: 4 << 20}}
	for _, source := range []string{
		`for (const kept = [];;) try { kept.push({}) } catch {}`,
		`try { new Uint8Array(5e6) } catch {}`,
		`new Promise(() => "x".repeat(5e6)).catch(() => {})`,
		`"` + strings.Repeat("x", 5e6) + `"`,
		// These are too large for the engine even to ask for.
		`new ArrayBuffer(2 ** 31 - 1)`,
		`new Promise(() => new ArrayBuffer(2 ** 31 - 1)).catch(() => {})`,
		`new Promise(() => new Uint8Array(2 ** 31 - 1)).catch(() => {})`,
		`new Promise(() => new ArrayBuffer(0, {maxByteLength: 2 ** 31 - 1}).resize(2 ** 31 - 1)).catch(() => {})`,
		`console.log({toJSON: () => new SharedArrayBuffer(2 ** 31 - 1)})`,
	} {
		s := create(t, options)
		expectError(t, s, source, js.ErrMemoryLimit)
		expectError(t, s, `1`, js.ErrHalted)
	}

	expect(t, create(t, options), `new Uint8Array(3e6).length`, `3000000`)
	expect(t, create(t, options), `for (var i = 0; i < 1e5; i++) { const cycle = {}; cycle.self = cycle } i`, `100000`)
	expect(t, create(t, js.Options{Limits: js.Limits{Memory: js.MinMemory}}), `[1].map(String)`, `["1"]`)
}

func TestCallsLeakNoMemory(t *testing.T) {
	s := create(t, js.Options{OnLog: func([]json.RawMessage) {}, OnMessage: func(ctx context.Context, message json.RawMessage) (json.RawMessage, error) {
		if len(message) == 0 {
			return nil, errors.New("refused")
		}
		return echo(ctx, message)
	}})
	evaluate(t, s, `receiveMessage = async m => sendMessage(m)`)
	exercise := func() int64 {
		for range 1500 {
			for _, source := range []string{
				`({a: "b" + 1})`, `throw new Error("e")`, `(`, `Promise.reject({})`, `Promise.reject([]).catch(() => {})`, `sendMessage()`,
				`console.log({}, 1n, Error())`, `evaluate("[]")`, `[1n]`, `void Promise.reject({})`,
			} {
				_, _ = s.Evaluate(t.Context(), source)
			}
			_, _ = s.Send(t.Context(), []byte(`{"a":["b"]}`))
			_, _ = s.Send(t.Context(), []byte(`{"a":`))
		}
		return snapshot(t, s).HeapSize()
	}
	if before, _, after := exercise(), exercise(), exercise(); after != before {
		t.Errorf("the heap grew from %d to %d bytes", before, after)
	}
}

func TestStackLimit(t *testing.T) {
	for _, limit := range []int64{js.MinStack, 0, js.MaxStack} {
		s := create(t, js.Options{Limits: js.Limits{Stack: limit}})
		for _, source := range []string{
			`(function f() { f() })()`,
			`JSON.parse("[".repeat(1e5))`,
			`eval("(".repeat(1e5))`,
			`var a = []; for (let i = 0; i < 2e4; i++) a = [a]; a`,
		} {
			expectError(t, s, source, js.ErrStackLimit)
		}
		expect(t, s, `"still usable"`, `"still usable"`)
		expectError(t, s, `var it = [].values(); for (let i = 0; i < 5e4; i++) it = it.drop(0); it.next()`, js.ErrStackLimit)
	}
	const depth = `var n = 0; try { (function f() { n++; f() })() } catch {} Math.round(n / 100)`
	expect(t, create(t, js.Options{}), depth, `20`)
	expect(t, restore(t, lively(t), js.Options{Limits: js.Limits{Stack: js.DefaultStack / 2}}), depth, `10`)
}

func TestRecursionCannotFillTheHostsMemory(t *testing.T) {
	held := func() uint64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc >> 20
	}
	before, peak := held(), uint64(0)
	options := js.Options{OnLog: func([]json.RawMessage) { peak = max(peak, held()) }}
	const overflow = `function overflow() { try { overflow() } catch {} }; `
	for _, source := range []string{
		`function down() { overflow(); console.log(); evaluate("down()") } down()`,
		`function up(n) { if (n) evaluate("up(" + (n - 1) + ")"); overflow(); console.log() } up(100)`,
	} {
		expectError(t, create(t, options), overflow+source, js.ErrStackLimit)
	}
	evaluate(t, create(t, options), overflow+`overflow()`)
	if after := held(); peak > before+200 || after > before+5 {
		t.Errorf("the host held %d MiB, then %d, then %d", before, peak, after)
	}
}

func TestMessageLimit(t *testing.T) {
	text := func(size int) json.RawMessage { return []byte(`"` + strings.Repeat("x", size-2) + `"`) }
	options := js.Options{Limits: js.Limits{Message: 100}, OnMessage: func(_ context.Context, message json.RawMessage) (json.RawMessage, error) {
		if len(message) > 100 {
			t.Errorf("the host got %d bytes", len(message))
		}
		return text(len(message) + 1), nil
	}}
	s := create(t, options)
	evaluate(t, s, `receiveMessage = m => m`)
	if answer, err := s.Send(t.Context(), text(100)); len(answer) != 100 {
		t.Errorf("a message at the limit gave %s, %v", answer, err)
	}
	if _, err := s.Send(t.Context(), text(101)); !errors.Is(err, js.ErrMessageLimit) {
		t.Errorf("a message past the limit gave %v", err)
	}
	expectError(t, s, `"é".repeat(50)`, js.ErrMessageLimit)
	const long = `throw Object.assign(Error("m".repeat(9999)), {stack: "s".repeat(9999)})`
	if failure := thrown(t, s, long); len(failure.Message) > 1024 || len(failure.Stack) > 1024 {
		t.Errorf("an error came as %#v", failure)
	}
	expect(t, s, `sendMessage("x".repeat(97)).length`, `98`)
	expectError(t, create(t, options), `try { sendMessage("x".repeat(98)) } catch {}`, js.ErrMessageLimit)
	expectError(t, create(t, options), `try { sendMessage("x".repeat(99)) } catch {}`, js.ErrMessageLimit)
}

func TestLogLimit(t *testing.T) {
	for _, line := range []string{``, `undefined`, `"text"`, `"x".repeat(2000)`, `Error("x".repeat(2000))`} {
		logged := 0
		s := create(t, js.Options{Limits: js.Limits{Log: 1000}, OnLog: func(args []json.RawMessage) {
			logged++
			for _, arg := range args {
				logged += len(arg)
			}
		}})
		expectError(t, s, `for (;;) try { console.log(`+line+`) } catch {}`, js.ErrLogLimit)
		if logged > 1000 {
			t.Errorf("console.log(%s) got %d bytes out", line, logged)
		}
	}
	s := create(t, js.Options{Limits: js.Limits{Log: 1000}})
	for range 3 {
		evaluate(t, s, `console.log("x".repeat(900))`)
	}
}

func TestLimitsOutOfRange(t *testing.T) {
	for want, limits := range map[string]js.Limits{
		"memory limit is 1 ":         {Memory: 1},
		"memory limit is 4294967296": {Memory: 1 << 32},
		"stack limit is 1048576":     {Stack: 1 << 20},
		"message limit is -1":        {Message: -1},
		"log limit is -1":            {Log: -1},
	} {
		if _, err := js.New(t.Context(), js.Options{Limits: limits}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v", limits, err)
		}
	}
}

func TestAValueTooDeepForGoIsAnException(t *testing.T) {
	s := create(t, js.Options{Limits: js.Limits{Stack: js.MaxStack}})
	if failure := thrown(t, s, `var a = []; for (let i = 0; i < 1e4; i++) a = [a]; a`); !strings.Contains(failure.Message, "nested too deeply") {
		t.Errorf("the error is %v", failure)
	}
	expect(t, s, `a.length`, `1`)
}

func TestALowMessageLimitLeavesErrorsReadable(t *testing.T) {
	s := create(t, js.Options{Limits: js.Limits{Message: 4}})
	expectError(t, s, `(function f() { f() })()`, js.ErrStackLimit)
	expectError(t, s, `[1,`, js.ErrIncomplete)
}
