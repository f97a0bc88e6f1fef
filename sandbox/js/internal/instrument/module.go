package instrument

import (
	"bytes"
	"errors"
)

const preamble = "\x00asm\x01\x00\x00\x00"

type module struct {
	order     []byte // of the sections
	sections  map[byte][]byte
	types     []signature
	functions []function // the imported ones first
	imports   map[string]int
	exports   map[string]int // the functions among them
	globals   int
}

type signature struct{ params, results []byte }

type function struct {
	typeIndex int
	body      []byte // nil for an import
	sites     []site
}

// site is an instruction through which time can pass without bound.
type site struct {
	kind       siteKind
	start, end int // in the body. For a loop, both are just inside it.
	callee     int // of a direct call
}

type siteKind int

const (
	loopStart siteKind = iota
	directCall
	indirectCall
	bulkCopy
	bulkFill
)

func parse(wasm []byte) (*module, error) {
	content, ok := bytes.CutPrefix(wasm, []byte(preamble))
	if !ok {
		return nil, errors.New("it is not WebAssembly")
	}
	m := &module{sections: map[byte][]byte{}, imports: map[string]int{}, exports: map[string]int{}}
	file := reader{rest: content}
	for len(file.rest) > 0 {
		id, section := file.byte(), file.vector()
		if id == customSection {
			continue
		}
		m.order, m.sections[id] = append(m.order, id), section
		if err := m.parseSection(id, &reader{rest: section}); err != nil {
			return nil, err
		}
	}
	return m, file.err
}

func (m *module) parseSection(id byte, r *reader) error {
	count := r.number()
	if id == globalSection {
		m.globals = count
	}
	for i := 0; i < count && r.err == nil; i++ {
		switch id {
		case typeSection:
			r.byte()
			m.types = append(m.types, signature{params: r.vector(), results: r.vector()})
		case importSection:
			r.vector()
			m.imports[string(r.vector())] = i
			if r.byte() != functionKind {
				r.fail("it imports more than functions")
			}
			m.addFunction(r)
		case functionSection:
			m.addFunction(r)
		case exportSection:
			if name, kind, index := r.vector(), r.byte(), r.number(); kind == functionKind && index < len(m.functions) {
				m.exports[string(name)] = index
			}
		case codeSection:
			if count > len(m.functions) {
				return errors.New("it has more bodies than functions")
			}
			if err := m.functions[len(m.functions)-count+i].scan(r.vector(), len(m.functions)); err != nil {
				return err
			}
		}
	}
	return r.err
}

func (m *module) addFunction(r *reader) {
	index := r.number()
	if index >= len(m.types) {
		r.fail("a function has no type")
	}
	m.functions = append(m.functions, function{typeIndex: index})
}

// scan sets the body and finds its sites.
func (f *function) scan(body []byte, functions int) error {
	f.body, f.sites = body, nil
	_, code := splitBody(body)
	r := reader{rest: code}
	for len(r.rest) > 0 {
		s := site{start: len(body) - len(r.rest)}
		op, index := r.instruction()
		s.end = len(body) - len(r.rest)
		switch {
		case op == opLoop:
			s.kind, s.start = loopStart, s.end
		case op == opCall && index >= functions:
			return errors.New("it calls a function that it lacks")
		case op == opCall:
			s.kind, s.callee = directCall, index
		case op == opCallIndirect:
			s.kind = indirectCall
		case op == opPrefixed && index == memoryCopy:
			s.kind = bulkCopy
		case op == opPrefixed && index == memoryFill:
			s.kind = bulkFill
		default:
			continue
		}
		f.sites = append(f.sites, s)
	}
	return r.err
}

// splitBody returns the type of each local, and the instructions.
func splitBody(body []byte) (locals, code []byte) {
	r := reader{rest: body}
	for range r.number() {
		count := r.number()
		locals = append(locals, bytes.Repeat([]byte{r.byte()}, count)...)
	}
	return locals, r.rest
}

// instruction reads one, and returns the function, variable or prefixed operation that it names.
// One that it does not know is an error, as it might escape the meter.
func (r *reader) instruction() (op byte, index int) {
	switch op = r.byte(); {
	case op == opCall, op >= opLocalGet && op <= opGlobalSet:
		index = r.number()
	case op >= opBlock && op <= opIf, op == opBr, op == opBrIf, op >= opMemorySize && op <= opI64Const:
		r.skipNumber()
	case op == opBrTable:
		for range r.number() + 1 {
			r.skipNumber()
		}
	case op == opCallIndirect, op >= opFirstLoad && op <= opLastStore:
		r.skipNumber()
		r.skipNumber()
	case op == opF32Const:
		r.take(4)
	case op == opF64Const:
		r.take(8)
	case op == opPrefixed:
		switch index = r.number(); {
		case index == memoryCopy:
			r.take(2)
		case index == memoryFill:
			r.take(1)
		case index > lastSaturatingTruncation:
			r.fail("instruction %#x %d cannot be metered", op, index)
		}
	case op < opBlock, op == opElse, op == opEnd, op == opReturn, op == opDrop, op == opSelect,
		op >= opFirstNumeric && op <= opLastNumeric:
	default:
		r.fail("instruction %#x cannot be metered", op)
	}
	return op, index
}
