package js

import (
	"bytes"
	"encoding/binary"
	"errors"
	"time"
)

// image is a fresh heap. Creating a sandbox is copying it.
type image struct {
	roots
	heap []byte // without the zero pages at its end
}

// roots are what the host holds on to in every heap that descends from an image.
type roots struct {
	Runtime, Context uint64
	Global           value
	ReceiveMessage   atom
	HeapSize         uint32 // of the image
}

// The host's functions, by their names in the heap.
const (
	sendMessageName = "sendMessage"
	evaluateName    = "evaluate"
	logName         = "log"
)

const (
	// standardIntrinsics selects, for qjs_init2, all but performance, DOMException, atob and btoa.
	standardIntrinsics = 1<<10 - 1
	// firstCollection is the heap size at which QuickJS first looks for cycles.
	firstCollection = 512 << 10
	// randomStateOffset is where a JSContext keeps the state of Math.random, for which there is no setter.
	randomStateOffset = 280
)

const prelude = `
Object.defineProperty(globalThis, "console", { value: { log }, writable: true, configurable: true });
delete globalThis.log;
delete globalThis.queueMicrotask;
delete globalThis.InternalError;
`

// buildImage gives the same bytes on every machine. Stored snapshots depend on each call that it makes.
func (e *engine) buildImage() ([]byte, error) {
	m, err := e.newMachine(isolated{}, DefaultMemory)
	if err != nil {
		return nil, err
	}
	defer m.close()
	if err := m.run(m.initialize); err != nil {
		return nil, err
	}
	m.HeapSize = uint32(len(m.heap()))
	used := (len(bytes.TrimRight(m.heap(), "\x00")) + pageSize - 1) / pageSize * pageSize
	encoded, err := binary.Append(nil, binary.LittleEndian, m.roots)
	return append(encoded, m.heap()[:used]...), err
}

func (e *engine) loadImage(cache string) error {
	encoded, err := cached(cache, "image", e.release.image, e.buildImage)
	if err != nil {
		return err
	}
	size, err := binary.Decode(encoded, binary.LittleEndian, &e.image.roots)
	e.image.heap = encoded[size:]
	return err
}

func (m *machine) initialize() {
	m.resetMeter(DefaultSteps)
	m.invoke(cInitialize)
	if m.invoke(qjsInit, standardIntrinsics) != 0 {
		m.fault(errors.New("QuickJS did not start"))
	}
	m.Runtime, m.Context = m.invoke(qjsRuntime), m.invoke(qjsContext)
	m.Global = value(m.invoke(jsGetGlobalObject, m.Context))
	m.invoke(qjsTrackRejections, 1)

	name := cString(m, "receiveMessage")
	m.ReceiveMessage = atom(m.invoke(jsNewAtom, m.Context, name.pointer()))
	m.giveBack(name)
	for _, name := range []string{sendMessageName, evaluateName, logName} {
		m.define(m.Global, name, m.newHostFunction(name))
	}
	if m.execute(m.compile("<prelude>", prelude)) == exception {
		m.fault(errors.New(m.textOr(m.takeException(), DefaultMessage, "the prelude failed")))
	}
	// The walk makes the built-ins that QuickJS would make on first use, and never lets go of any,
	// so that an address identifies each for good.
	m.walkBuiltins()
	m.invoke(jsRunGC, m.Runtime)
	m.invoke(jsSetGCThreshold, m.Runtime, firstCollection)
}

func (m *machine) newHostFunction(name string) value {
	text := cString(m, name)
	box := m.invoke(qjsNewHostFunction, text.pointer(), uint64(len(name)), 1)
	m.giveBack(text)
	created := value(m.uint64At(uint32(box)))
	m.invoke(cFree, box)
	return created
}

// isolated is the host of a machine in which no guest code runs.
type isolated struct{}

func (isolated) interrupted() error          { return nil }
func (isolated) now() time.Time              { return time.Unix(0, 0) }
func (isolated) serve(string, []value) value { return undefined }
func (isolated) trackRejection(value, bool)  {}
