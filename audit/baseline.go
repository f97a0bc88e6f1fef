package audit

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/sandform/sandform/schema"
)

// Baseline is what is approved for the instances of one sandbox block.
type Baseline struct {
	shared    inside
	instances map[schema.Address]variation
}

// inside is what is approved in a sandbox of either kind.
type inside struct {
	contents
	Heap
}

// contents holds the three sorted sets of a sandbox of programs.
type contents struct {
	Files     []File    `json:"files"`
	Processes []Process `json:"processes"`
	Ports     []Port    `json:"ports"`
}

// variation is how one instance differs from what the block's instances share.
type variation struct {
	inside
	Without inside `json:"without"`
}

// NewBaseline approves the instances of one block. What they share stands once,
// and is what holds for an instance that is added later.
func NewBaseline(snapshots map[schema.Address]Snapshot) *Baseline {
	b := &Baseline{}
	first := true
	for _, snapshot := range snapshots {
		if own := insideOf(snapshot); first {
			b.shared, first = own, false
		} else {
			b.shared = b.shared.minus(b.shared.minus(own))
		}
	}
	for address, snapshot := range snapshots {
		b.Accept(address, snapshot)
	}
	return b
}

// Accept approves one instance, and leaves the approval of the others as it is.
// For a block with no instances it replaces the baseline.
func (b *Baseline) Accept(address schema.Address, s Snapshot) {
	own := insideOf(s)
	if address == address.Block() {
		*b = Baseline{shared: own}
		return
	}
	differs := variation{inside: own.minus(b.shared), Without: b.shared.minus(own)}
	if differs.empty() && differs.Without.empty() {
		delete(b.instances, address)
		return
	}
	if b.instances == nil {
		b.instances = map[schema.Address]variation{}
	}
	b.instances[address] = differs
}

// MarshalJSON spells all that is approved, for a saved plan to take its digest. The file has a form of its own.
func (b *Baseline) MarshalJSON() ([]byte, error) {
	return json.Marshal(struct {
		Shared    inside
		Instances map[schema.Address]variation `json:",omitempty"`
	}{b.shared, b.instances})
}

// approved returns what holds for one instance. With no baseline, nothing is approved.
func (b *Baseline) approved(address schema.Address) inside {
	if b == nil {
		return inside{}
	}
	own := b.instances[address]
	kept := b.shared.minus(own.Without)
	return inside{
		contents{append(kept.Files, own.Files...), append(kept.Processes, own.Processes...), append(kept.Ports, own.Ports...)},
		Heap{append(kept.Globals, own.Globals...), append(kept.Altered, own.Altered...)},
	}
}

// Entries lists what is approved for a block, a line each. A large baseline is one line, with its digest.
func (b *Baseline) Entries(block schema.Address) (lines []string) {
	const most = 500
	if b == nil {
		return nil
	}
	add := func(whose schema.Address, note string, c inside) {
		for _, entry := range slices.Concat(spell(c.Files), spell(c.Processes), spell(c.Ports), spell(c.Globals), spell(c.Altered)) {
			lines = append(lines, string(whose)+note+": "+entry)
		}
	}
	add(block, "", b.shared)
	for address, own := range b.instances {
		add(address, "", own.inside)
		add(address, " lacks", own.Without)
	}
	if slices.Sort(lines); len(lines) > most {
		return []string{fmt.Sprintf("%s: %d entries, sha256:%x", block, len(lines), sha256.Sum256([]byte(strings.Join(lines, "\n"))))}
	}
	return lines
}

func insideOf(s Snapshot) inside {
	return inside{contents{setOf(s.Files), setOf(s.Processes), setOf(s.Ports)}, Heap{setOf(s.Globals), setOf(s.Altered)}}
}

func (c inside) minus(other inside) inside {
	return inside{
		contents{subtract(c.Files, other.Files), subtract(c.Processes, other.Processes), subtract(c.Ports, other.Ports)},
		c.Heap.minus(other.Heap),
	}
}

func (c inside) empty() bool {
	return len(c.Files)+len(c.Processes)+len(c.Ports)+len(c.Globals)+len(c.Altered) == 0
}

func (c inside) members() []string {
	return slices.Concat(c.contents.members(), list("globals", c.Globals), list("altered_builtins", c.Altered))
}

// item is a File, a Process, a Port, a Name or a Patch.
type item[T any] interface {
	comparable
	lasting() T
	compare(T) int
}

func setOf[T item[T]](items []T) []T {
	set := slices.Grow([]T(nil), len(items))
	for _, each := range items {
		set = append(set, each.lasting())
	}
	slices.SortFunc(set, T.compare)
	return slices.Compact(set)
}

func subtract[T comparable](from, other []T) []T {
	drop := make(map[T]bool, len(other))
	for _, each := range other {
		drop[each] = true
	}
	return without(from, func(each T) bool { return drop[each] })
}
