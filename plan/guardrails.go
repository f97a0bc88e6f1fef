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
