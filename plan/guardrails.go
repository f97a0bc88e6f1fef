package plan

import (
	"encoding/json"

	"github.com/sandform/sandform/schema"
)

// ProjectChange describes a change of guardrails. It returns nil for none.
func ProjectChange(before, after *schema.Guardrails) *ResourceChange {
	differences := schema.DiffGuardrails(before, after)
	if len(differences) == 0 {
		return nil
	}
	spell := func(g *schema.Guardrails) Value {
		text, _ := json.Marshal(g) // plain data
		return Value{raw: text}
	}
	return &ResourceChange{
		Address: schema.ProjectAddress, Type: TypeProject, Access: accessOf(differences), Causes: []Cause{ByConfiguration}, Differences: differences,
		Change: Values{Actions: []Action{Update}, Before: spell(before), After: spell(after)},
	}
}

func accessOf(differences []schema.Difference) schema.Access {
	access := schema.Same
	for _, difference := range differences {
		access = access.And(difference.Access)
	}
	return access
}

// RecordedGuardrails returns those last applied, or nil.
func (p *Plan) RecordedGuardrails() (found *schema.Guardrails) {
	for _, site := range p.Sites {
		if g := site.Record.Guardrails; g != nil && (found == nil || found.Approval == nil && g.Approval != nil) {
			found = g
		}
	}
	return found
}

func (p *Plan) projectChange() *ResourceChange {
	before := p.comparedGuardrails()
	if before == nil && p.Guardrails != nil && p.Guardrails.Approval == nil { // there is nothing to compare with
		return nil
	}
	change := ProjectChange(before, p.Guardrails)
	if change == nil {
		return nil
	}
	if at := p.Config.GuardrailAt(change.Differences); at != nil {
		change.Place = Place{at.Filename, at.Start.Line}
	}
	return change
}

// FindGuardrails sets Guardrails from the checkout. A plan that leaves its baselines alone leaves them all as they are.
func (p *Plan) FindGuardrails() error {
	if p.Guardrails = p.RecordedGuardrails(); p.Options.Destroy || p.Options.DriftOnly || p.Options.SkipAudit {
		return nil
	}
	var lines []string
	seen := map[schema.Address]bool{}
	for _, r := range p.Config.Resources {
		// Without approvals a baseline needs no apply, and git alone reviews it.
		block, s := r.Address.Block(), r.Spec.Sandbox
		if p.Config.Approval == nil || s == nil || s.Audit == nil || s.OnDemand || seen[block] {
			continue
		}
		baseline, err := p.planner.readBaseline(r.Address)
		if err != nil {
			return err
		}
		if c := p.planner.byKey[key{r.Site, r.Address}]; baseline == nil && c != nil && c.Entry != nil && c.Entry.Spec.Sandbox.Audit != nil {
			lines = append(lines, string(block)+": whatever it holds when it is next made")
		}
		seen[block], lines = true, append(lines, baseline.Entries(block)...)
	}
	p.Guardrails = p.Config.Guardrails(lines)
	p.Guardrails.Outside = outsideFiles(p.Config)
	return nil
}
