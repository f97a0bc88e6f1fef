package policy

import (
	"sync"

	"github.com/zclconf/go-cty/cty"

	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/schema"
)

// subjectsOf returns what each kind of policy has as self. Values are made only when a policy asks.
func subjectsOf(p *plan.Plan) map[schema.PolicyTarget][]*subject {
	subjects := map[schema.PolicyTarget][]*subject{}
	var totals plan.Totals
	for _, c := range p.Changes {
		after := resourceSubject(c, c.After())
		if kind := c.Desired.Kind(); kind == schema.KindSandbox || kind == schema.KindImage {
			subjects[schema.PolicyTarget(kind)] = append(subjects[schema.PolicyTarget(kind)], after)
		}
		if c.Action != plan.NoOp && !c.Leftover {
			totals.Count(c.Action, c.Access)
			value := sync.OnceValue(func() cty.Value { return changeValue(c, after.value()) })
			subjects[schema.TargetChange] = append(subjects[schema.TargetChange], &subject{address: c.Address, change: c, value: value})
		}
	}

	all := func(target schema.PolicyTarget) cty.Value {
		var values []cty.Value
		for _, s := range subjects[target] {
			values = append(values, s.value())
		}
		return cty.TupleVal(values)
	}
	subjects[schema.TargetPlan] = []*subject{{address: schema.Address(schema.TargetPlan), value: sync.OnceValue(func() cty.Value {
		return cty.ObjectVal(map[string]cty.Value{
			"address": cty.StringVal(string(schema.TargetPlan)), "project": cty.StringVal(p.Config.Project.Name),
			"sandboxes": all(schema.TargetSandbox), "images": all(schema.TargetImage), "changes": all(schema.TargetChange),
			"add": cty.NumberIntVal(int64(totals.Add)), "change": cty.NumberIntVal(int64(totals.Change)),
			"destroy": cty.NumberIntVal(int64(totals.Destroy)), "widening": cty.NumberIntVal(int64(totals.Widening)),
		})
	})}}
	return subjects
}

func resourceSubject(c *plan.Change, as schema.Subject) *subject {
	// An ID is no setting, and a policy that waited for one would never be judged.
	if as.ID == "" {
		as.ID = "(known after apply)"
	}
	return &subject{address: c.Address, change: c, spec: as.Spec, value: sync.OnceValue(as.Value)}
}

func changeValue(c *plan.Change, after cty.Value) cty.Value {
	var actions []cty.Value
	for _, action := range c.Actions() {
		actions = append(actions, cty.StringVal(string(action)))
	}
	return cty.ObjectVal(map[string]cty.Value{
		"address": cty.StringVal(string(c.Address)), "type": cty.StringVal(string(c.Address.Kind())),
		"action": cty.StringVal(string(c.Action)), "actions": cty.ListVal(actions), "access": cty.StringVal(string(c.Access)),
		"before": c.Before().Value(), "after": after,
	})
}
