package render

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/sandform/sandform/plan"
)

func compact(text []byte) string {
	var out bytes.Buffer
	_ = json.Compact(&out, text) // it came from JSON
	return out.String()
}

func (p *printer) checks(checks []plan.Check) {
	for _, check := range checks {
		for _, instance := range check.Instances {
			p.verdict(check, instance)
		}
	}
	if len(checks) > 0 {
		p.line(Bold, "%s", policySummary(checks))
	}
}

func policySummary(checks []plan.Check) string {
	counts := map[plan.Status]int{}
	for _, check := range checks {
		counts[plan.Pass] += check.Passed
		for _, instance := range check.Instances {
			counts[instance.Status]++
		}
	}
	parts := []string{fmt.Sprintf("%d passed", counts[plan.Pass])}
	for _, kind := range []struct {
		count int
		what  string
	}{
		{counts[plan.Waived], "waived"}, {counts[plan.Warned], "warned"}, {counts[plan.Unknown], "to be judged at apply"},
		{counts[plan.Fail] + counts[plan.Errored], "refused"},
	} {
		if kind.count > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", kind.count, kind.what))
		}
	}
	return "Policy: " + strings.Join(parts, ", ") + "."
}

func (p *printer) verdict(check plan.Check, instance plan.CheckInstance) {
	style, word := Red, "Refused"
	switch instance.Status {
	case plan.Unknown:
		return
	case plan.Warned:
		style, word = Yellow, "Warning"
	case plan.Waived:
		style, word = Plain, "Waived"
	}
	where := ""
	if instance.File != "" {
		where = fmt.Sprintf(" (%s line %d)", instance.File, instance.Line)
	}
	p.line(style, "%s: %s on %s%s", word, check.Address.Name, instance.Address.ToDisplay, where)
	for _, problem := range instance.Problems {
		p.line(Plain, "  %s", problem.Message)
	}
	p.gap()
}

func counted(count int, one, many string) string {
	if count == 1 {
		return "1 " + one
	}
	return fmt.Sprint(count, " ", many)
}

const approveCommand = "sandform approve -key=KEY"

// approvalSummary holds no untrusted text.
func approvalSummary(a *plan.Approval) string {
	signatures, changes := counted(a.Required, "signature", "signatures"), counted(len(a.Gated), "change", "changes")
	if a.Pending() {
		return fmt.Sprintf("Approval pending: %d of %s lacking, for %s.", a.Required-len(a.Signers), signatures, changes)
	}
	return fmt.Sprintf("Approved: %d of %s, for %s.", len(a.Signers), signatures, changes)
}

func (p *printer) approval(a *plan.Approval) {
	if a == nil {
		return
	}
	style := Green
	if a.Pending() {
		style = Yellow
	}
	p.line(style, "%s", approvalSummary(a))
	for _, address := range a.Gated {
		p.line(Plain, "  For:        %s", address)
	}
	for _, signer := range a.Signers {
		p.line(Plain, "  Signed by:  %s", signer)
	}
	for _, why := range a.Ignored {
		p.line(Plain, "  Ignored:    %s", why)
	}
	if a.Pending() {
		p.line(Plain, "  Approve it: %s", approveCommand)
	}
}

// HasChanges reports whether the document plans anything: for a resource, an address, the guardrails or an output.
func HasChanges(d *plan.Document) bool {
	for _, values := range d.OutputChanges {
		if !slices.Contains(values.Actions, plan.NoOp) {
			return true
		}
	}
	return slices.ContainsFunc(d.ResourceChanges, func(r plan.ResourceChange) bool { return r.Action() != plan.NoOp || r.PreviousAddress != "" })
}

// summary holds no untrusted text.
func summary(d *plan.Document) string {
	var sentences []string
	say := func(count int, one, many string) {
		if count > 0 {
			sentences = append(sentences, counted(count, one, many)+".")
		}
	}
	moved, forgotten := 0, 0
	for _, r := range d.ResourceChanges {
		if r.PreviousAddress != "" {
			moved++
		}
		if r.Action() == plan.Forget {
			forgotten++
		}
	}
	totals := d.Totals()
	switch {
	case d.Mode == plan.ModeDrift && len(d.ResourceDrift)+len(d.BaselineDrift) == 0:
		sentences = []string{"No drift."}
	case d.Mode == plan.ModeDrift:
		sentences = []string{"Drift:"}
	case !HasChanges(d):
		sentences = []string{"No changes."}
	default:
		sentences = []string{fmt.Sprintf("Plan: %d to add, %d to change, %d to destroy.", totals.Add, totals.Change, totals.Destroy)}
	}
	say(moved, "to move", "to move")
	say(forgotten, "to forget", "to forget")
	say(totals.Widening, "change widens access", "changes widen access")

	strays, missing := 0, 0
	for _, r := range d.ResourceDrift {
		if r.Type == plan.TypeStray {
			strays++
		}
	}
	for _, b := range d.BaselineDrift {
		if b.Missing {
			missing++
		}
	}
	say(len(d.ResourceDrift)-strays, "object has drifted", "objects have drifted")
	say(strays, "stray", "strays")
	say(len(d.BaselineDrift)-missing, "sandbox left its baseline", "sandboxes left their baselines")
	say(missing, "sandbox has no baseline", "sandboxes have no baseline")
	return strings.Join(sentences, " ")
}
