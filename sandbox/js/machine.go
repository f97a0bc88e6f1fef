package js

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"

	"github.com/sandform/sandform/sandbox/js/internal/instrument"
)

const (
	// heapStart ends the C stack, which grows down from it. Nothing below it outlives a call.
	heapStart    = 1 << 20
	wasmPageSize = 64 << 10
)

// machine is one instance of the engine. Its memory is the guest's, so nothing read from it is trusted.
// Its methods stop at a limit or a fault by a panic, which run turns into an error.
type machine struct {
	roots
	meter
	host         host
	module       api.Module
	memory       linearMemory
	memoryLimit  int64
	stackPointer api.MutableGlobal
	self         context.Context // leads the imports back here
	entries      []*entry
	nesting      int
	halted       error
}

// newMachine returns a machine that holds only the engine's static data, and whose heap can grow to memoryLimit.
func (e *engine) newMachine(h host, memoryLimit int64) (*machine, error) {
	m := &machine{roots: e.image.roots, host: h, memoryLimit: memoryLimit}
	m.self = context.WithValue(context.Background(), machineKey{}, m)
	if err := m.memory.reserve(heapStart + int(memoryLimit)); err != nil {
		return nil, fmt.Errorf("reserving %d bytes for a JavaScript heap: %w", memoryLimit, err)
	}
	allocator := experimental.MemoryAllocatorFunc(func(_, _ uint64) experimental.LinearMemory { return m })
	module, err := e.runtime.InstantiateModule(experimental.WithMemoryAllocator(m.self, allocator), e.module,
		wazero.NewModuleConfig().WithName("").WithStartFunctions().WithRandSource(strings.NewReader("")))
	if err != nil {
		m.memory.release()
		return nil, err
	}
	m.module = module
	m.fuel = module.ExportedGlobal(instrument.Fuel).(api.MutableGlobal)
	m.stackPointer = module.ExportedGlobal(instrument.StackPointer).(api.MutableGlobal)
	return m, nil
}

// Reallocate halts a guest that outgrows its limit. Refusing instead would raise an error that it could catch.
func (m *machine) Reallocate(size uint64) []byte {
	if size > heapStart+uint64(m.memoryLimit) {
		m.halt(exceeded(ErrMemoryLimit, "the heap needs", int64(size)-heapStart, m.memoryLimit))
	}
	m.memory.resize(int(size))
	return m.memory.bytes
}

// Free is called by wazero as the module closes.
func (m *machine) Free() { m.memory.release() }

func (m *machine) close() error { return m.module.Close(context.Background()) }

// growHeap makes the heap size bytes long, and returns it.
func (m *machine) growHeap(size int) []byte {
	m.module.Memory().Grow(uint32((heapStart + size - len(m.memory.bytes)) / wasmPageSize))
	return m.heap()
}

func (m *machine) heap() []byte { return m.memory.bytes[heapStart:] }

// run calls f, and returns the reason if the machine halts.
func (m *machine) run(f func()) (err error) {
	defer func() {
		if m.halted != nil {
			_, err = recover(), m.halted
		}
	}()
	f()
	return nil
}

// halt unwinds the guest without running any more of it. The heap is then in no state to be used.
func (m *machine) halt(reason error) {
	if m.halted == nil {
		m.halted = reason
	}
	panic(m.halted)
}

func (m *machine) fault(cause error) { m.halt(fmt.Errorf("%w: %w", ErrFault, cause)) }

// bytes returns a view of memory, which is good until the engine next runs.
func (m *machine) bytes(address, length uint32) []byte {
	end := uint64(address) + uint64(length)
	if end > uint64(len(m.memory.bytes)) {
		m.fault(errors.New("an address lies outside the heap"))
	}
	return m.memory.bytes[address:end]
}

func (m *machine) uint32At(address uint32) uint32 {
	return binary.LittleEndian.Uint32(m.bytes(address, 4))
}
func (m *machine) uint64At(address uint32) uint64 {
	return binary.LittleEndian.Uint64(m.bytes(address, 8))
}

func (m *machine) putUint64(address uint32, v uint64) {
	binary.LittleEndian.PutUint64(m.bytes(address, 8), v)
}

func (m *machine) malloc(size int) uint32 {
	if int64(size) > m.memoryLimit {
		m.halt(exceeded(ErrMemoryLimit, "the input takes", int64(size), m.memoryLimit))
	}
	address := uint32(m.invoke(cMalloc, uint64(size)))
	if address == 0 {
		m.halt(ErrMemoryLimit)
	}
	return address
}

// buffer is memory that the host has borrowed. Buffers are given back in reverse order.
type buffer struct {
	address uint32
	onStack uint32 // its size there, or 0 if it came from malloc
}

func (b buffer) pointer() uint64 { return uint64(b.address) }

// borrow takes small buffers from the C stack, which needs no call into the engine.
func (m *machine) borrow(size int) buffer {
	const largestOnStack, alignment = 256, 16
	if size > largestOnStack {
		return buffer{address: m.malloc(size)}
	}
	aligned := uint32(size+alignment-1) &^ (alignment - 1)
	address := uint32(m.stackPointer.Get()) - aligned
	m.stackPointer.Set(uint64(address))
	return buffer{address: address, onStack: aligned}
}

func (m *machine) giveBack(b buffer) {
	if b.onStack == 0 {
		m.invoke(cFree, b.pointer())
	} else {
		m.stackPointer.Set(uint64(b.address + b.onStack))
	}
}

// cString borrows a buffer that holds text and a zero byte.
func cString[Text ~string | ~[]byte](m *machine, text Text) buffer {
	b := m.borrow(len(text) + 1)
	target := m.bytes(b.address, uint32(len(text)+1))
	target[copy(target, text)] = 0
	return b
}
