package policy

import (
	"cmp"
	"maps"
	"slices"

	"github.com/zclconf/go-cty/cty"

	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/hostfs"
	"github.com/sandform/sandform/schema"
)

// subject is one thing to judge.
type subject struct {
	target   schema.PolicyTarget
	address  schema.Address
	change   *plan.Change     // nil but for a planned resource
	resource *schema.Resource // nil where no block declares it
	spec     schema.Spec
	unknown  []string // the fields of spec that are not settled yet
	seccomp  []byte   // its own profile
	value    func() cty.Value
	// fingerprint is schema.Subject's, for a resource that a policy block may judge.
	fingerprint func(path string) string

	host      func() sandbox.Host // nil with no runtime
	surveyor  sandbox.Surveyor    // nil unless it is on an engine
	container *sandbox.Container  // nil but in an audit
	oneShot   bool                // it lives only as long as a command
}

// subjectsOf returns all that a plan's policies have as self. Values are made only when a policy asks.
func subjectsOf(p *plan.Plan) (subjects []*subject) {
	var totals plan.Totals
	var surveyor sandbox.Surveyor
	for _, c := range p.Changes {
		after := plannedSubject(p, c, c.After())
		if kind := c.Desired.Kind(); kind == schema.KindSandbox || kind == schema.KindImage {
			subjects, surveyor = append(subjects, after), cmp.Or(surveyor, after.surveyor)
		}
		if c.Action != plan.NoOp && !c.Leftover {
			totals.Count(c.Action, c.Access)
			value := func() cty.Value { return changeValue(c, plannedSubject(p, c, c.Before()).value(), after.value()) }
			subjects = append(subjects, &subject{target: schema.TargetChange, address: c.Address, change: c, resource: c.Resource, value: value})
		}
	}

	all := func(target schema.PolicyTarget) cty.Value {
		values := untargeted(p, schema.Kind(target))
		for _, s := range subjects {
			if s.target == target {
				values = append(values, s.value())
			}
		}
		return cty.TupleVal(values)
	}
	return append(subjects, &subject{target: schema.TargetPlan, address: schema.Address(schema.TargetPlan), surveyor: surveyor, value: func() cty.Value {
		return cty.ObjectVal(map[string]cty.Value{
			"address": cty.StringVal(string(schema.TargetPlan)), "project": cty.StringVal(p.Config.Project.Name),
			"sandboxes": all(schema.TargetSandbox), "images": all(schema.TargetImage), "changes": all(schema.TargetChange),
			"add": cty.NumberIntVal(int64(totals.Add)), "change": cty.NumberIntVal(int64(totals.Change)),
			"destroy": cty.NumberIntVal(int64(totals.Destroy)), "widening": cty.NumberIntVal(int64(totals.Widening)),
		})
	}})
}

// declaredSubjects gives the built-ins a sandbox's host paths as written, with their links resolved. A plan's binds hold at least those.
func declaredSubjects(config *schema.Config) (subjects []*subject) {
	for _, r := range config.Resources {
		if r.Spec.Sandbox == nil && r.Spec.Image == nil {
			continue
		}
		s := resourceSubject(config.Anchors, r.Site, r.Unplanned())
		if s.resource = r; r.Spec.Sandbox != nil {
			s.spec, s.oneShot = s.spec.Clone(), r.Spec.Sandbox.OnDemand
			s.spec.Sandbox.Filesystem.Binds = declaredBinds(config.Anchors, r.Spec.Sandbox)
		}
		subjects = append(subjects, s)
	}
	return subjects
}

func declaredBinds(anchors schema.Anchors, s *schema.Sandbox) (binds []schema.Bind) {
	add := func(writable bool, paths ...schema.HostPath) {
		for _, path := range paths {
			if path != "" {
				binds = append(binds, schema.Bind{Source: schema.HostPath(hostfs.Real(anchors.Abs(path))), Writable: writable})
			}
		}
	}
	add(true, s.Filesystem.Write...)
	add(false, s.Filesystem.Read...)
	for _, mount := range s.Mounts {
		add(mount.Writable, mount.Source)
	}
	return binds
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
				values = append(values, resourceSubject(p.Config.Anchors, site.Name, schema.Subject{Address: address, Spec: entry.Spec, ID: entry.ID}).value())
			}
		}
	}
	return values
}

func plannedSubject(p *plan.Plan, c *plan.Change, as schema.Subject) *subject {
	site := ""
	if c.Site != nil {
		site = c.Site.Name
	}
	s := resourceSubject(p.Config.Anchors, site, as)
	s.change, s.resource, s.seccomp = c, c.Resource, c.Request.Seccomp
	s.oneShot = c.Resource != nil && c.Resource == p.Config.OneShot || as.Spec.Sandbox != nil && as.Spec.Sandbox.OnDemand
	if c.Site != nil && c.Site.Observer != nil {
		s.host = c.Site.Observer.Host
		s.surveyor, _ = c.Site.Observer.(sandbox.Surveyor)
	}
	return s
}

func resourceSubject(anchors schema.Anchors, site string, as schema.Subject) *subject {
	if s := as.Spec.Sandbox; s != nil && len(s.Filesystem.Binds) > 0 { // a path must mean the same however it was written
		as.Spec = as.Spec.Clone()
		binds := slices.Clone(s.Filesystem.Binds)
		for i, bind := range binds {
			binds[i].Source, binds[i].Target = schema.HostPath(anchors.Abs(bind.Source)), schema.HostPath(anchors.Abs(bind.Target))
		}
		as.Spec.Sandbox.Filesystem.Binds = binds
	}
	// An ID is no setting, and a policy that waited for one would never be judged.
	if as.ID == "" {
		as.ID = "(known after apply)"
	}
	value := func() cty.Value { return as.ValueAt(site) }
	return &subject{
		target: schema.PolicyTarget(as.Spec.Kind()), address: as.Address, spec: as.Spec, unknown: as.Unknown, value: value, fingerprint: as.Fingerprint,
	}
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
