package plan

import (
	"slices"
	"time"

	"github.com/sandform/sandform/schema"
)

// decide settles the action for a sandbox, a volume or a network, and adds it to the plan.
// Differences at the paths in tolerated call for no change, though a new object has the desired values.
func (p *planner) decide(c *Change, tolerated []schema.FieldPath) {
	defer p.add(c)
	p.observe(c)
	switch {
	case p.Options.DriftOnly:
		return
	case !c.Desired.Exists():
		p.decideRemoval(c)
		return
	case c.Object == nil:
		c.Action = Create
		c.Differences = schema.Diff(c.Actual, c.Desired)
		p.explain(c)
		return
	}

	fresh := c.Desired
	c.Desired = fresh.With(append(slices.Clip(c.ignored()), tolerated...), c.Actual)
	if p.departed(c, schema.OnDriftStop) {
		c.Desired = c.Desired.Clone()
		c.Desired.Sandbox.Status = StatusHeld
	}
	c.Differences = p.diff(c)
	if p.mustReplace(c) || replaces(c.Differences) {
		c.Action, c.Desired = Replace, fresh
		if c.Object.Retired != "" {
			c.Notes = append(c.Notes, "its heap will be reset; the old one is kept as the snapshot "+c.Object.Retired)
		}
		c.Differences = p.diff(c)
	} else if len(c.Differences) > 0 || c.Object.Address != c.Address {
		c.Action = Update
	}
	if c.Action != NoOp && p.departed(c, schema.OnDriftStop) && !c.held() {
		c.Causes = append(c.Causes, ByBaseline)
	}
	p.explain(c)
}

func (c *Change) ignored() []schema.FieldPath {
	if c.Resource == nil {
		return nil
	}
	return c.Resource.Lifecycle.IgnoreChanges
}

// held reports whether on_drift has stopped the sandbox, and nobody has started it since.
func (c *Change) held() bool {
	return c.Entry != nil && c.Object != nil && len(c.Entry.StoppedFor) > 0 && c.Entry.ID == c.Object.ID && !c.Object.Running
}

// observe fills in Actual and Drift.
func (p *planner) observe(c *Change) {
	switch {
	case c.Object == nil && c.Entry != nil:
		c.Drift = &Drift{Gone: true}
		return
	case c.Object == nil:
		return
	case c.Entry == nil:
		madeByRun := c.Object.Spec.Volume != nil && c.Resource != nil && len(c.Object.Spec.Volume.Unmanaged) == 0
		if c.Actual = c.Object.Spec.WithRecorded(c.Desired); p.Options.DriftOnly && !madeByRun {
			c.Drift = &Drift{Notes: []string{"it is not in the record, so it cannot be compared; sandform apply records it"}}
		}
		return
	}
	c.Actual = c.Object.Spec.WithRecorded(c.Entry.Spec)
	if c.held() {
		c.Actual.Sandbox.Status = StatusHeld
	}
	c.exposed = p.uncovered(c)
	drift := Drift{Differences: schema.Diff(c.Entry.Spec.With(c.ignored(), c.Actual), c.Actual), Notes: c.exposed}
	if c.Entry.ID != c.Object.ID {
		drift.Notes = append(drift.Notes, "it is not the object that was applied, but another under the same name")
	}
	if len(drift.Notes)+len(drift.Differences) > 0 {
		c.Drift = &drift
	}
}

func (p *planner) decideRemoval(c *Change) {
	switch {
	case c.Object == nil:
	case c.Resource == nil && forgets(p.Config, c.Address):
		c.Action, c.Causes, c.Access = Forget, []Cause{ByConfiguration}, accessOfForgetting(c.Address)
	case c.Actual.Volume != nil && (!p.Options.DestroyData || p.doomed != nil && !p.doomed[key{c.Site.Name, c.Address}]):
		c.Kept = true
	default:
		c.Action, c.Causes = Delete, p.removalCause()
		if c.Actual.Sandbox != nil {
			c.Access = schema.Narrows
		}
		if c.Discards = p.Options.DestroyData; c.Object.Retired != "" && c.Discards {
			c.Notes = append(c.Notes, "its heap is deleted")
		} else if c.Object.Retired != "" {
			c.Notes = append(c.Notes, "its heap is kept as the snapshot "+c.Object.Retired)
		}
	}
}

func (p *planner) removalCause() []Cause {
	if p.Options.Destroy {
		return []Cause{ByRequest}
	}
	return []Cause{ByConfiguration}
}

