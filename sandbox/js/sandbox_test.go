package js_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sandform/sandform/sandbox/js"
)

func create(t testing.TB, options js.Options) *js.Sandbox {
	t.Helper()
	s, err := js.New(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

// show spells undefined out.
func show(message json.RawMessage) string {
	if message == nil {
		return "undefined"
	}
	return string(message)
}

func evaluate(t testing.TB, s *js.Sandbox, source string) string {
	t.Helper()
	result, err := s.Evaluate(t.Context(), source)
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	return show(result)
}

func expect(t testing.TB, s *js.Sandbox, source, want string) {
	t.Helper()
	if got := evaluate(t, s, source); got != want {
		t.Errorf("%s = %s, want %s", source, got, want)
	}
}

func expectError(t testing.TB, s *js.Sandbox, source string, want error) {
	t.Helper()
	if result, err := s.Evaluate(t.Context(), source); !errors.Is(err, want) {
		t.Errorf("%s = %.80s, %v; want %v", source, result, err, want)
	}
}

func thrown(t testing.TB, s *js.Sandbox, source string) *js.GuestError {
	t.Helper()
	result, err := s.Evaluate(t.Context(), source)
	failure, ok := errors.AsType[*js.GuestError](err)
	if !ok {
		t.Fatalf("%s = %s, %v; want an exception", source, result, err)
	}
	return failure
}

func TestEvaluate(t *testing.T) {
	s := create(t, js.Options{})
	for _, c := range [][2]string{
		{`1+1`, `2`}, {`-7`, `-7`}, {`0.1+0.2`, `0.30000000000000004`}, {`NaN`, `null`}, {`1 < 2`, `true`},
		{`null`, `null`}, {``, `undefined`}, {`() => 1`, `undefined`}, {`"é😀\0\ud800"`, `"é😀\u0000\ud800"`},
		{`({a: [1, {b: undefined}], d: new Date(0)})`, `{"a":[1,{}],"d":"1970-01-01T00:00:00.000Z"}`},
		{`let a = 1; const b = 2; var c = 3; class D {}; function e() {}`, `undefined`},
		{`[++a, b, c, D.name, e.name]`, `[2,2,3,"D","e"]`},
		{`evaluate("let inner = a * 10; inner") + 1`, `21`}, {`inner`, `20`},
		{`try { evaluate("(") } catch (e) { e.name }`, `"SyntaxError"`},
		{`"` + strings.Repeat("x", 5000) + `".length`, `5000`},
		{"\ufeff// saved on Windows\r\n`a\r\nb`\r\n", `"a\nb"`},
		{`JSON.stringify = JSON.parse = null; [1]`, `[1]`},
	} {
		expect(t, s, c[0], c[1])
	}
}

func TestRunNeedsNoJSON(t *testing.T) {
	s := create(t, js.Options{})
	const cyclic = `globalThis.self = globalThis`
	if failure := thrown(t, s, cyclic); failure.Name != "TypeError" {
		t.Errorf("a cyclic result gave %v", failure)
	}
	if err := s.Run(t.Context(), "x.js", cyclic); err != nil {
		t.Error(err)
	}
}

func TestGuestErrors(t *testing.T) {
	s := create(t, js.Options{})
	_, err := s.EvaluateFile(t.Context(), "app.js", "function inner() {\n throw Object.assign(new TypeError('boom'), {code: 7}) }\ninner()")
	failure, _ := errors.AsType[*js.GuestError](err)
	if failure == nil || err.Error() != "uncaught TypeError: boom" || !strings.Contains(failure.Stack, "at inner (app.js:2:") ||
		show(failure.Value) != `{"code":7}` {
		t.Fatalf("got %#v", err)
	}
	for source, want := range map[string][2]string{
		`throw 42`:        {"42", "42"},
		`throw "no"`:      {"no", `"no"`},
		`throw {a: 1}`:    {`{"a":1}`, `{"a":1}`},
		`throw undefined`: {"undefined", "undefined"},
		`throw 10n`:       {"10", "undefined"},
		`throw new Proxy({}, {get() { throw 1 }})`:                             {"a value that cannot be shown", "undefined"},
		`throw Object.defineProperty(Error(), "message", {get() { throw 1 }})`: {"", "{}"},
	} {
		if failure := thrown(t, s, source); [2]string{failure.Message, show(failure.Value)} != want {
			t.Errorf("%s gave %q and %s, want %q", source, failure.Message, failure.Value, want)
		}
	}
	expect(t, s, `inner.name`, `"inner"`)
}

func TestIncompleteSource(t *testing.T) {
	s := create(t, js.Options{})
	for _, source := range []string{
		"function f() {", "[1,", "`abc", "`${1", "/* x", "1 +", "f(1", "if (x)", "({a: 1", "class A {", "a.", "try {}",
		"switch (x) {", "x =>", "for (;;", "{ // comment", "[\n1,\n",
	} {
		expectError(t, s, source, js.ErrIncomplete)
	}
	for _, source := range []string{
		"1 1", `"abc`, "x = /a", "}", "f(1))", "break", "let x, x", "class A { f() { this.#p } }", `eval("(")`, `JSON.parse("[")`, "1 1; {",
	} {
		if failure := thrown(t, s, source); failure.Name != "SyntaxError" || errors.Is(failure, js.ErrIncomplete) {
			t.Errorf("%s gave %v, incomplete: %t", source, failure, errors.Is(failure, js.ErrIncomplete))
		}
	}
}

func TestPromises(t *testing.T) {
	s := create(t, js.Options{})
	expect(t, s, `var order = []; Promise.resolve().then(() => order.push(2)).then(() => order.push(3)); order.push(1)`, `1`)
	expect(t, s, `order`, `[1,2,3]`)
	expect(t, s, `(async () => { await 0; return {n: await Promise.resolve(5)} })()`, `{"n":5}`)
	expect(t, s, `new Promise(() => {})`, `undefined`)
	expect(t, s, `var late = Promise.reject(1); Promise.resolve().then(() => late.catch(() => {})); 1`, `1`)

	if failure := thrown(t, s, `(async () => { await 0; throw new RangeError("returned") })()`); failure.Unhandled || failure.Message != "returned" {
		t.Errorf("a returned rejection gave %v", failure)
	}
	failure := thrown(t, s, `Promise.reject(new Error("first")); Promise.reject(2); 1`)
	if failure.Error() != "unhandled rejection: Error: first" || failure.Stack == "" {
		t.Errorf("an unhandled rejection gave %#v", failure)
	}
	expect(t, s, `"reported once"`, `"reported once"`)

	_ = thrown(t, s, `Promise.resolve().then(() => order.push(4)); throw 1`)
	expect(t, s, `order.length`, `4`)
}

func TestTheGuestHasOnlyTheStandardAndThreeMore(t *testing.T) {
	s := create(t, js.Options{})
	const standard = `AggregateError Array ArrayBuffer AsyncDisposableStack BigInt BigInt64Array BigUint64Array Boolean DataView Date
		DisposableStack Error EvalError FinalizationRegistry Float16Array Float32Array Float64Array Function Infinity Int16Array
		Int32Array Int8Array Iterator JSON Map Math NaN Number Object Promise Proxy RangeError ReferenceError Reflect RegExp Set
		SharedArrayBuffer String SuppressedError Symbol SyntaxError TypeError URIError Uint16Array Uint32Array Uint8Array
		Uint8ClampedArray WeakMap WeakRef WeakSet decodeURI decodeURIComponent encodeURI encodeURIComponent escape eval globalThis
		isFinite isNaN parseFloat parseInt undefined unescape`
	expect(t, s, "Object.getOwnPropertyNames(globalThis).filter(n => !`"+standard+"`.split(/\\s+/).includes(n)).sort()",
		`["console","evaluate","sendMessage"]`)
	if failure := thrown(t, s, `import("std")`); !strings.Contains(failure.Message, "module") {
		t.Errorf("an import gave %v", failure)
	}
}

func TestLog(t *testing.T) {
	var lines []string
	s := create(t, js.Options{OnLog: func(args []json.RawMessage) {
		var shown []string
		for _, arg := range args {
			shown = append(shown, show(arg))
		}
		lines = append(lines, strings.Join(shown, " "))
	}})
	evaluate(t, s, `console.log("a", 1, {b: [null]}, undefined); console.log(); var o = {}; o.o = o; console.log(o, 5n, new Error("e"))`)
	if diff := cmp.Diff([]string{`"a" 1 {"b":[null]} undefined`, ``, `"[object Object]" "5" "Error: e"`}, lines); diff != "" {
		t.Error(diff)
	}
}

func TestClock(t *testing.T) {
	expect(t, create(t, js.Options{}), `Date.now()`, `0`)
	now := time.Date(2030, 6, 1, 12, 0, 0, 5e6, time.FixedZone("", 3600))
	s := create(t, js.Options{Clock: func() time.Time { return now }})
	expect(t, s, `[new Date(), new Date().getHours()]`, `["2030-06-01T11:00:00.005Z",11]`)
}

func TestSandboxesRunInParallel(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	other := create(t, js.Options{})
	s := spinning(t, func(*js.Sandbox) {
		defer cancel()
		runtime.GC() // which waits for every goroutine to yield
		if result, err := other.Evaluate(ctx, `6 * 7`); show(result) != "42" {
			t.Errorf("beside a spinning guest: %s, %v", result, err)
		}
	})
	if _, err := s.Evaluate(ctx, `console.log(); /(a+)+b/.test("a".repeat(99))`); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestSandboxesShareNothing(t *testing.T) {
	var group sync.WaitGroup
	for i := range 8 {
		s := create(t, js.Options{})
		group.Go(func() {
			source := fmt.Sprintf(`Array.prototype.n ??= %d; var sum = 0; for (let i = 0; i < 20000; i++) sum += [].n; sum`, i)
			if result, err := s.Evaluate(t.Context(), source); err != nil || show(result) != fmt.Sprint(i*20000) {
				t.Errorf("sandbox %d gave %s, %v", i, result, err)
			}
		})
	}
	group.Wait()
}

func TestConcurrentCallsLoseNoUpdate(t *testing.T) {
	s := create(t, js.Options{OnLog: func([]json.RawMessage) { time.Sleep(time.Microsecond) }})
	evaluate(t, s, `var n = 0`)
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			for range 25 {
				if _, err := s.Evaluate(t.Context(), `n++; console.log(); n++`); err != nil {
					t.Error(err)
				}
			}
		})
	}
	group.Wait()
	expect(t, s, `n`, `200`)
}

