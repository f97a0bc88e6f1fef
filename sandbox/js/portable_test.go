package js

import (
	"bytes"
	"testing"

	"github.com/tetratelabs/wazero"
)

// Both engines are made from nothing, as a cache could hide that the module or the image has changed.
// wazero's interpreter shares no code with its compilers, and stands for another CPU.
func TestEveryMachineAgrees(t *testing.T) {
	const (
		script = `var rows = Array.from({length: 200}, (_, i) => ({i, name: "n" + i * 7919 % 101, x: Math.sin(i) + Math.random()}))
			rows.sort((a, b) => a.name.localeCompare(b.name)); var nan = new Float64Array([0 / 0, Math.sqrt(-1), Infinity * 0]);
			[JSON.stringify(rows).match(/\d+/g).length, new BigUint64Array(nan.buffer).join(), new Date(1e12)]`
		// A change of cost breaks the limits that users have tuned, and belongs in the changelog.
		steps = 246941
	)
	r := &releases[0]
	_, wasm, err := r.install(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	module, err := cached("", "module", r.module, func() ([]byte, error) { return instrumented(wasm) })
	if err != nil {
		t.Fatal(err)
	}
	var outcomes [][]byte
	for _, config := range []wazero.RuntimeConfig{wazero.NewRuntimeConfig(), wazero.NewRuntimeConfigInterpreter()} {
		e := &engine{release: r}
		if err := e.compile(config, module); err != nil {
			t.Fatal(err)
		}
		defer e.runtime.Close(t.Context())
		if err := e.loadImage(""); err != nil {
			t.Fatal(err)
		}
		s, err := e.start(nil, Options{Seed: 1})
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		result, err := s.Evaluate(t.Context(), script)
		if err != nil || s.Meter() != steps {
			t.Fatalf("the script took %d steps, not %d: %v", s.Meter(), steps, err)
		}
		outcomes = append(outcomes, append(result, e.capture(s.machine.heap()).delta...))
	}
	if !bytes.Equal(outcomes[0], outcomes[1]) {
		t.Error("the results or the heaps differ")
	}
}
