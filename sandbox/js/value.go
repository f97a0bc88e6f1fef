package js

// value is a JSValue of a 32-bit QuickJS: a tag in the upper half, and an integer or an address in the lower.
// Any other upper half belongs to a float. A function that returns a value hands over a reference to it.
type value uint64

const (
	tagBigInt = -9 // the lowest of those that count references
	tagSymbol = -8
	tagString = -7
	tagRope   = -6
	tagObject = -1
	tagInt    = 0
	tagBool   = 1

	null      value = 2 << 32
	undefined value = 3 << 32
	exception value = 6 << 32 // the thrown value waits in the engine
)

func (v value) tag() int32       { return int32(v >> 32) }
func (v value) isObject() bool   { return v.tag() == tagObject }
func (v value) isString() bool   { return v.tag() == tagString || v.tag() == tagRope }
func (v value) hasAddress() bool { return v.tag() >= tagBigInt && v.tag() < 0 }

// atom is the engine's number for a property key.
type atom uint32

// The states of a promise.
const (
	notAPromise = -1
	pending     = 0
	rejected    = 2
)

func (m *machine) free(v value) {
	if v.hasAddress() {
		m.invoke(jsFreeValue, m.Context, uint64(v))
	}
}

func (m *machine) takeException() value { return value(m.invoke(jsGetException, m.Context)) }

func (m *machine) isError(v value) bool { return v.isObject() && m.invoke(jsIsError, uint64(v)) != 0 }

func (m *machine) isFunction(v value) bool { return m.invoke(jsIsFunction, m.Context, uint64(v)) != 0 }

func (m *machine) promiseState(v value) int32 {
	if !v.isObject() {
		return notAPromise
	}
	return int32(m.invoke(jsPromiseState, m.Context, uint64(v)))
}

func (m *machine) promiseResult(promise value) value {
	return value(m.invoke(jsPromiseResult, m.Context, uint64(promise)))
}

// compile returns a script as a function for execute.
func (m *machine) compile(name, source string) value {
	text := cString(m, source)
	script := m.compileAt(name, text.pointer(), len(source))
	m.giveBack(text)
	return script
}

func (m *machine) compileAt(name string, source uint64, length int) value {
	const compileOnly = 1 << 5
	text := cString(m, name)
	script := value(m.invoke(jsEval, m.Context, source, uint64(length), text.pointer(), compileOnly))
	m.giveBack(text)
	return script
}

// execute runs and frees what compile returned.
func (m *machine) execute(script value) value {
	if script == exception {
		return exception
	}
	return value(m.invoke(jsEvalFunction, m.Context, uint64(script)))
}

// callWith calls a function, and frees the argument.
func (m *machine) callWith(callee, argument value) value {
	args := m.borrow(8)
	m.putUint64(args.address, uint64(argument))
	result := value(m.invoke(jsCall, m.Context, uint64(callee), uint64(undefined), 1, args.pointer()))
	m.giveBack(args)
	m.free(argument)
	return result
}

func (m *machine) get(object value, name string) value {
	key := cString(m, name)
	v := value(m.invoke(jsGetPropertyStr, m.Context, uint64(object), key.pointer()))
	m.giveBack(key)
	return v
}

// define takes over v. Like those of the built-ins, the property is not enumerable.
func (m *machine) define(object value, name string, v value) {
	const configurableAndWritable = 3
	key := cString(m, name)
	m.invoke(jsDefinePropertyValueStr, m.Context, uint64(object), key.pointer(), uint64(v), configurableAndWritable)
	m.giveBack(key)
}

func (m *machine) newString(text string) value {
	b := cString(m, text)
	v := value(m.invoke(jsNewStringLen, m.Context, b.pointer(), uint64(len(text))))
	m.giveBack(b)
	return v
}

// throw raises an Error that has a message and an empty stack.
func (m *machine) throw(message string) value {
	thrown := value(m.invoke(jsNewError, m.Context))
	if thrown == exception {
		return exception
	}
	m.define(thrown, "message", m.newString(message))
	m.define(thrown, "stack", m.newString(""))
	return value(m.invoke(jsThrow, m.Context, uint64(thrown)))
}

// toCString returns String(v) for jsFreeCString to free. If that throws, the address is 0.
func (m *machine) toCString(v value) (address, length uint32) {
	out := m.borrow(4)
	address = uint32(m.invoke(jsToCStringLen2, m.Context, out.pointer(), uint64(v), 0))
	length = m.uint32At(out.address)
	m.giveBack(out)
	return address, length
}

// text returns up to limit bytes of String(v), and its whole size. If that throws, ok is false.
func (m *machine) text(v value, limit int64) (text []byte, size int64, ok bool) {
	address, length := m.toCString(v)
	if address == 0 {
		return nil, 0, false
	}
	copied := uint32(min(int64(length), limit))
	view := m.bytes(address, copied)
	text = append(make([]byte, 0, len(view)), view...)
	m.charge(uint64(copied / 8))
	m.invoke(jsFreeCString, m.Context, uint64(address))
	return text, int64(length), true
}

// textOr returns up to limit bytes of String(v), or the fallback if that throws.
func (m *machine) textOr(v value, limit int64, fallback string) string {
	if v != exception {
		if text, _, ok := m.text(v, limit); ok {
			return string(text)
		}
	}
	m.free(m.takeException())
	return fallback
}
