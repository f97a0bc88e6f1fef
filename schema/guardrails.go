package schema

import "reflect"

// ProjectAddress stands for the guardrails in a plan.
const ProjectAddress Address = "project"

// Guardrails are what holds a project's sandboxes in check, apart from their own rules. A machine's policies are not among them.
type Guardrails struct {
	Locked    bool      `json:"locked,omitempty" sf:"guard"`
	Policies  []string  `json:"policy,omitempty" sf:"set,guard"`
	Packs     []string  `json:"policy_pack,omitempty" sf:"set,guard"`
	Waivers   []string  `json:"waiver,omitempty" sf:"set,grant"`
	Baselines []string  `json:"baseline,omitempty" sf:"set,grant"`
	Approval  *Approval `json:"approval,omitempty" sf:"guard"`
}

// Guardrails returns the configuration's own. baselines are the entries of its baselines, a line each.
func (c *Config) Guardrails(baselines []string) *Guardrails {
	g := &Guardrails{Locked: c.Project.Locked, Packs: c.Packs, Baselines: SortSet(baselines), Approval: c.Approval}
	for _, p := range c.Policies {
		if !p.Machine {
			g.Policies = append(g.Policies, p.Name)
		}
	}
	for _, w := range c.Waivers {
		for _, on := range w.On {
			if !w.Machine {
				g.Waivers = append(g.Waivers, w.Policy+" on "+on)
			}
		}
	}
	g.Policies, g.Waivers = SortSet(g.Policies), SortSet(g.Waivers)
	return g
}

// DiffGuardrails is Diff for guardrails. Either may be nil.
func DiffGuardrails(before, after *Guardrails) []Difference {
	return diffStruct(nil, "", orZero(reflect.ValueOf(before)), orZero(reflect.ValueOf(after)), true)
}
