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
	counts := map[plan.Status]int{}
	for _, check := range checks {
		counts[plan.Pass] += check.Passed
		for _, instance := range check.Instances {
			counts[instance.Status]++
			p.verdict(check, instance)
		}
	}
	if len(checks) == 0 {
		return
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
	p.line(Bold, "Policy: %s.", strings.Join(parts, ", "))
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

func (p *printer) summary(d *plan.Document) {
	var sentences []string
	say := func(count int, one, many string) {
		if count == 1 {
			sentences = append(sentences, "1 "+one+".")
		} else if count > 1 {
			sentences = append(sentences, fmt.Sprintf("%d %s.", count, many))
		}
	}
	totals := d.Totals()
	outputsChange := false
	for _, values := range d.OutputChanges {
		outputsChange = outputsChange || !slices.Contains(values.Actions, plan.NoOp)
	}
	switch {
	case d.Mode == plan.ModeDrift && len(d.ResourceDrift)+len(d.BaselineDrift) == 0:
		sentences = []string{"No drift."}
	case d.Mode == plan.ModeDrift:
		sentences = []string{"Drift:"}
	case totals == plan.Totals{} && !outputsChange:
		sentences = []string{"No changes."}
	default:
		sentences = []string{fmt.Sprintf("Plan: %d to add, %d to change, %d to destroy.", totals.Add, totals.Change, totals.Destroy)}
	}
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
	p.line(Bold, "%s", strings.Join(sentences, " "))
}
