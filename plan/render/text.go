// Package render prints a plan's document: as text for a terminal, and in the formats that CI systems read.
package render

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/schema"
)

// Style is a terminal attribute.
type Style string

// The styles in use.
const (
	Plain  Style = ""
	Bold   Style = "1"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
)

// Paint returns text in the style, if colour is on.
func (s Style) Paint(colour bool, text string) string {
	if !colour || s == Plain {
		return text
	}
	return "\x1b[" + string(s) + "m" + text + "\x1b[0m"
}

type printer struct {
	out    *bufio.Writer
	colour bool
}

// line is the only way out, and escapes all that it prints.
func (p *printer) line(style Style, format string, args ...any) {
	fmt.Fprintln(p.out, style.Paint(p.colour, printable.Line(fmt.Sprintf(format, args...))))
}

func (p *printer) gap() { fmt.Fprintln(p.out) }

// linesOf returns the plain text that a part of the printer makes.
func linesOf(part func(*printer)) []string {
	var text strings.Builder
	p := &printer{out: bufio.NewWriter(&text)}
	part(p)
	p.out.Flush()
	if text.Len() == 0 {
		return nil
	}
	return strings.Split(strings.TrimRight(text.String(), "\n"), "\n")
}

// Text prints the document.
func Text(w io.Writer, d *plan.Document, colour bool) error {
	p := &printer{out: bufio.NewWriter(w), colour: colour}
	for _, r := range d.ResourceDrift {
		p.drift(r)
	}
	for _, r := range d.ResourceChanges {
		p.change(r)
	}
	for _, b := range d.BaselineDrift {
		p.baseline(b)
	}
	p.outputs(d.OutputChanges)
	for _, what := range d.Unchecked {
		p.line(Yellow, "Not checked: %s.", what)
	}
	p.checks(d.Checks)
	p.approval(d.Approval)
	p.line(Bold, "%s", summary(d))
	return p.out.Flush()
}

// Checks prints only the outcome of the policies.
func Checks(w io.Writer, checks []plan.Check, colour bool) error {
	p := &printer{out: bufio.NewWriter(w), colour: colour}
	p.checks(checks)
	return p.out.Flush()
}

// Spec prints one resource's settings.
func Spec(w io.Writer, address schema.Address, spec schema.Spec) error {
	p := &printer{out: bufio.NewWriter(w)}
	p.line(Plain, "# %s", address)
	for _, d := range schema.Diff(schema.Spec{}, spec) {
		if d.Items == nil {
			p.line(Plain, "  %s = %s", d.Path, d.After)
		}
		for _, item := range d.Items {
			p.line(Plain, "  %s = %s", strings.TrimSuffix(d.Path+"."+item.Key, "."), item.After)
		}
	}
	p.gap()
	return p.out.Flush()
}

// driftTitle returns what has drifted, which is untrusted, and how, which is not.
func driftTitle(r plan.ResourceChange) (subject, predicate string) {
	switch {
	case r.Type == plan.TypeStray:
		return r.Name, "is a stray, which Sandform never changes or deletes"
	case r.Action() == plan.Delete:
		return string(r.Address), "has been removed outside Sandform"
	}
	return string(r.Address), "has drifted"
}

func (p *printer) drift(r plan.ResourceChange) {
	subject, predicate := driftTitle(r)
	p.line(Bold, "  # %s %s", subject, predicate)
	p.body("~", Yellow, r, false)
}

// fate says what a change does to its resource, or nothing if there is nothing to show.
func fate(r plan.ResourceChange) string {
	switch action := r.Action(); {
	case r.Type == plan.TypeProject && action != plan.NoOp:
		return "will have its guardrails changed"
	case action == plan.Create:
		return "will be created"
	case action == plan.Update:
		return "will be updated in place"
	case action == plan.Replace:
		return "will be replaced"
	case action == plan.Delete:
		return "will be destroyed"
	case action == plan.Forget:
		return "will be forgotten, and left as it is"
	case r.Kept:
		return "is kept for its data; -destroy-data deletes it"
	case r.PreviousAddress != "":
		return "will be moved"
	}
	return ""
}

func (p *printer) change(r plan.ResourceChange) {
	heading := fate(r)
	if heading == "" {
		return
	}
	causes := make([]string, len(r.Causes))
	for i, cause := range r.Causes {
		causes[i] = string(cause)
	}
	if len(causes) > 0 && !r.Kept {
		heading += " (" + strings.Join(causes, ", ") + ")"
	}
	weight := Bold
	if r.Kept {
		weight = Plain
	}
	p.line(weight, "  # %s %s", r.Address, heading)
	if r.PreviousAddress != "" {
		p.line(Plain, "  # (moved from %s)", r.PreviousAddress)
	}
	switch action := r.Action(); {
	case r.Type == plan.TypeProject:
		p.body("~", Yellow, r, false)
	case action == plan.Create:
		p.body("+", Green, r, false)
	case action == plan.Replace:
		p.body("-/+", Yellow, r, true)
	case action == plan.Delete:
		p.body("-", Red, r, false)
	default:
		p.body("~", Yellow, r, false)
	}
}

