package plan

import (
	"maps"
	"slices"
	"strings"

	"github.com/sandform/sandform/schema"
)

// gatedGuardrails signs each policy, waiver, baseline and so on by itself, so that a change to another voids nothing.
func (p *Plan) gatedGuardrails(always bool) (gated []GatedChange) {
	whole := p.projectChange()
	if whole == nil {
		return nil
	}
	before, after := splitGuardrails(p.comparedGuardrails()), splitGuardrails(p.Guardrails)
	for _, part := range schema.SortSet(slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))) {
		// Any edit of the rule counts, since a stricter one can lock everybody out.
		if change := ProjectChange(before[part], after[part]); change != nil &&
			(always || part == rulePart || change.Access == schema.Widens && whole.Access == schema.Widens) {
			gated = append(gated, GatedChange{Address: schema.ProjectAddress, Before: Terms{Guardrails: before[part]}, After: Terms{Guardrails: after[part]}})
		}
	}
	return gated
}

const rulePart = "approval"

func splitGuardrails(g *schema.Guardrails) map[string]*schema.Guardrails {
	parts := map[string]*schema.Guardrails{}
	if g == nil {
		return parts
	}
	parts[rulePart], parts["locked"] = &schema.Guardrails{Approval: g.Approval}, &schema.Guardrails{Locked: g.Locked}
	firstWord := func(line string) string { return strings.SplitN(line, " ", 2)[0] }
	spread := func(kind string, list func(*schema.Guardrails) *[]string, name func(string) string) {
		for _, line := range *list(g) {
			part := kind + " " + name(line)
			if parts[part] == nil {
				parts[part] = &schema.Guardrails{}
			}
			*list(parts[part]) = append(*list(parts[part]), line)
		}
	}
	spread("policy", func(g *schema.Guardrails) *[]string { return &g.Policies }, firstWord)
	spread("pack", func(g *schema.Guardrails) *[]string { return &g.Packs }, firstWord)
	spread("waiver", func(g *schema.Guardrails) *[]string { return &g.Waivers }, func(line string) string { return strings.SplitN(line, " until ", 2)[0] })
	spread("outside", func(g *schema.Guardrails) *[]string { return &g.Outside }, strings.Clone)
	spread("baseline", func(g *schema.Guardrails) *[]string { return &g.Baselines }, func(line string) string {
		address, _ := cutBaselineLine(line)
		return string(address.Block())
	})
	return parts
}

// cutBaselineLine parts a line of audit.Baseline.Entries after its address.
func cutBaselineLine(line string) (address schema.Address, rest string) {
	head, _, _ := strings.Cut(line, ": ")
	head = strings.TrimSuffix(head, " lacks")
	return schema.Address(head), line[len(head):]
}

// comparedGuardrails returns the recorded ones, with each baseline where its sandbox has moved to.
func (p *Plan) comparedGuardrails() *schema.Guardrails {
	recorded := p.RecordedGuardrails()
	if recorded == nil || recorded == p.Guardrails || len(p.planner.movedTo) == 0 {
		return recorded
	}
	moved := *recorded
	moved.Baselines = nil
	for _, line := range recorded.Baselines {
		address, rest := cutBaselineLine(line)
		if to := destination(p.Config.Moves, address); address == address.Block() {
			line = string(to.Block()) + rest
		} else {
			line = string(to) + rest
		}
		moved.Baselines = append(moved.Baselines, line)
	}
	moved.Baselines = schema.SortSet(moved.Baselines)
	return &moved
}

// Leaves reports whether the plan takes the last of the project from a site that it no longer names.
// The site then keeps no guardrails, which would go stale there.
func (p *Plan) Leaves(site *Site) bool {
	if site == p.Sites[0] || slices.Contains(p.Config.Sites, site.Name) || len(p.Options.Targets) > 0 || p.Options.DriftOnly {
		return false
	}
	return !slices.ContainsFunc(p.Changes, func(c *Change) bool { return c.Site == site && (c.Kept || c.Desired.Exists()) })
}
