package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/schema"
)

// Locator returns a file's path from the top of its repository, with slashes, or "" if it lies outside.
type Locator func(file string) string

type severity int

const (
	failure severity = iota
	warning
	notice
)

// The rules of the findings that are no policy's.
const (
	ruleWidens    = "access/widens"
	ruleChange    = "plan/change"
	ruleOutputs   = "plan/outputs"
	ruleUnchecked = "plan/unchecked"
	ruleErrored   = "plan/errored"
	ruleApproval  = "approval"
	ruleDrift     = "drift/object"
	ruleStray     = "drift/stray"
	ruleBaseline  = "drift/baseline"
)

// finding is one thing that a document has to say. Every format but text and JSON is made of these.
type finding struct {
	rule     string
	severity severity
	// subject is untrusted and predicate is not. Together they are a sentence.
	subject, predicate string
	// gist is the part of the detail that must not be overlooked, and detail is as in the text format. Both are untrusted.
	gist, detail []string
	plan.Place
}

func (f finding) title() string {
	return strings.TrimSpace(printable.Line(f.subject) + " " + f.predicate)
}

// message is the whole finding as lines of plain text.
func (f finding) message() string {
	const mostLines, widest = 100, 1000
	lines := []string{f.title() + "."}
	for i, line := range f.detail {
		if i == mostLines {
			lines = append(lines, fmt.Sprintf("and %d more lines; -json has them all", len(f.detail)-i))
			break
		} else if i > 0 || f.subject == "" { // otherwise it is the title again
			lines = append(lines, clip(line, widest))
		}
	}
	return strings.Join(lines, "\n")
}

// clip cuts a text to about that many bytes.
func clip(text string, most int) string {
	if len(text) <= most {
		return text
	}
	for !utf8.RuneStart(text[most]) && most > 0 {
		most--
	}
	return text[:most] + "…"
}

// findingsOf lists the gravest first, since every reader has a limit.
func findingsOf(d *plan.Document, locate Locator) []finding {
	var found []finding
	if d.Errored {
		found = append(found, finding{rule: ruleErrored, predicate: "The plan has errors and cannot be applied; the job's log has them"})
	}
	for _, check := range d.Checks {
		for _, instance := range check.Instances {
			found = append(found, verdictFinding(check, instance))
		}
	}
	if a := d.Approval; a != nil {
		f := finding{rule: ruleApproval, severity: notice, predicate: strings.TrimSuffix(approvalSummary(a), ".")}
		if f.detail = linesOf(func(p *printer) { p.approval(a) })[1:]; a.Pending() {
			f.severity = warning
		}
		if at := slices.IndexFunc(d.ResourceChanges, func(r plan.ResourceChange) bool { return len(a.Gated) > 0 && r.Address == a.Gated[0] }); at >= 0 {
			f.Place = d.ResourceChanges[at].Place
		}
		found = append(found, f)
	}
	for _, r := range d.ResourceChanges {
		if fate(r) != "" {
			found = append(found, changeFinding(r))
		}
	}
	found = append(found, driftFindings(d)...)
	if detail := linesOf(func(p *printer) { p.outputs(d.OutputChanges) }); detail != nil {
		found = append(found, finding{rule: ruleOutputs, severity: notice, predicate: "Outputs will change", detail: detail})
	}
	for _, what := range d.Unchecked {
		found = append(found, finding{rule: ruleUnchecked, severity: warning, subject: what, predicate: "was not checked"})
	}
	for i := range found {
		if f := &found[i]; f.File != "" {
			f.File = locate(f.File)
		}
	}
	slices.SortStableFunc(found, func(a, b finding) int { return cmp.Compare(a.severity, b.severity) })
	return found
}

func verdictFinding(check plan.Check, instance plan.CheckInstance) finding {
	f := finding{
		rule: check.Address.ToDisplay, subject: check.Address.Name + " on " + instance.Address.ToDisplay, predicate: "is refused",
		Place: plan.Place{File: instance.File, Line: instance.Line}, detail: linesOf(func(p *printer) { p.verdict(check, instance) }),
	}
	switch instance.Status {
	case plan.Warned:
		f.severity, f.predicate = warning, "has a warning"
	case plan.Waived:
		f.severity, f.predicate = notice, "is waived"
	case plan.Unknown:
		f.severity, f.predicate = notice, "will be judged at apply"
	}
	for _, problem := range instance.Problems {
		f.gist = append(f.gist, problem.Message)
	}
	return f
}

func changeFinding(r plan.ResourceChange) finding {
	f := finding{
		rule: ruleChange, severity: notice, subject: string(r.Address), predicate: fate(r), Place: r.Place,
		detail: linesOf(func(p *printer) { p.change(r) }),
	}
	if r.Access == schema.Widens {
		f.rule, f.severity, f.predicate, f.gist = ruleWidens, warning, f.predicate+", which widens access", append(widenings(r.Differences), r.Notes...)
	}
	return f
}

// widenings spells each value that widens access on a line of its own.
func widenings(differences []schema.Difference) (lines []string) {
	add := func(access schema.Access, path, before, after string) {
		if sign, _, value := transition(before, after); access == schema.Widens {
			lines = append(lines, sign+" "+path+" = "+value)
		}
	}
	for _, d := range differences {
		if d.Items == nil {
			add(d.Access, d.Path, d.Before, d.After)
		}
		for _, item := range d.Items {
			add(item.Access, strings.TrimSuffix(d.Path+"."+item.Key, "."), item.Before, item.After)
		}
	}
	return lines
}

// driftFindings are failures where drift is what was asked about.
func driftFindings(d *plan.Document) (found []finding) {
	level := warning
	if d.Mode == plan.ModeDrift {
		level = failure
	}
	for _, r := range d.ResourceDrift {
		f := finding{rule: ruleDrift, severity: level, Place: r.Place, gist: widenings(r.Differences), detail: linesOf(func(p *printer) { p.drift(r) })}
		if f.subject, f.predicate = driftTitle(r); r.Type == plan.TypeStray {
			f.rule = ruleStray
		}
		found = append(found, f)
	}
	for _, b := range d.BaselineDrift {
		f := finding{
			rule: ruleBaseline, severity: level, subject: string(b.Address), predicate: baselineTitle(b), Place: b.Place,
			detail: linesOf(func(p *printer) { p.baseline(b) }),
		}
		for _, departure := range b.Departures {
			f.gist = append(f.gist, departure.Change+" "+departure.Kind+" "+departure.Name)
		}
		found = append(found, f)
	}
	return found
}
