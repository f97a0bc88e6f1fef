package js

import (
	"context"
	"slices"
)

// Inventory is how a guest's world differs from a fresh one.
type Inventory struct {
	// Globals are the names that the guest added, by assignment, var, function, let, const or class, sorted.
	Globals []string
	// Altered are the paths of the built-ins' properties that were added, removed, replaced or reconfigured,
	// such as "Array.prototype.push", sorted. A path ends in "[[Prototype]]" for a swapped prototype,
	// and in "[[Extensible]]" for an object that was closed to additions.
	Altered []string
}

// Inspect compares the heap with a fresh one. It works on a copy, and runs none of the guest's code.
func (s *Sandbox) Inspect(ctx context.Context) (Inventory, error) {
	snapshot, err := s.Snapshot()
	if err != nil {
		return Inventory{}, err
	}
	builtins, err := s.engine.builtins()
	if err != nil {
		return Inventory{}, err
	}
	// Listing names takes memory, which a guest must not be able to deny by filling its heap.
	m, err := s.engine.restore(snapshot, inspector{ctx: ctx}, min(MaxMemory, 3*snapshot.HeapSize()+MinMemory))
	if err != nil {
		return Inventory{}, err
	}
	defer m.close()
	m.resetMeter(DefaultSteps + 8*uint64(snapshot.heapSize))
	var inventory Inventory
	if err := m.run(func() { m.refuel(); inventory = m.compare(builtins) }); err != nil {
		return Inventory{}, err
	}
	return inventory, nil
}

type inspector struct {
	isolated
	ctx context.Context
}

func (i inspector) interrupted() error {
	if i.ctx.Err() != nil {
		return cancellation(i.ctx)
	}
	return nil
}

func (m *machine) compare(builtins []builtin) Inventory {
	var globals, altered []string
	for _, b := range builtins {
		alter := func(name string) { altered = append(altered, join(b.path, name)) }
		if m.prototypeOf(b.object) != b.prototype {
			alter("[[Prototype]]")
		}
		if m.isExtensible(b.object) != b.extensible {
			alter("[[Extensible]]")
		}
		for _, fresh := range b.properties {
			if m.ownProperty(b.object, fresh.key) != fresh || b.path == "Error" && m.settingChanged(b.object, fresh) {
				alter(m.keyName(fresh.key))
			}
		}
		for _, key := range m.keys(b.object) {
			switch {
			case b.has(key):
			case b.object == m.Global:
				globals = append(globals, m.keyName(key))
			default:
				alter(m.keyName(key))
			}
		}
	}
	for _, key := range m.keys(value(m.invoke(jsGetGlobalLexicalObject, m.Context))) {
		globals = append(globals, m.keyName(key))
		if builtins[0].has(key) { // it hides the built-in from every script
			altered = append(altered, m.keyName(key))
		}
	}
	slices.Sort(globals)
	slices.Sort(altered)
	return Inventory{Globals: slices.Compact(globals), Altered: slices.Compact(altered)}
}

func (b *builtin) has(key atom) bool {
	return slices.ContainsFunc(b.properties, func(p property) bool { return p.key == key })
}

// settingChanged covers Error.prepareStackTrace and Error.stackTraceLimit, which QuickJS keeps behind
// accessors of its own. The caller has seen that the accessor is still that one.
func (m *machine) settingChanged(errorConstructor value, accessor property) bool {
	if !accessor.getter.isObject() {
		return false
	}
	const freshStackTraceLimit value = 10
	fresh := undefined
	if m.keyName(accessor.key) == "stackTraceLimit" {
		fresh = freshStackTraceLimit
	}
	return value(m.invoke(jsGetProperty, m.Context, uint64(errorConstructor), uint64(accessor.key))) != fresh
}
