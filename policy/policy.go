// Package policy judges a plan, a configuration or an engine's containers: by the built-in rules, by a pack,
// by the user's policy blocks, and with the waivers of all three. It imports plan and what plan does.
package policy

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/hcl/v2"

	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/schema"
)

// rule is a built-in, an item of a pack or a policy block.
type rule struct {
	name, kind string
	target     schema.PolicyTarget
	level      schema.Level
	machine    bool
	judge      func(*subject) verdict
}

// The kinds of rule.
const (
	kindBuiltin = "builtin"
	kindPack    = "pack"
	kindPolicy  = "policy"
)

// verdict is a rule's outcome before its level and the waivers are applied.
type verdict struct {
	status   plan.Status // Pass, Unknown, Fail, Errored or notApplicable
	messages []string
	field    string // where the cause is written
}

const notApplicable plan.Status = ""

// Judge evaluates every rule on the plan's effective values.
func Judge(p *plan.Plan, now time.Time) []plan.Check {
	j := &judge{
		plan: p, waivers: p.Config.Waivers, now: now, rules: rulesOf(p.Config),
		onlyRemoves: p.OnlyRemoves(), judgedAgain: slices.ContainsFunc(p.Changes, (*plan.Change).MustRealize),
	}
	return j.checks(subjectsOf(p))
}

// JudgeDeclared judges what a configuration says of its sandboxes and images, with no runtime.
// What only a plan can settle comes out as unknown.
func JudgeDeclared(config *schema.Config, now time.Time) []plan.Check {
	j := &judge{waivers: config.Waivers, now: now, rules: rulesOf(config), judgedAgain: true}
	return j.checks(declaredSubjects(config))
}

// checks puts each subject to all its rules in turn, so that only one subject's value is held at a time.
func (j *judge) checks(subjects []*subject) []plan.Check {
	checks := make([]plan.Check, len(j.rules))
	for i, r := range j.rules {
		checks[i] = plan.Check{Address: plan.CheckAddress{Kind: r.kind, Name: r.name, ToDisplay: r.kind + "." + r.name}, Status: plan.Pass}
	}
	for _, shared := range subjects {
		s := *shared
		s.value, s.fingerprint = sync.OnceValue(shared.value), remembered(shared.fingerprint)
		for i, r := range j.rules {
			if r.target != s.target {
				continue
			}
			switch v, check := r.judge(&s), &checks[i]; v.status {
			case notApplicable:
			case plan.Pass:
				check.Passed++
			default:
				instance := j.weigh(r, &s, v)
				check.Instances, check.Status = append(check.Instances, instance), worse(check.Status, instance.Status)
			}
		}
	}
	return slices.DeleteFunc(checks, func(check plan.Check) bool { return check.Passed+len(check.Instances) == 0 })
}

func worse(a, b plan.Status) plan.Status {
	order := []plan.Status{plan.Pass, plan.Waived, plan.Unknown, plan.Warned, plan.Fail, plan.Errored}
	return order[max(slices.Index(order, a), slices.Index(order, b))]
}

func rulesOf(config *schema.Config) []rule {
	rules := builtinRules(config.Anchors)
	if machine := config.MachinePack(); machine || slices.Contains(config.Packs, schema.PackCIS) {
		rules = append(rules, cisRules(config.Anchors, machine)...)
	}
	for _, policy := range config.Policies {
		if !policy.FromPack() {
			rules = append(rules, rule{
				name: policy.Name, kind: kindPolicy, target: policy.AppliesTo, level: policy.Level, machine: policy.Machine, judge: judgeBy(policy),
			})
		}
	}
	return rules
}

type judge struct {
	plan        *plan.Plan // nil where nothing is planned
	waivers     []*schema.Waiver
	now         time.Time
	rules       []rule
	onlyRemoves bool
	judgedAgain bool // by plan, or once apply has the images
}

// weigh turns a verdict that is not a pass into its consequence.
func (j *judge) weigh(r rule, s *subject, v verdict) plan.CheckInstance {
	if v.status == plan.Unknown && r.kind == kindPolicy && !j.judgedAgain {
		v = verdict{status: plan.Errored, messages: []string{
			"The policy uses a value that is not known: another block's id or computed attribute, or a variable with no value.",
		}}
	}
	if v.status != plan.Unknown {
		if v.status == plan.Fail && r.level == schema.Warn {
			v.status = plan.Warned
		}
		j.waive(r, s, &v)
		if (v.status == plan.Fail || v.status == plan.Errored) && j.blocksRemoval(r, s) {
			v.status, v.messages = plan.Warned, append(v.messages, "A refusal does not stand in the way of this removal.")
		}
	}
	instance := plan.CheckInstance{Address: plan.CheckAddress{ToDisplay: string(s.address)}, Status: v.status}
	for _, message := range v.messages {
		instance.Problems = append(instance.Problems, plan.CheckProblem{Message: message})
	}
	var at *hcl.Range
	if s.resource != nil {
		at = s.resource.Where(v.field, "")
	}
	if at != nil {
		instance.File, instance.Line = at.Filename, at.Start.Line
	}
	return instance
}

func (j *judge) waive(r rule, s *subject, v *verdict) {
	for _, waiver := range j.waivers {
		switch {
		case waiver.Policy != r.name || !waiver.Covers(s.address) || r.machine && !waiver.Machine:
		case waiver.Expired(j.now):
			v.messages = append(v.messages, fmt.Sprintf("Its waiver at %s line %d expired on %s.", waiver.At.Filename, waiver.At.Start.Line, waiver.Expires))
		case v.status != plan.Errored:
			until := ""
			if waiver.Expires != "" {
				until = fmt.Sprintf(" (until %s)", waiver.Expires)
			}
			v.status, v.messages = plan.Waived, []string{waiver.Reason + until}
			return
		}
	}
}

// blocksRemoval reports whether refusing would keep an offender in place. A
// policy on changes or on the plan may still guard what offends against nothing.
func (j *judge) blocksRemoval(r rule, s *subject) bool {
	switch r.target {
	case schema.TargetChange:
		return s.change.Action == plan.Delete && j.offends(s.change)
	case schema.TargetPlan:
		return j.onlyRemoves && slices.ContainsFunc(j.plan.Changes, j.offends) && !slices.ContainsFunc(j.plan.Changes, func(c *plan.Change) bool {
			return c.Action == plan.Delete && c.Actual.Image == nil && c.Actual.Network == nil && !j.offends(c)
		})
	}
	return j.onlyRemoves
}

// offends reports whether a resource that is to be deleted is refused as it stands.
func (j *judge) offends(c *plan.Change) bool {
	live := plannedSubject(j.plan, c, c.Before())
	return c.Action == plan.Delete && slices.ContainsFunc(j.rules, func(r rule) bool {
		if r.level != schema.Deny || r.target != live.target {
			return false
		}
		v := r.judge(live)
		j.waive(r, live, &v)
		return v.status == plan.Fail
	})
}
