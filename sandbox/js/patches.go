package js

import (
	"crypto/sha256"
	"fmt"
	"slices"
)

// scriptedClasses are QuickJS's numbers for the classes of functions that have source:
// plain, generator, async and async generator.
var scriptedClasses = [...]uint64{13, 17, 55, 59}

// fingerprinter returns a function that gives a short digest of properties, which does not depend on where things
// lie in the heap. It reads a value once, as a guest can put one long string or function in any number of places.
func (m *machine) fingerprinter(builtins []builtin) func(...property) string {
	known := map[property]string{}
	return func(properties ...property) (digests string) {
		for _, p := range properties {
			p.key = min(p.key, 1) // only whether it exists
			if known[p] == "" {
				known[p] = m.fingerprint(builtins, p)
			}
			digests += known[p]
		}
		if len(properties) > 1 {
			return digest([]byte(digests))[:2*fingerprintSize]
		}
		return digests
	}
}

const fingerprintSize = 12

func (m *machine) fingerprint(builtins []builtin, p property) string {
	sum := sha256.New()
	fmt.Fprintln(sum, p.key != 0, p.flags)
	for _, v := range []value{p.value, p.getter, p.setter} {
		fmt.Fprintf(sum, "%q\n", m.essence(builtins, v))
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:fingerprintSize])
}

// essence is what can be told of a value without running the guest's code.
func (m *machine) essence(builtins []builtin, v value) string {
	switch {
	case v.isString():
		return "string " + m.textOr(v, MaxMemory, "")
	case v.tag() == tagSymbol:
		return "symbol"
	case !v.isObject():
		return m.textOr(v, MaxMemory, "")
	}
	if i := slices.IndexFunc(builtins, func(b builtin) bool { return b.object == v }); i >= 0 {
		return "built-in " + builtins[i].path
	}
	class := m.invoke(jsGetClassID, uint64(v))
	if !slices.Contains(scriptedClasses[:], class) {
		return fmt.Sprint("class ", class)
	}
	toString := builtins[slices.IndexFunc(builtins, func(b builtin) bool { return b.path == "Function.prototype.toString" })]
	source := value(m.invoke(jsCall, m.Context, uint64(toString.object), uint64(v), 0, 0))
	defer m.free(source)
	return "function " + m.textOr(source, MaxMemory, "")
}
