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

// checkRollouts refuses a change that would have more than a batch down at once.
func (p *planner) checkRollouts() {
	instances, down := map[schema.Address]int{}, map[schema.Address]int{}
	for _, c := range p.Changes {
		if c.Desired.Sandbox != nil {
			instances[c.Address.Block()]++
		}
	}
	for _, c := range p.Changes {
		s, block := c.Desired.Sandbox, c.Address.Block()
		if s == nil || s.Rollout == nil || !c.RemoveFirst || !c.Serving() {
			continue
		}
		if down[block]++; down[block] == s.Rollout.Batch.Of(instances[block])+1 {
			p.refuse(c, "rollout", "", `Its instances would be down together, as a volume or a network of theirs is moved or made anew. To allow that, set batch = "100%%".`)
		}
	}
}
