package js_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/sandform/sandform/internal/seeded"
	"github.com/sandform/sandform/sandbox/js"
)

func TestNothingGetsPastTheMeter(t *testing.T) {
	const limit = 200_000
	prepared := create(t, js.Options{})
	evaluate(t, prepared, `const spin = () => { for (;;); }, escaped = () => console.log(), text = "a".repeat(8e6),
		bytes = new Uint8Array(16e6), big = 7n ** 100000n, json = "[" + "1,".repeat(3e5) + "1]"`)
	heap := snapshot(t, prepared)
	for name, source := range map[string]string{
		"loop":               `spin()`,
		"recursion":          `(function f() { try { f() } finally { f() } })()`,
		"promise executor":   `new Promise(spin).catch(escaped)`,
		"async function":     `(async () => spin())().catch(escaped)`,
		"generator":          `(function* () { try { spin() } finally { escaped() } })().next()`,
		"backtracking":       `/(a+)+b/.test("a".repeat(64))`,
		"sparse array":       `Array(2 ** 32 - 1).indexOf(1)`,
		"array-like":         `Array.prototype.reverse.call({length: 2 ** 53 - 1})`,
		"string search":      `text.indexOf("b")`,
		"string case":        `text.toUpperCase()`,
		"bulk fill":          `bytes.fill(1)`,
		"bulk copy":          `bytes.copyWithin(1, 0)`,
		"sort":               `bytes.sort()`,
		"multiplication":     `big * big`,
		"decimal conversion": `String(big)`,
		"JSON":               `JSON.parse(json)`,
		"compiler":           `Function(json)`,
		"evaluate":           `evaluate("spin()")`,
		"messages":           `for (;;) sendMessage()`,
		"a message's getter": `sendMessage({get a() { spin() }})`,
		"a log's toJSON":     `console.log({toJSON: spin})`,
		"stack trace hook":   `Error.prepareStackTrace = spin; null.x`,
		"disposal":           `{ using r = {[Symbol.dispose]: escaped}; spin() }`,
	} {
		s := restore(t, heap, js.Options{Limits: js.Limits{Steps: limit}, OnLog: func([]json.RawMessage) { t.Errorf("%s: the guest ran on", name) }})
		_, err := s.Evaluate(t.Context(), `try { `+source+` } catch { escaped() } finally { escaped() }`)
		if !errors.Is(err, js.ErrStepLimit) || !errors.Is(err, js.ErrLimit) || !strings.HasPrefix(err.Error(), "metering limit reached") {
			t.Errorf("%s gave %v", name, err)
		}
		// A bulk operation is charged whole, before it starts.
		if steps := s.Meter(); steps <= limit || steps > limit+100 && !strings.HasPrefix(name, "bulk") && name != "sort" && name != "string case" {
			t.Errorf("%s stopped after %d steps", name, steps)
		}
		s.Close()
	}
}

func TestTheMeterRunsUntilTheCallReturns(t *testing.T) {
	for _, source := range []string{
		`(function again() { Promise.resolve().then(again) })()`,
		`(async () => { for (;;) await 0 })()`,
		`({then(resolve) { resolve(this) }, toJSON() { for (;;); }})`,
		`Promise.resolve({then(resolve) { resolve(this) }})`,
		`throw Object.defineProperty(Error(), "message", {get() { for (;;); }})`,
		`Promise.reject({toJSON() { for (;;); }}); 1`,
	} {
		expectError(t, create(t, js.Options{Limits: js.Limits{Steps: 100_000}}), source, js.ErrStepLimit)
	}
}

func TestAHaltedSandboxIsRefused(t *testing.T) {
	s := create(t, js.Options{Limits: js.Limits{Steps: 100_000}})
	evaluate(t, s, `var from = 10, to = 0; receiveMessage = () => 1`)
	checkpoint := snapshot(t, s)
	expectError(t, s, `from--; for (;;); to++`, js.ErrStepLimit)
	s.SetStepLimit(js.DefaultSteps)

	_, evaluateErr := s.Evaluate(t.Context(), `from`)
	_, sendErr := s.Send(t.Context(), nil)
	_, snapshotErr := s.Snapshot()
	_, inspectErr := s.Inspect(t.Context())
	for _, err := range []error{evaluateErr, sendErr, snapshotErr, inspectErr} {
		if !errors.Is(err, js.ErrHalted) || !errors.Is(err, js.ErrStepLimit) {
			t.Errorf("got %v", err)
		}
	}
	expect(t, restore(t, checkpoint, js.Options{}), `from + to`, `10`)
}

func TestTheLimitIsExactAndPerCall(t *testing.T) {
	fresh := snapshot(t, create(t, js.Options{}))
	rapid.Check(t, func(r *rapid.T) {
		source := fmt.Sprintf(`for (var i = 0; i < %d; i++) if (i %% 500 == 0) sendMessage([i])`, rapid.IntRange(0, 20_000).Draw(r, "turns"))
		cost := func(limit uint64) (uint64, error) {
			s := restore(t, fresh, js.Options{})
			defer s.Close()
			s.SetStepLimit(limit)
			_, err := s.Evaluate(t.Context(), source)
			return s.Meter(), err
		}
		steps, _ := cost(0)
		if again, err := cost(steps); again != steps || err != nil {
			r.Errorf("a limit of %d gave %d steps, %v", steps, again, err)
		}
		if _, err := cost(steps - 1); !errors.Is(err, js.ErrStepLimit) {
			r.Errorf("a limit of %d gave %v", steps-1, err)
		}
	})

	s := create(t, js.Options{Limits: js.Limits{Steps: 50_000}})
	for range 20 {
		evaluate(t, s, `for (var i = 0; i < 1000; i++);`)
	}
}

func TestTheMeterInsideCallbacks(t *testing.T) {
	var s *js.Sandbox
	var readings []uint64
	s = create(t, js.Options{Limits: js.Limits{Steps: 1_000_000}, OnMessage: func(ctx context.Context, _ json.RawMessage) (json.RawMessage, error) {
		readings = append(readings, s.Meter())
		s.SetStepLimit(js.DefaultSteps)
		_, _ = s.Evaluate(ctx, `for (var i = 0; i < 10000; i++);`)
		return nil, nil
	}})
	// Nested calls count towards the outer one, whose limit stays, even if the callback ignores their errors.
	expectError(t, s, `for (let n = 0; n < 100; n++) sendMessage()`, js.ErrStepLimit)
	for i := 1; i < len(readings); i++ {
		if readings[i] < readings[i-1]+10_000 {
			t.Errorf("the meter read %d", readings)
		}
	}
	if len(readings) < 2 {
		t.Errorf("the meter read %d", readings)
	}
}

func TestCostSurvivesASnapshot(t *testing.T) {
	s := create(t, js.Options{OnMessage: echo})
	evaluate(t, s, livelyHeap)
	fork := restore(t, load(t, store(t, snapshot(t, s))), js.Options{OnMessage: echo})
	for _, source := range []string{livelyProbe, `for (var i = 0; i < 30000; i++) { const o = {}; o.o = o } i`} {
		if evaluate(t, s, source) != evaluate(t, fork, source) || s.Meter() != fork.Meter() {
			t.Errorf("%s cost %d, and %d in a fork", source, s.Meter(), fork.Meter())
		}
	}
}