// spinning returns a sandbox that calls stop, on another goroutine, when its guest logs.
func spinning(t *testing.T, stop func(*js.Sandbox)) (s *js.Sandbox) {
	s = create(t, js.Options{Limits: js.Limits{Steps: 1 << 62}, OnLog: func([]json.RawMessage) {
		time.AfterFunc(5*time.Millisecond, func() { stop(s) })
	}})
	return s
}

func TestCancellation(t *testing.T) {
	reason := errors.New("enough")
	ctx, cancel := context.WithCancelCause(t.Context())
	s := spinning(t, func(*js.Sandbox) { cancel(reason) })
	if _, err := s.Evaluate(ctx, `console.log(); for (;;) try { for (;;); } catch {}`); !errors.Is(err, context.Canceled) || !errors.Is(err, reason) {
		t.Errorf("got %v", err)
	}
	expectError(t, s, `1`, js.ErrHalted)

	untouched := create(t, js.Options{})
	if _, err := untouched.Evaluate(ctx, `var ran`); !errors.Is(err, context.Canceled) {
		t.Errorf("a call that was cancelled beforehand gave %v", err)
	}
	expect(t, untouched, `"ran" in globalThis`, `false`)
}

func TestClose(t *testing.T) {
	s := spinning(t, func(s *js.Sandbox) { s.Close() })
	expectError(t, s, `console.log(); for (;;);`, js.ErrClosed)
	expectError(t, s, `1`, js.ErrClosed)
	if _, err := s.Snapshot(); !errors.Is(err, js.ErrClosed) {
		t.Errorf("Snapshot gave %v", err)
	}
	if err := s.Close(); err != nil {
		t.Errorf("closing twice gave %v", err)
	}

	var inside *js.Sandbox
	inside = create(t, js.Options{OnLog: func([]json.RawMessage) { inside.Close() }})
	expectError(t, inside, `console.log(); 1`, js.ErrClosed)
}
