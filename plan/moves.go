package plan

import (
	"maps"
	"slices"

	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// destination follows an address through every moved block.
func destination(moves []schema.Move, address schema.Address) schema.Address {
	for _, move := range moves {
		address, _ = move.Apply(address)
	}
	return address
}

// reversed returns the moves that undo the given ones.
func reversed(moves []schema.Move) (back []schema.Move) {
	for _, move := range slices.Backward(moves) {
		back = append(back, schema.Move{From: move.To, To: move.From, At: move.At})
	}
	return back
}

// findMoves settles which moved blocks still have something to move at a site. None moves onto what is already there.
func (p *planner) findMoves(site *Site) error {
	if len(p.Config.Moves) == 0 || p.Options.DriftOnly || p.Options.Destroy {
		return nil
	}
	present := map[schema.Address]*sandbox.Object{}
	for _, object := range site.Inventory.Objects {
		present[object.Address] = object
	}
	addresses := slices.Concat(slices.Collect(maps.Keys(present)), slices.Collect(maps.Keys(site.Record.Resources)), slices.Collect(maps.Keys(site.Record.Terms)))
	var report schema.Report
	for _, from := range schema.SortSet(addresses) {
		to := destination(p.Config.Moves, from)
		if to == from || from.Kind() == schema.KindImage || p.declared[key{site.Name, from}] != nil || p.declared[key{site.Name, to.Owner()}] == nil {
			continue
		}
		old, other := present[from], present[to]
		// A killed apply may have left a new sandbox, or half a copy of a volume.
		taken := other != nil && old != nil && old.HoldsData() && other.Supersedes != old.ID
		if taken || site.Record.Resources[to] != nil || p.movedFrom[key{site.Name, to}] != "" {
			continue
		}
		if p.selected(from) != p.selected(to) {
			report.Fail(p.declared[key{site.Name, to.Owner()}].Where("", ""), "Cannot move "+string(from),
				"It has moved to %s, and -target covers only one of the two. Target both.", to)
		}
		p.movedFrom[key{site.Name, to}], p.movedTo[key{site.Name, from}] = from, to
	}
	if len(report.Diagnostics) > 0 {
		return &schema.Mistakes{Diagnostics: report.Diagnostics, Sources: p.Config.Sources}
	}
	return nil
}

// now returns the address that an applied resource has in this plan.
func (p *planner) now(site *Site, address schema.Address) schema.Address {
	if to, moved := p.movedTo[key{site.Name, address}]; moved {
		return to
	}
	return address
}

// afterMoves respells a sandbox's volumes and networks, so that following them does not count as access gained.
func (p *planner) afterMoves(site *Site, spec schema.Spec) schema.Spec {
	if len(p.movedTo) == 0 || spec.Sandbox == nil {
		return spec
	}
	spec = spec.Clone()
	s := spec.Sandbox
	s.Mounts, s.Network.Join = slices.Clone(s.Mounts), slices.Clone(s.Network.Join)
	for i, mount := range s.Mounts {
		s.Mounts[i].Volume = string(p.now(site, schema.Address(mount.Volume)))
	}
	for i, network := range s.Network.Join {
		s.Network.Join[i] = string(p.now(site, schema.Address(network)))
	}
	s.Mounts, s.Network.Join = schema.SortSet(s.Mounts), schema.SortSet(s.Network.Join)
	return spec
}

// MovesData reports whether apply carries the object's data to its new address. Whatever else has moved is made anew.
func (c *Change) MovesData() bool {
	return c.Action == Update && c.Object != nil && c.Object.Address != c.Address
}

// RecordedAt returns the address that the record has for the resource.
func (c *Change) RecordedAt() schema.Address {
	if c.Previous != "" {
		return c.Previous
	}
	return c.Address
}

// movedBaseline returns a block's baseline from the file of an address that it once had, or will have.
func (p *planner) movedBaseline(address schema.Address) (*audit.Baseline, error) {
	baseline, from, err := baselineByMoves(audit.Read, p.Config, address)
	if from != "" {
		p.BaselinesFrom[address.Block()] = from
	}
	return baseline, err
}

// forgets reports whether a removed block says to leave what is at the address as it is.
func forgets(config *schema.Config, address schema.Address) bool {
	moved := destination(config.Moves, address)
	return slices.ContainsFunc(config.Removals, func(r schema.Removal) bool { return !r.Destroy && (r.From.Covers(address) || r.From.Covers(moved)) })
}

// accessOfForgetting widens for a sandbox, which goes on running with nothing to check it.
func accessOfForgetting(address schema.Address) schema.Access {
	if address.Kind() == schema.KindSandbox {
		return schema.Widens
	}
	return schema.Same
}
