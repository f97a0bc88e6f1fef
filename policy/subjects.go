package policy

import (
	"maps"
	"slices"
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
		after := resourceSubject(p, c, c.After())
		if kind := c.Desired.Kind(); kind == schema.KindSandbox || kind == schema.KindImage {
			subjects[schema.PolicyTarget(kind)] = append(subjects[schema.PolicyTarget(kind)], after)
		}
		if c.Action != plan.NoOp && !c.Leftover {
			totals.Count(c.Action, c.Access)
			value := sync.OnceValue(func() cty.Value { return changeValue(c, resourceSubject(p, c, c.Before()).value(), after.value()) })
			subjects[schema.TargetChange] = append(subjects[schema.TargetChange], &subject{address: c.Address, change: c, value: value})
		}
	}

	all := func(target schema.PolicyTarget) cty.Value {
		values := untargeted(p, schema.Kind(target))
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

// untargeted returns what is applied and stays, though -target leaves it out of the plan.
func untargeted(p *plan.Plan, kind schema.Kind) (values []cty.Value) {
	for _, site := range p.Sites {
		planned := map[schema.Address]bool{}
		for _, c := range p.Changes {
			planned[c.Address] = planned[c.Address] || c.Site == site
		}
		for _, address := range slices.SortedFunc(maps.Keys(site.Record.Resources), schema.Address.Compare) {
			if entry := site.Record.Resources[address]; !planned[address] && entry.Spec.Kind() == kind {
				values = append(values, resourceSubject(p, nil, schema.Subject{Address: address, Spec: entry.Spec, ID: entry.ID}).value())
			}
		}
	}
	return values
}

func resourceSubject(p *plan.Plan, c *plan.Change, as schema.Subject) *subject {
	if s := as.Spec.Sandbox; s != nil && len(s.Filesystem.Binds) > 0 { // a path must mean the same however it was written
		as.Spec = as.Spec.Clone()
		binds, anchors := slices.Clone(s.Filesystem.Binds), p.Config.Anchors
		for i, bind := range binds {
			binds[i].Source, binds[i].Target = schema.HostPath(anchors.Abs(bind.Source)), schema.HostPath(anchors.Abs(bind.Target))
		}
		as.Spec.Sandbox.Filesystem.Binds = binds
	}
	// An ID is no setting, and a policy that waited for one would never be judged.
	if as.ID == "" {
		as.ID = "(known after apply)"
	}
	return &subject{address: as.Address, change: c, spec: as.Spec, value: sync.OnceValue(as.Value)}
}

func changeValue(c *plan.Change, before, after cty.Value) cty.Value {
	var actions []cty.Value
	for _, action := range c.Actions() {
		actions = append(actions, cty.StringVal(string(action)))
	}
	return cty.ObjectVal(map[string]cty.Value{
		"address": cty.StringVal(string(c.Address)), "type": cty.StringVal(string(c.Address.Kind())),
		"action": cty.StringVal(string(c.Action)), "actions": cty.ListVal(actions), "access": cty.StringVal(string(c.Access)),
		"before": before, "after": after,
	})
}
