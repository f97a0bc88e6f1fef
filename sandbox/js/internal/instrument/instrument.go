// Package instrument rewrites a WebAssembly module so that its host can meter it and call it cheaply.
// It moves no function and adds nothing to the memory or the table, so a heap does not depend on it.
package instrument

import (
	"bytes"
	"fmt"
	"slices"
)

// The only exports of a rewritten module.
const (
	// Call takes an index into Plan.Functions and MaxArguments more values, all as i64, and returns an i64.
	// One entry point serves for all because wazero gives each its own stack.
	Call = "call"
	// Fuel is an i32 that falls by one at each step.
	Fuel = "fuel"
	// Aborted is an i32 that becomes 1 as Plan.Abort traps.
	Aborted = "aborted"
	// StackPointer is the module's first global, where C compilers keep it.
	StackPointer = "stack_pointer"
	Memory       = "memory"
)

// MaxArguments is the most that a function in Plan.Functions may take.
const MaxArguments = 5

// Plan says how to rewrite a module.
type Plan struct {
	// Functions are the exports that Call reaches. They take and return integers.
	Functions []string
	// Refuel names an import of type () -> i32, which is called whenever Fuel is negative.
	Refuel string
	// Abort, unless it is empty, names an export that is to trap instead of running.
	Abort string
}

// Rewrite charges a step for each turn of a loop, each call that can recur and each 64 bytes moved in bulk.
// What runs between two charges is therefore bounded by the size of the code.
func Rewrite(wasm []byte, plan Plan) ([]byte, error) {
	m, err := parse(wasm)
	if err != nil {
		return nil, fmt.Errorf("the module cannot be read: %w", err)
	}
	fuel, aborted := m.globals, m.globals+1
	if err := m.abortAt(plan.Abort, aborted); err != nil {
		return nil, err
	}
	if err := m.inline(beforeMetering); err != nil {
		return nil, err
	}
	dispatcher, err := m.dispatcher(plan.Functions)
	if err != nil {
		return nil, err
	}
	refuel, ok := m.imports[plan.Refuel]
	if !ok {
		return nil, fmt.Errorf("the module does not import %s", plan.Refuel)
	}
	dispatcherIndex := len(m.functions)
	chargeFuel := func(amount []byte) []byte { return charge(amount, fuel, refuel) }
	step := chargeFuel([]byte{opI32Const, 1})
	inserted := [...][]byte{
		loopStart: step, directCall: step, indirectCall: step,
		bulkCopy: appendNumber([]byte{opCall}, dispatcherIndex+1), bulkFill: appendNumber([]byte{opCall}, dispatcherIndex+2),
	}

	recurring := m.recurringCalls()
	added := [][]byte{dispatcher, copyFunction(chargeFuel), fillFunction(chargeFuel)}
	m.functions = append(m.functions, make([]function, len(added))...) // with no body, they are left as they are
	for index, f := range m.functions {
		if f.body == nil {
			continue
		}
		var body []byte
		copied := 0
		for _, s := range f.sites {
			if s.kind != directCall || recurring[call{index, s.callee}] {
				body = append(append(body, f.body[copied:s.start]...), inserted[s.kind]...)
				if copied = s.start; s.kind == bulkCopy || s.kind == bulkFill {
					copied = s.end
				}
			}
		}
		if err := m.functions[index].scan(append(body, f.body[copied:]...), len(m.functions)); err != nil {
			return nil, err
		}
	}
	if err := m.inline(afterMetering); err != nil {
		return nil, err
	}
	var bodies [][]byte
	for _, f := range m.functions {
		if f.body != nil {
			bodies = append(bodies, appendVector(nil, f.body))
		}
	}
	for _, body := range added {
		bodies = append(bodies, appendVector(nil, body))
	}

	empty := []byte{0}
	m.sections[codeSection] = extend(empty, bodies...)
	m.sections[typeSection] = extend(m.sections[typeSection],
		append(appendVector([]byte{functionType}, bytes.Repeat([]byte{i64}, 1+MaxArguments)), 1, i64),
		[]byte{functionType, 3, i32, i32, i32, 0})
	dispatcherType, bulkType := appendNumber(nil, len(m.types)), appendNumber(nil, len(m.types)+1)
	m.sections[functionSection] = extend(m.sections[functionSection], dispatcherType, bulkType, bulkType)
	const mutable = 1
	variable := []byte{i32, mutable, opI32Const, 0, opEnd}
	m.sections[globalSection] = extend(m.sections[globalSection], variable, variable)
	m.sections[exportSection] = extend(empty,
		export(Call, functionKind, dispatcherIndex), export(Fuel, globalKind, fuel), export(Aborted, globalKind, aborted),
		export(StackPointer, globalKind, 0), export(Memory, memoryKind, 0))

	out := []byte(preamble)
	for _, id := range m.order {
		out = appendVector(append(out, id), m.sections[id])
	}
	return out, nil
}