func (p *printer) body(sign string, style Style, r plan.ResourceChange, replacing bool) {
	defer p.gap()
	for _, note := range r.Notes {
		p.line(Plain, "  # (%s)", note)
	}
	if len(r.Differences) == 0 {
		return
	}
	if r.Type == plan.TypeProject {
		p.line(style, "%3s %s {", sign, r.Type)
	} else {
		p.line(style, "%3s %s %q {", sign, r.Type, cmp.Or(r.Name, r.Address.Key()))
	}
	width := 0
	for _, d := range r.Differences {
		width = max(width, len(d.Path))
	}
	for _, d := range r.Differences {
		p.difference(d, width, sign == "+", replacing && d.Replaces)
	}
	p.line(Plain, "    }")
}

func (p *printer) difference(d schema.Difference, width int, creating, forces bool) {
	remark := func(access schema.Access, others ...string) string {
		if access != schema.Same && access != "" && !creating {
			others = append(others, string(access)+" access")
		}
		if len(others) == 0 {
			return ""
		}
		return " # " + strings.Join(others, "; ")
	}
	var replacement []string
	if forces {
		replacement = []string{"forces replacement"}
	}
	if d.Items == nil {
		sign, style, value := transition(d.Before, d.After)
		if sign == "-" {
			value += " -> null"
		}
		p.line(style, "      %s %-*s = %s%s", sign, width, d.Path, value, remark(d.Access, replacement...))
		return
	}

	sign, style, brackets := "~", Yellow, "[]"
	if creating {
		sign, style = "+", Green
	}
	if d.Items[0].Key != "" {
		brackets = "{}"
	}
	p.line(style, "      %s %-*s = %c%s", sign, width, d.Path, brackets[0], remark(schema.Same, replacement...))
	for _, item := range d.Items {
		switch sign, style, value := transition(item.Before, item.After); {
		case item.Key != "":
			p.line(style, "          %s %s = %s%s", sign, item.Key, value, remark(item.Access))
		case item.Before == item.After:
			p.line(style, "          ~ %s,%s", item.After, remark(item.Access, "its value has changed"))
		default:
			p.line(style, "          %s %s,%s", sign, value, remark(item.Access))
		}
	}
	p.line(Plain, "        %c", brackets[1])
}

func transition(before, after string) (sign string, style Style, value string) {
	switch {
	case before == "":
		return "+", Green, after
	case after == "":
		return "-", Red, before
	}
	return "~", Yellow, before + " -> " + after
}

func baselineTitle(b plan.BaselineDrift) string {
	if b.Missing {
		return "has no baseline"
	}
	return "has left its baseline"
}

func (p *printer) baseline(b plan.BaselineDrift) {
	defer p.gap()
	p.line(Bold, "  # %s %s", b.Address, baselineTitle(b))
	address := shellQuote(string(b.Address))
	if b.Missing {
		p.line(Plain, "    Record one:      sandform baseline record %s", shellQuote(string(b.Address.Block())))
		p.line(Plain, "    Or approve it:   sandform baseline accept %s", address)
		return
	}
	const most = 50
	shown, width := b.Departures[:min(len(b.Departures), most)], 0
	for _, d := range shown {
		width = max(width, min(len(printable.Line(d.Name)), 40))
	}
	for _, d := range shown {
		text := printable.Line(d.Name)
		if d.Detail != "" {
			text = fmt.Sprintf("%-*s (%s)", width, text, d.Detail)
		}
		sign := cmp.Or(map[string]string{"added": "+", "removed": "-", "changed": "~"}[d.Change], "?")
		p.line(Red, "      %s %-7s %s", sign, d.Kind, text)
	}
	if more := len(b.Departures) - most; more > 0 {
		p.line(Red, "      and %d more; -json lists them all", more)
	}
	p.line(Plain, "    Replace it:  sandform apply -replace=%s", address)
	if b.Stopped {
		p.line(Plain, "    It stays stopped until then.")
	} else {
		p.line(Plain, "    Or approve:  sandform baseline accept %s", address)
	}
}

func shellQuote(word string) string {
	if !strings.ContainsAny(word, `["`) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

func (p *printer) outputs(changes map[string]plan.Values) {
	first := true
	for _, name := range slices.Sorted(maps.Keys(changes)) {
		values := changes[name]
		if len(values.Actions) != 1 || values.Actions[0] == plan.NoOp {
			continue
		}
		spell := func(v plan.Value) string {
			text, _ := v.MarshalJSON() // it came from JSON
			if values.Sensitive {
				return "(sensitive)"
			}
			return compact(text)
		}
		before, after := spell(values.Before), spell(values.After)
		if !values.AfterUnknown.IsZero() {
			after = "(known after apply)"
		}
		switch values.Actions[0] {
		case plan.Create:
			before = ""
		case plan.Delete:
			after = ""
		}
		if first {
			p.line(Bold, "  # outputs")
			first = false
			defer p.gap()
		}
		sign, style, value := transition(before, after)
		p.line(style, "  %s %s = %s", sign, name, value)
	}
}
