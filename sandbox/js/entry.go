package js

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/tetratelabs/wazero/api"

	"github.com/sandform/sandform/sandbox/js/internal/instrument"
)

const (
	// maxNesting bounds how often guest and host can call each other, as each level takes a native stack.
	maxNesting = 128
	// maxNativeStacks bounds those stacks together. They are in Go's heap, are up to 50 times the size
	// of the guest's own, and never shrink, so a guest could otherwise leave a full one at every level.
	maxNativeStacks = 128 << 20
	// keptNativeStacks is how much of them a sandbox may hold between calls.
	keptNativeStacks = 256 << 10
)

// entry is a way into the engine. Each level of nesting has one, as an api.Function is not re-entrant.
type entry struct {
	function api.Function
	values   [1 + instrument.MaxArguments]uint64
	// nativeStack is a slice of which wazero does not tell the size. Its interpreter has none.
	nativeStack reflect.Value
}

func (m *machine) newEntry() *entry {
	function := m.module.ExportedFunction(instrument.Call)
	e := &entry{function: function}
	if stack := reflect.ValueOf(function).Elem().FieldByName("stack"); stack.Kind() == reflect.Slice {
		e.nativeStack = stack
	}
	return e
}

func (m *machine) nativeStacks() (size int) {
	for _, e := range m.entries {
		if e.nativeStack.IsValid() {
			size += e.nativeStack.Len()
		}
	}
	return size
}

func (m *machine) boundNativeStacks() {
	if len(m.entries) > 1 && m.nativeStacks() > maxNativeStacks {
		m.halt(fmt.Errorf("%w: nested calls have recursed too deeply", ErrStackLimit))
	}
}

// rest frees what a deep call has left behind.
func (m *machine) rest() {
	if m.nativeStacks() > keptNativeStacks {
		m.entries = nil
	}
}

func (m *machine) invoke(f function, args ...uint64) uint64 {
	if m.nesting == len(m.entries) {
		if m.nesting > maxNesting {
			m.halt(fmt.Errorf("%w: guest and host are nested more than %d deep", ErrStackLimit, maxNesting))
		}
		m.entries = append(m.entries, m.newEntry())
	}
	m.boundNativeStacks()
	e := m.entries[m.nesting]
	e.values[0] = uint64(f)
	copy(e.values[1:], args)
	m.nesting++
	err := e.function.CallWithStack(m.self, e.values[:])
	m.nesting--
	if err != nil {
		if m.module.ExportedGlobal(instrument.Aborted).Get() != 0 {
			m.halt(fmt.Errorf("%w: the guest asked for more than any heap can hold", ErrMemoryLimit))
		}
		trap, _, _ := strings.Cut(err.Error(), "\n") // the rest is a trace of numbered functions
		// Some of QuickJS's recursions never check the stack, and run off the start of the memory.
		if strings.HasSuffix(trap, "stack overflow") || int32(m.stackPointer.Get()) < pageSize {
			m.halt(fmt.Errorf("%w inside the engine", ErrStackLimit))
		}
		m.fault(errors.New(trap))
	}
	return e.values[0]
}