func (p *planner) diff(c *Change) []schema.Difference {
	differences := schema.Diff(p.afterMoves(c.Site, c.Actual), c.Desired)
	if len(differences) > 0 {
		fixed := c.Site.Observer.Fixed(c.Object, c.Desired)
		for i, d := range differences {
			renames := d.Path == "name" && c.Previous != "" && c.Object.HoldsData()
			differences[i].Replaces = d.Replaces && !renames || slices.Contains(fixed, d.Path)
		}
	}
	return differences
}

func replaces(differences []schema.Difference) bool {
	return slices.ContainsFunc(differences, func(d schema.Difference) bool { return d.Replaces })
}

func (p *planner) requested(c *Change) bool {
	return slices.ContainsFunc(p.Options.Replace, func(address schema.Address) bool {
		return address.Covers(c.Address) && address.Kind() == c.Address.Kind()
	})
}

func (p *planner) departed(c *Change, response schema.OnDrift) bool {
	s := c.Desired.Sandbox
	return s != nil && s.Audit != nil && s.Audit.OnDrift == response && c.Baseline != nil && len(c.Baseline.Departures) > 0
}

// mustReplace finds the reasons for a new object that no field shows.
func (p *planner) mustReplace(c *Change) bool {
	must := false
	because := func(cause Cause, note string) {
		if must = true; cause != "" && !slices.Contains(c.Causes, cause) {
			c.Causes = append(c.Causes, cause)
		}
		if note != "" {
			c.Notes = append(c.Notes, note)
		}
	}
	if p.requested(c) {
		because(ByRequest, "")
	}
	if c.Entry != nil && c.Entry.ID != c.Object.ID || c.exposed != nil {
		because("", "")
	}
	if c.Object.Address != c.Address && !c.Object.HoldsData() {
		because("", "a runtime knows it by its address, so it is made anew")
	}
	if s := c.Desired.Sandbox; s != nil && s.MaxAge > 0 && s.Status != StatusHeld && time.Since(c.Object.Created) > time.Duration(s.MaxAge) {
		because(ByAge, "")
	}
	if p.stranded(c) {
		because("", "the checkout in "+c.Object.Anchors.Dir+" no longer has its host paths")
	}
	if c.Object.Unfinished || c.Entry == nil && c.Baseline != nil && c.Baseline.Missing {
		because("", "an earlier apply did not finish it")
	}
	if p.departed(c, schema.OnDriftReplace) {
		because(ByBaseline, "")
	}
	for _, trigger := range c.Resource.Lifecycle.ReplaceTriggeredBy {
		if other := p.changing(trigger); other != nil {
			because(ByDependency, string(trigger)+" changes")
		}
	}
	if s := c.Actual.Sandbox; s != nil {
		for _, used := range p.remade(c) {
			c.RemoveFirst = true
			because(ByDependency, "it is removed first, since "+string(used)+" is moved or made anew")
		}
	}
	return must
}

// remade lists the volumes and networks that an existing sandbox uses and that will be made anew under it.
func (p *planner) remade(c *Change) (used []schema.Address) {
	had := uses(c.Actual.Sandbox)
	if c.Entry != nil {
		had = append(had, uses(c.Entry.Spec.Sandbox)...)
	}
	for _, address := range schema.SortSet(had) {
		if other := p.byKey[key{c.Site.Name, p.now(c.Site, address)}]; other != nil && (other.Action.Makes() || other.MovesData()) {
			used = append(used, address)
		}
	}
	return used
}

// uses lists a sandbox's networks and volumes.
func uses(s *schema.Sandbox) []schema.Address {
	var used []schema.Address
	for _, network := range s.Network.Join {
		used = append(used, schema.Address(network))
	}
	for _, mount := range s.Mounts {
		if mount.Volume != "" {
			used = append(used, schema.Address(mount.Volume))
		}
	}
	return used
}

// explain fills in the causes and the effect on access of a creation or a change.
func (p *planner) explain(c *Change) {
	if c.Action == NoOp {
		return
	}
	var causes []Cause
	configured := func(d schema.Difference) bool { return d.Path != "status" }
	if c.Entry == nil || c.Previous != "" || slices.ContainsFunc(schema.Diff(c.Entry.Spec.With(c.ignored(), c.Desired), c.Desired), configured) {
		causes = append(causes, ByConfiguration)
	}
	if c.Drift != nil {
		causes = append(causes, ByDrift)
	}
	c.Causes = append(causes, c.Causes...)
	c.Access = c.Access.And(accessOf(c.Differences))
}
