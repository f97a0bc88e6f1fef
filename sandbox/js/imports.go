package js

import (
	"context"
	"errors"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
)

// refuelImport is meant for QuickJS's own interrupts, which a guest can catch and which stay off.
const refuelImport = "host_interrupt"

// host is what a running machine needs from its sandbox.
type host interface {
	// interrupted returns the reason to stop, if there is one.
	interrupted() error
	now() time.Time
	// serve runs a function that was made by newHostFunction. It borrows the arguments.
	serve(name string, args []value) value
	// trackRejection owns the promise.
	trackRejection(promise value, handled bool)
}

type machineKey struct{}

// provideImports gives the engine all that it can reach outside its memory.
func provideImports(ctx context.Context, runtime wazero.Runtime, module wazero.CompiledModule) error {
	builders := map[string]wazero.HostModuleBuilder{}
	for _, imported := range module.ImportedFunctions() {
		from, name, _ := imported.Import()
		if builders[from] == nil {
			builders[from] = runtime.NewHostModuleBuilder(from)
		}
		implementation := implement(name)
		builders[from].NewFunctionBuilder().WithGoFunction(api.GoFunc(func(ctx context.Context, stack []uint64) {
			implementation(ctx.Value(machineKey{}).(*machine), stack)
		}), imported.ParamTypes(), imported.ResultTypes()).Export(name)
	}
	for _, builder := range builders {
		if _, err := builder.Instantiate(ctx); err != nil {
			return err
		}
	}
	return nil
}

func implement(name string) func(m *machine, stack []uint64) {
	const notSupported = 52 // WASI's ENOSYS
	switch name {
	case refuelImport:
		return func(m *machine, stack []uint64) { m.refuel(); stack[0] = 0 }
	case "host_call":
		return importedCall
	case "host_promise_rejection":
		return importedRejection
	case "clock_time_get":
		return importedClock
	case "host_get_timezone_offset", "host_module_normalize", "host_module_load": // UTC, and no modules
		return func(m *machine, stack []uint64) { m.charge(hostCallSteps); stack[0] = 0 }
	default:
		return func(m *machine, stack []uint64) { m.charge(hostCallSteps); stack[0] = notSupported }
	}
}

// maxArguments is the most that QuickJS passes in one call.
const maxArguments = 1 << 16

// importedCall gets each value in a box from malloc, and returns one, or 0 for an exception.
func importedCall(m *machine, stack []uint64) {
	name, nameLength, count, boxes := uint32(stack[0]), uint32(stack[1]), uint32(stack[3]), uint32(stack[4])
	if count > maxArguments || nameLength > 64 {
		m.fault(errors.New("a call to the host is malformed"))
	}
	m.charge(hostCallSteps + uint64(count))
	args := make([]value, count)
	for i := range count {
		args[i] = value(m.uint64At(m.uint32At(boxes + 4*i)))
	}
	result := m.host.serve(string(m.bytes(name, nameLength)), args)
	stack[0] = 0
	if result != exception {
		box := m.malloc(8)
		m.putUint64(box, uint64(result))
		stack[0] = uint64(box)
	}
}

func importedRejection(m *machine, stack []uint64) {
	promiseBox, reasonBox, handled := uint32(stack[0]), uint32(stack[1]), uint32(stack[2]) != 0
	m.charge(hostCallSteps)
	promise := value(m.uint64At(promiseBox))
	m.invoke(cFree, uint64(promiseBox))
	m.invoke(qjsFreeValue, uint64(reasonBox))
	m.host.trackRejection(promise, handled)
}

func importedClock(m *machine, stack []uint64) {
	m.charge(hostCallSteps)
	m.putUint64(uint32(stack[2]), uint64(max(0, m.host.now().UnixNano())))
	stack[0] = 0
}
