package plan

import (
	"slices"
	"strings"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// Staged reports whether the change takes its turn in a rollout. Starting a stopped
// sandbox does not, nor does stopping one for on_drift, nor what only the record holds.
func (c *Change) Staged() bool {
	s := c.Desired.Sandbox
	if s == nil || s.Rollout == nil || s.Status == StatusHeld || c.Action == NoOp || c.RemoveFirst || c.MovesData() {
		return false
	}
	return c.Action != Update || c.Twin != nil || slices.ContainsFunc(c.Differences, func(d schema.Difference) bool {
		field, _, _ := strings.Cut(d.Path, ".")
		return !slices.Contains([]string{"status", "rollout", "max_age", "audit"}, field)
	})
}

// Serving reports whether some object of the instance is up.
func (c *Change) Serving() bool {
	return slices.ContainsFunc([]*sandbox.Object{c.Object, c.Twin}, func(o *sandbox.Object) bool {
		return o != nil && o.Running && !o.Aside && o.Spec.Sandbox.Status == schema.StatusOK
	})
}

// leaveToRollout keeps what a killed rollout has started from being removed all at once.
func (p *planner) leaveToRollout(leftover *Change) bool {
	c := p.byKey[key{leftover.Site.Name, p.now(leftover.Site, leftover.Address)}]
	if c == nil || c.Object == nil || !c.Object.Aside || c.Twin != nil || !c.Staged() {
		return false
	}
	c.Twin = leftover.Object
	c.Notes = append(c.Notes, "a rollout was cut short here")
	return true
}

// orderRollouts keeps a block's unwanted instances serving until its rollout has passed, unless something else needs what they hold.
// It refuses a change that would have more than a batch down at once.
func (p *planner) orderRollouts() {
	instances, changing := map[schema.Address]int{}, map[schema.Address]*Change{}
	var claimed []schema.Port
	mounted := map[schema.Address]bool{}
	for _, c := range p.Changes {
		s := c.Desired.Sandbox
		if s == nil {
			continue
		}
		if instances[c.Address.Block()]++; c.Staged() || s.Rollout != nil && c.RemoveFirst {
			changing[c.Address.Block()] = c
		}
		switch c.Action {
		case Create:
			claimed = append(claimed, s.Network.Publish...)
			for _, mount := range s.Mounts {
				mounted[schema.Address(mount.Volume)] = mount.Volume != ""
			}
		case Replace:
			had := func(port schema.Port) bool { return slices.Contains(c.Actual.Sandbox.Network.Publish, port) }
			claimed = append(claimed, slices.DeleteFunc(slices.Clone(s.Network.Publish), had)...)
		}
	}
	down := map[schema.Address]int{}
	for _, c := range p.Changes {
		block := c.Address.Block()
		other, old := changing[block], c.Actual.Sandbox
		if other == nil || old == nil || c.Leftover || c.To != nil || c.Action != Delete && !c.RemoveFirst {
			continue
		}
		inTheWay := slices.ContainsFunc(old.Network.Publish, func(port schema.Port) bool { return slices.ContainsFunc(claimed, port.Collides) }) ||
			slices.ContainsFunc(uses(old), func(used schema.Address) bool { return mounted[used] }) || len(p.remade(c)) > 0
		if c.RemoveLast = c.Action == Delete && !inTheWay; c.RemoveLast || !c.Serving() {
			continue
		}
		if down[block]++; down[block] == other.Desired.Sandbox.Rollout.Batch.Of(instances[block])+1 {
			p.refuse(other, "rollout", "", "More than a batch of its instances would be down together, to free a port, a volume or a network. "+
				`Add moved blocks for instances that only change their key, or set batch = "100%%" for this apply.`)
		}
	}
}
