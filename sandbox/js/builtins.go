package js

import (
	"cmp"
	"errors"
	"strings"
)

// builtin is an object of the fresh heap, as it is there.
type builtin struct {
	path       string // empty for the global object
	object     value
	prototype  value
	extensible bool
	properties []property
}

// property compares equal only to one with the same attributes and the very same values.
type property struct {
	key                   atom
	flags                 uint32
	value, getter, setter value
}

// The methods in this file go through the C API, which a guest cannot patch, and only to objects that are not
// proxies. They keep every reference that they get.

func (m *machine) keys(object value) []atom {
	const stringsAndSymbols, entrySize, atomOffset = 3, 8, 4
	out := m.borrow(8)
	if int32(m.invoke(jsGetOwnPropertyNames, m.Context, out.pointer(), out.pointer()+4, uint64(object), stringsAndSymbols)) < 0 {
		m.fault(errors.New("the properties of a built-in cannot be listed"))
	}
	entries, count := m.uint32At(out.address), m.uint32At(out.address+4)
	m.giveBack(out)
	var keys []atom
	for i := range count {
		keys = append(keys, atom(m.uint32At(entries+i*entrySize+atomOffset)))
	}
	const noAtoms = 0
	m.invoke(jsFreePropertyEnum, m.Context, uint64(entries), noAtoms)
	return keys
}

// ownProperty returns the zero property if there is none.
func (m *machine) ownProperty(object value, key atom) (p property) {
	descriptor := m.borrow(32)
	if at := descriptor.address; int32(m.invoke(jsGetOwnProperty, m.Context, descriptor.pointer(), uint64(object), uint64(key))) > 0 {
		p = property{key, m.uint32At(at), value(m.uint64At(at + 8)), value(m.uint64At(at + 16)), value(m.uint64At(at + 24))}
	}
	m.giveBack(descriptor)
	return p
}

func (m *machine) prototypeOf(object value) value {
	return value(m.invoke(jsGetPrototype, m.Context, uint64(object)))
}

func (m *machine) isExtensible(object value) bool {
	return m.invoke(jsIsExtensible, m.Context, uint64(object)) != 0
}

// keyName gives a symbol's description in brackets, and ends a name that it must cut or mend with a digest.
func (m *machine) keyName(key atom) string {
	const longest = 256
	v := value(m.invoke(jsAtomToString, m.Context, uint64(key)))
	exact := m.textOr(v, MaxMemory, "")
	name := strings.ToValidUTF8(exact[:min(len(exact), longest)], "\uFFFD")
	if name != exact {
		name += "…" + digest([]byte(exact))[:16]
	}
	if value(m.invoke(jsAtomToValue, m.Context, uint64(key))).tag() == tagSymbol {
		return "[" + name + "]"
	}
	return name
}

func join(path, name string) string {
	switch {
	case path == "" && strings.HasPrefix(name, "[["):
		return "globalThis." + name
	case path == "", strings.HasPrefix(name, "[") && !strings.HasPrefix(name, "[["):
		return path + name
	}
	return path + "." + name
}

// walkBuiltins lists every object of a fresh heap under its shortest path. Those that no global leads to,
// like the prototypes of iterators, are named as the standard names them, between percent signs.
func (m *machine) walkBuiltins() []builtin {
	var found []builtin
	seen := map[value]bool{}
	add := func(object value, path func() string) {
		if object.isObject() && !seen[object] {
			seen[object] = true
			found = append(found, builtin{path: path(), object: object})
		}
	}
	described := 0
	describeAdded := func() {
		for ; described < len(found); described++ {
			b := found[described]
			b.prototype, b.extensible = m.prototypeOf(b.object), m.isExtensible(b.object)
			for _, key := range m.keys(b.object) {
				p := m.ownProperty(b.object, key)
				b.properties = append(b.properties, p)
				add(p.value, func() string { return join(b.path, m.keyName(key)) })
				add(p.getter, func() string { return join(b.path, m.keyName(key)) + ".[[Get]]" })
				add(p.setter, func() string { return join(b.path, m.keyName(key)) + ".[[Set]]" })
			}
			found[described] = b
		}
	}
	add(m.Global, func() string { return "" })
	describeAdded()
	const maxClasses = 256
	for class := range uint64(maxClasses) {
		if m.invoke(jsIsRegisteredClass, m.Runtime, class) == 0 {
			continue
		}
		add(value(m.invoke(jsGetClassProto, m.Context, class)), func() string {
			name := cmp.Or(m.keyName(atom(m.invoke(jsGetClassName, m.Runtime, class))), "AsyncFromSyncIterator") // the one without
			return "%" + strings.ReplaceAll(name, " ", "") + ".prototype%"
		})
	}
	noFormat := cString(m, "")
	add(m.prototypeOf(value(m.invoke(jsNewInternalError, m.Context, noFormat.pointer(), 0))), func() string { return "%InternalError.prototype%" })
	m.giveBack(noFormat)
	for i := 0; i < len(found); i++ { //nolint:intrange // found grows
		describeAdded()
		b := found[i]
		add(b.prototype, func() string {
			if m.isFunction(b.prototype) {
				return "%" + m.textOr(m.get(b.prototype, "name"), pageSize, "") + "%"
			}
			return join(b.path, "[[Prototype]]")
		})
	}
	return found
}

func (e *engine) listBuiltins() (builtins []builtin, err error) {
	m, err := e.restore(nil, isolated{}, DefaultMemory)
	if err != nil {
		return nil, err
	}
	defer m.close()
	m.resetMeter(DefaultSteps)
	err = m.run(func() { builtins = m.walkBuiltins() })
	return builtins, err
}