// abortAt replaces a function's body with one that sets a global and traps.
func (m *module) abortAt(name string, global int) error {
	if name == "" {
		return nil
	}
	index, ok := m.exports[name]
	if !ok {
		return fmt.Errorf("the module does not export %s", name)
	}
	const noLocals = 0
	body := append(appendNumber([]byte{noLocals, opI32Const, 1, opGlobalSet}, global), opUnreachable, opEnd)
	return m.functions[index].scan(body, len(m.functions))
}

func export(name string, kind byte, index int) []byte {
	return appendNumber(append(appendVector(nil, []byte(name)), kind), index)
}

// charge returns the code for: fuel -= amount; if fuel < 0 { refuel() }.
func charge(amount []byte, fuel, refuel int) []byte {
	get, set := appendNumber([]byte{opGlobalGet}, fuel), appendNumber([]byte{opGlobalSet}, fuel)
	return slices.Concat(get, amount, []byte{opI32Sub}, set,
		get, []byte{opI32Const, 0, opI32LtS, opIf, noResult}, appendNumber([]byte{opCall}, refuel), []byte{opDrop, opEnd})
}

type call struct{ caller, callee int }

// recurringCalls returns the back edges of a depth-first search. Every cycle of direct calls has one.
func (m *module) recurringCalls() map[call]bool {
	recurring := map[call]bool{}
	entered, left := make([]bool, len(m.functions)), make([]bool, len(m.functions))
	var visit func(caller int)
	visit = func(caller int) {
		entered[caller] = true
		for _, s := range m.functions[caller].sites {
			switch {
			case s.kind != directCall:
			case !entered[s.callee]:
				visit(s.callee)
			case !left[s.callee]:
				recurring[call{caller, s.callee}] = true
			}
		}
		left[caller] = true
	}
	for index := range m.functions {
		if !entered[index] {
			visit(index)
		}
	}
	return recurring
}

// dispatcher returns the body of Call: a switch with one case for each name.
func (m *module) dispatcher(names []string) ([]byte, error) {
	body := append([]byte{0}, bytes.Repeat([]byte{opBlock, noResult}, len(names)+1)...)
	body = appendNumber(append(body, opLocalGet, 0, opI32WrapI64, opBrTable), len(names))
	for label := range len(names) + 1 {
		body = appendNumber(body, label)
	}
	for _, name := range names {
		index, ok := m.exports[name]
		if !ok {
			return nil, fmt.Errorf("the module does not export %s", name)
		}
		callee := m.types[m.functions[index].typeIndex]
		if len(callee.params) > MaxArguments {
			return nil, fmt.Errorf("%s takes more than %d arguments", name, MaxArguments)
		}
		body = append(body, opEnd)
		for i, param := range callee.params {
			body = append(body, opLocalGet, byte(1+i))
			if param == i32 {
				body = append(body, opI32WrapI64)
			}
		}
		body = appendNumber(append(body, opCall), index)
		if len(callee.results) == 0 {
			body = append(body, opI64Const, 0)
		} else if callee.results[0] == i32 {
			body = append(body, opI64ExtendU)
		}
		body = append(body, opReturn)
	}
	return append(body, opEnd, opUnreachable, opEnd), nil
}
