package js

import (
	"cmp"
	"fmt"
)

// Limits bound a guest. Zero stands for the default.
type Limits struct {
	// Steps is how many a call may take, with the calls nested in it. A step is about one bytecode
	// instruction, or one turn of a loop inside a built-in.
	Steps uint64
	// Memory is the size of the heap in bytes, of which the built-ins take about 400 KiB.
	Memory int64
	// Stack is the size of the guest's call stack in bytes.
	Stack int64
	// Message is the size in bytes of one message or result, as JSON.
	Message int64
	// Log is how many bytes a call may log, as JSON.
	Log int64
}

// The defaults of Limits.
const (
	DefaultSteps   = 1_000_000_000
	DefaultMemory  = 64 << 20
	DefaultStack   = 512 << 10
	DefaultMessage = 4 << 20
	DefaultLog     = 1 << 20
)

// The ranges of Limits.
const (
	MinMemory = 1 << 20
	MaxMemory = 2046 << 20 // the engine's addresses are signed 32-bit numbers
	MinStack  = 16 << 10
	MaxStack  = 896 << 10 // QuickJS needs the rest of its 1 MiB to report an overflow
)

// Validate returns an error if a limit is out of range.
func (l Limits) Validate() error {
	l = l.withDefaults()
	return cmp.Or(
		within("memory", l.Memory, MinMemory, MaxMemory), within("stack", l.Stack, MinStack, MaxStack),
		within("message", l.Message, 1, MaxMemory), within("log", l.Log, 1, 1<<62))
}

func within(name string, limit, least, most int64) error {
	if limit < least || limit > most {
		return fmt.Errorf("the %s limit is %d bytes, and must be from %d to %d", name, limit, least, most)
	}
	return nil
}

func (l Limits) withDefaults() Limits {
	return Limits{
		Steps:   cmp.Or(l.Steps, DefaultSteps),
		Memory:  cmp.Or(l.Memory, DefaultMemory),
		Stack:   cmp.Or(l.Stack, DefaultStack),
		Message: cmp.Or(l.Message, DefaultMessage),
		Log:     cmp.Or(l.Log, DefaultLog),
	}
}
