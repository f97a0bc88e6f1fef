// Package render prints a plan's document for people.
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
	p.summary(d)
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

func (p *printer) drift(r plan.ResourceChange) {
	switch {
	case r.Type == plan.TypeStray:
		p.line(Bold, "  # %s is a stray, which Sandform never changes or deletes", r.Name)
	case r.Action() == plan.Delete:
		p.line(Bold, "  # %s has been removed outside Sandform", r.Address)
	default:
		p.line(Bold, "  # %s has drifted", r.Address)
	}
	p.body("~", Yellow, r, false)
}

func (p *printer) change(r plan.ResourceChange) {
	causes := make([]string, len(r.Causes))
	for i, cause := range r.Causes {
		causes[i] = string(cause)
	}
	heading := func(what string) { p.line(Bold, "  # %s will be %s (%s)", r.Address, what, strings.Join(causes, ", ")) }
	switch r.Action() {
	case plan.Create:
		heading("created")
		p.body("+", Green, r, false)
	case plan.Update:
		heading("updated in place")
		p.body("~", Yellow, r, false)
	case plan.Replace:
		heading("replaced")
		p.body("-/+", Yellow, r, true)
	case plan.Delete:
		heading("destroyed")
		p.body("-", Red, r, false)
	case plan.NoOp:
		if r.Kept {
			p.line(Plain, "  # %s is kept for its data; -destroy-data deletes it", r.Address)
			p.body("", Plain, r, false)
		}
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
	p.line(style, "%3s %s %q {", sign, r.Type, cmp.Or(r.Name, r.Address.Key()))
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
		if access != schema.Same && !creating {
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

func (p *printer) baseline(b plan.BaselineDrift) {
	defer p.gap()
	address := shellQuote(string(b.Address))
	if b.Missing {
		p.line(Bold, "  # %s has no baseline", b.Address)
		p.line(Plain, "    Record one:      sandform baseline record %s", shellQuote(string(b.Address.Block())))
		p.line(Plain, "    Or approve it:   sandform baseline accept %s", address)
		return
	}
	p.line(Bold, "  # %s has left its baseline", b.Address)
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
