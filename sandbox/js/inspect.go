package js

import (
	"context"
	"fmt"
	"maps"
	"slices"
)

// Inventory is how a guest's world differs from a fresh one.
// Of names that would read alike, the later ones end in " (2)", " (3)" and so on.
type Inventory struct {
	// Globals are the names that the guest added, by assignment, var, function, let, const or class, sorted.
	Globals []string
	// Altered are the paths of the built-ins' properties that were added, removed, replaced or reconfigured,
	// such as "Array.prototype.push", sorted. A path ends in "[[Prototype]]" for a swapped prototype,
	// and in "[[Extensible]]" for an object that was closed to additions.
	Altered []string
	// Patches has a digest for each path in Altered, which changes when that built-in is patched anew. It covers
	// a property's attributes, a primitive's value and a function's source, but not what an object or closure holds.
	Patches map[string]string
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
	var globals, altered distinctNames
	patches, fingerprint := map[string]string{}, m.fingerprinter(builtins)
	for _, b := range builtins {
		alter := func(name string, now ...property) {
			patches[altered.add(join(b.path, name))] = fingerprint(now...)
		}
		if prototype := m.prototypeOf(b.object); prototype != b.prototype {
			alter("[[Prototype]]", property{value: prototype})
		}
		if m.isExtensible(b.object) != b.extensible {
			alter("[[Extensible]]", property{})
		}
		for _, fresh := range b.properties {
			var changes []property
			if now := m.ownProperty(b.object, fresh.key); now != fresh {
				changes = append(changes, now)
			}
			if setting, changed := m.setting(b, fresh); changed {
				changes = append(changes, property{value: setting})
			}
			if changes != nil {
				alter(m.keyName(fresh.key), changes...)
			}
		}
		for _, key := range m.keys(b.object) {
			switch {
			case b.has(key):
			case b.object == m.Global:
				globals.add(m.keyName(key))
			default:
				alter(m.keyName(key), m.ownProperty(b.object, key))
			}
		}
	}
	lexical := value(m.invoke(jsGetGlobalLexicalObject, m.Context))
	for _, key := range m.keys(lexical) {
		globals.add(m.keyName(key))
		if builtins[0].has(key) { // it hides the built-in from every script
			patches[altered.add(m.keyName(key))] = fingerprint(m.ownProperty(lexical, key))
		}
	}
	return Inventory{Globals: globals.sorted(), Altered: altered.sorted(), Patches: patches}
}

// distinctNames numbers the keys that read alike, such as two symbols, so that one cannot hide behind another.
type distinctNames struct{ uses map[string]int }

func (d *distinctNames) add(name string) string {
	if d.uses == nil {
		d.uses = map[string]int{}
	}
	distinct := name
	for d.uses[distinct] > 0 {
		d.uses[name]++
		distinct = fmt.Sprintf("%s (%d)", name, d.uses[name])
	}
	d.uses[distinct] = 1
	return distinct
}

func (d *distinctNames) sorted() []string { return slices.Sorted(maps.Keys(d.uses)) }

func (b *builtin) has(key atom) bool {
	return slices.ContainsFunc(b.properties, func(p property) bool { return p.key == key })
}

// setting covers Error.prepareStackTrace and Error.stackTraceLimit, which QuickJS keeps behind
// accessors of its own. It asks the fresh getter, as a setter still works once it is frozen or taken away.
func (m *machine) setting(b builtin, accessor property) (now value, changed bool) {
	if b.path != "Error" || !accessor.getter.isObject() {
		return undefined, false
	}
	const freshStackTraceLimit value = 10
	fresh := undefined
	if m.keyName(accessor.key) == "stackTraceLimit" {
		fresh = freshStackTraceLimit
	}
	now = value(m.invoke(jsCall, m.Context, uint64(accessor.getter), uint64(b.object), 0, 0))
	return now, now != fresh
}
