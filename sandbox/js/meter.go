package js

import (
	"fmt"

	"github.com/tetratelabs/wazero/api"
)

const (
	// fuelSlice is how many steps a guest takes between visits to the host, in about half a millisecond.
	// Only there is a cancellation seen, and only there can Go's scheduler and collector stop the goroutine.
	fuelSlice = 1 << 16
	// hostCallSteps is the price of leaving the guest, so that the step limit bounds the host's share of the work too.
	hostCallSteps = 64
)

// meter counts steps by handing the instrumented engine its fuel a slice at a time.
type meter struct {
	fuel      api.MutableGlobal
	stepLimit uint64
	granted   uint64 // the steps taken once the fuel is 0
}

func (m *meter) resetMeter(limit uint64) {
	m.stepLimit = limit
	m.grantAfter(0)
}

func (m *meter) steps() uint64 { return m.granted - uint64(int32(m.fuel.Get())) }

func (m *meter) grantAfter(steps uint64) {
	slice := min(fuelSlice, m.stepLimit-steps)
	m.granted = steps + slice
	m.fuel.Set(slice)
}

// charge counts work that the host does for the guest.
func (m *machine) charge(steps uint64) {
	left := int32(m.fuel.Get()) - int32(steps)
	m.fuel.Set(uint64(uint32(left)))
	if left < 0 {
		m.refuel()
	}
}

func (m *machine) refuel() {
	steps := m.steps()
	if steps > m.stepLimit {
		m.halt(fmt.Errorf("%w: a call may take %d steps", ErrStepLimit, m.stepLimit))
	}
	if err := m.host.interrupted(); err != nil {
		m.halt(err)
	}
	m.grantAfter(steps)
}
