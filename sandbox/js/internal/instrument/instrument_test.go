package instrument

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"pgregory.net/rapid"

	_ "github.com/sandform/sandform/internal/seeded"
)

// assemble returns a module whose functions take three i32 and return one. The first is number 1, exported as "f".
func assemble(bodies ...[]byte) []byte {
	functions, code := []byte{0}, []byte{0}
	for _, body := range bodies {
		functions, code = extend(functions, []byte{1}), extend(code, appendVector(nil, append(body, opEnd)))
	}
	const memorySection = 5
	wasm := []byte(preamble)
	for _, section := range [][]byte{
		{typeSection, 2, functionType, 0, 1, i32, functionType, 3, i32, i32, i32, 1, i32},
		{importSection, 1, 1, 'h', 1, 'r', functionKind, 0},
		append([]byte{functionSection}, functions...),
		{memorySection, 1, 0, 1},
		{globalSection, 1, i32, 1, opI32Const, 0, opEnd},
		{exportSection, 1, 1, 'f', functionKind, 1},
		append([]byte{codeSection}, code...),
	} {
		wasm = appendVector(append(wasm, section[0]), section[1:])
	}
	return wasm
}

var plan = Plan{Functions: []string{"f"}, Refuel: "r"}

// instantiate returns the memory of the rewritten module, and a way to call f.
func instantiate(t *testing.T, wasm []byte) (memory []byte, f func(a, b, c int) (result, steps int)) {
	const fuel = 1 << 20
	ctx := t.Context()
	rewritten, err := Rewrite(wasm, plan)
	if err != nil {
		t.Fatal(err)
	}
	runtime := wazero.NewRuntime(ctx)
	t.Cleanup(func() { runtime.Close(context.Background()) })
	refuel := func() int32 { panic("out of fuel") }
	if _, err := runtime.NewHostModuleBuilder("h").NewFunctionBuilder().WithFunc(refuel).Export("r").Instantiate(ctx); err != nil {
		t.Fatal(err)
	}
	module, err := runtime.Instantiate(ctx, rewritten)
	if err != nil {
		t.Fatal(err)
	}
	memory, _ = module.Memory().Read(0, 1000)
	return memory, func(a, b, c int) (int, int) {
		meter := module.ExportedGlobal(Fuel).(api.MutableGlobal)
		meter.Set(fuel)
		results, err := module.ExportedFunction(Call).Call(ctx, 0, uint64(a), uint64(b), uint64(c), 0, 0)
		if err != nil {
			t.Fatal(err)
		}
		return int(results[0]), fuel - int(meter.Get())
	}
}

var arguments = slices.Concat(local(0), local(1), local(2))

func TestBulkInstructionsKeepTheirMeaning(t *testing.T) {
	copied, copyBytes := instantiate(t, assemble(slices.Concat([]byte{0}, arguments, []byte{opPrefixed, memoryCopy, 0, 0}, local(0))))
	filled, fillBytes := instantiate(t, assemble(slices.Concat([]byte{0}, arguments, []byte{opPrefixed, memoryFill, 0}, local(0))))
	rapid.Check(t, func(r *rapid.T) {
		to, from := rapid.IntRange(0, 20).Draw(r, "to"), rapid.IntRange(0, 20).Draw(r, "from")
		filler := rapid.IntRange(0, 1<<16).Draw(r, "filler")
		for size := range 200 {
			for i := range copied {
				copied[i], filled[i] = byte(i), byte(i)
			}
			wantCopied, wantFilled := slices.Clone(copied), slices.Clone(filled)
			copy(wantCopied[to:], wantCopied[from:from+size])
			copy(wantFilled[to:], bytes.Repeat([]byte{byte(filler)}, size))
			_, copySteps := copyBytes(to, from, size)
			_, fillSteps := fillBytes(to, filler, size)
			if !bytes.Equal(copied, wantCopied) || !bytes.Equal(filled, wantFilled) || copySteps != size/64 || fillSteps != size/64 {
				r.Fatalf("%d bytes took %d and %d steps, and left\n%v\n%v", size, copySteps, fillSteps, copied[:230], filled[:230])
			}
		}
	})
}

func TestLoopsAndRecursionAreCharged(t *testing.T) {
	decrement := slices.Concat(local(0), []byte{opI32Const, 1, opI32Sub})
	// This one counts its turns in a local, which must start at 0 each time that it is inlined.
	loop := slices.Concat([]byte{1, 1, i32, opLoop, noResult}, local(3), []byte{opI32Const, 1, opI32Add, opLocalSet, 3},
		decrement, []byte{opLocalTee, 0, opBrIf, 0}, local(3), []byte{opReturn, opEnd, opUnreachable})
	twice := slices.Concat([]byte{0}, arguments, []byte{opCall, 2}, arguments, []byte{opCall, 2, opI32Add})
	_, f := instantiate(t, assemble(twice, loop))
	if result, steps := f(50, 0, 0); result != 100 || steps != 100 {
		t.Errorf("two loops of 50 gave %d in %d steps", result, steps)
	}
	recur := func(callee byte) []byte {
		return slices.Concat([]byte{0}, local(0), []byte{opIf, noResult}, decrement, local(1), local(2), []byte{opCall, callee, opDrop, opEnd}, local(0))
	}
	_, f = instantiate(t, assemble(recur(2), recur(3), recur(1)))
	if result, steps := f(600, 0, 0); result != 600 || steps < 100 {
		t.Errorf("600 nested calls gave %d in %d steps", result, steps)
	}
}

func TestWhatCannotBeMeteredIsRefused(t *testing.T) {
	const tailCall, memoryInit = 0x12, 8
	for _, instruction := range [][]byte{{tailCall, 1}, {opVector, 0}, {opPrefixed, memoryInit, 0, 0}} {
		if _, err := Rewrite(assemble(append([]byte{0}, instruction...)), plan); err == nil || !strings.Contains(err.Error(), "cannot be metered") {
			t.Errorf("%x gave %v", instruction, err)
		}
	}
}
