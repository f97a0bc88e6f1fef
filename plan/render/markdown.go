package render

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/plan"
)

// MarkdownLimit is the most bytes that Markdown writes. GitHub takes 65,536 characters; the rest is for the poster's own lines.
const MarkdownLimit = 65_000

// The shares of that limit, and the most of one line.
const (
	sectionLimit = 9_000
	widestLine   = 400
)

// Markdown prints a pull request's comment. Untrusted text appears only as code, where it can be no markup, link or mention.
func Markdown(w io.Writer, d *plan.Document, locate Locator) error {
	var out strings.Builder
	what := "plan"
	if d.Mode == plan.ModeDrift || d.Mode == plan.ModeDestroy {
		what = d.Mode
	}
	if d.Project != "" { // it may rest on a variable that has no value
		what += ": " + code(d.Project)
	}
	fmt.Fprintf(&out, "### Sandform %s\n\n**%s**\n", what, summary(d))
	if len(d.Checks) > 0 {
		fmt.Fprintf(&out, "\n%s\n", policySummary(d.Checks))
	}
	if d.Approval != nil {
		writeApproval(&out, d.Approval)
	}

	findings := slices.DeleteFunc(findingsOf(d, locate), func(f finding) bool { return f.rule == ruleApproval })
	sections := map[string][]string{}
	for _, f := range findings {
		if heading := sectionOf(f); heading != "" {
			sections[heading] = append(sections[heading], bullet(f))
		}
	}
	for _, heading := range []string{"Refused", "Widens access", "Drift", "Warnings"} {
		if bullets := sections[heading]; bullets != nil {
			fmt.Fprintf(&out, "\n#### %s\n\n", heading)
			writeList(&out, bullets, sectionLimit)
		}
	}
	writeDetails(&out, findings)
	_, err := io.WriteString(w, out.String())
	return err
}

// sectionOf returns the heading under which a finding shows unfolded, if it does.
func sectionOf(f finding) string {
	switch {
	case f.rule == ruleWidens:
		return "Widens access"
	case f.rule == ruleDrift, f.rule == ruleStray, f.rule == ruleBaseline:
		return "Drift"
	case f.severity == failure:
		return "Refused"
	case f.severity == warning:
		return "Warnings"
	}
	return ""
}

func writeApproval(out *strings.Builder, a *plan.Approval) {
	fmt.Fprintf(out, "\n**%s**", approvalSummary(a))
	if a.Pending() {
		fmt.Fprintf(out, " Run %s, and commit the file that it writes.", code(approveCommand))
	}
	out.WriteString("\n\n")
	list := func(label string, texts []string) {
		bullets := make([]string, len(texts))
		for i, text := range texts {
			bullets[i] = "- " + label + " " + code(text) + "\n"
		}
		writeList(out, bullets, sectionLimit/6)
	}
	gated := make([]string, len(a.Gated))
	for i, address := range a.Gated {
		gated[i] = string(address)
	}
	list("For", gated)
	list("Signed by", a.Signers)
	list("Ignored:", a.Ignored)
}

func bullet(f finding) string {
	text := "- " + f.predicate
	if f.subject != "" {
		text = "- " + code(f.subject) + " " + f.predicate
	}
	if f.File != "" {
		text += " (" + code(fmt.Sprint(f.File, ":", f.Line)) + ")"
	}
	var out strings.Builder
	out.WriteString(text + "\n")
	for i, line := range f.gist {
		if out.Len() > sectionLimit/3 {
			fmt.Fprintf(&out, "  - **and %d more**\n", len(f.gist)-i)
			break
		}
		out.WriteString("  - " + code(line) + "\n")
	}
	return out.String()
}

// writeList writes the bullets that fit, and counts the rest.
func writeList(out *strings.Builder, bullets []string, room int) {
	for i, bullet := range bullets {
		if room -= len(bullet); room < 0 {
			fmt.Fprintf(out, "- **and %d more**\n", len(bullets)-i)
			return
		}
		out.WriteString(bullet)
	}
}

func writeDetails(out *strings.Builder, findings []finding) {
	var lines []string
	for _, f := range findings {
		if len(f.detail) > 0 {
			lines = append(append(lines, f.detail...), "")
		}
	}
	if len(lines) == 0 {
		return
	}
	const closing = 200
	out.WriteString("\n<details><summary>Details</summary>\n\n```diff\n")
	lines, left := lines[:len(lines)-1], ""
	for i, line := range lines {
		if line = signFirst(inert(line)); out.Len()+len(line)+closing > MarkdownLimit {
			left = fmt.Sprintf("\n**%s left out, to fit in a comment.** `-format=text` has them all.\n", counted(len(lines)-i, "line is", "lines are"))
			break
		}
		out.WriteString(line + "\n")
	}
	out.WriteString("```\n\n</details>\n" + left)
}

// signFirst moves a line's sign to the margin, where diff highlighting looks for it.
func signFirst(line string) string {
	rest := strings.TrimLeft(line, " ")
	if sign, _, _ := strings.Cut(rest, " "); sign == "+" || sign == "-" {
		return sign + line[:len(line)-len(rest)] + rest[1:]
	}
	return line
}

// inert returns one short line with no two backticks in a row, so that it closes no code span or fence.
func inert(text string) string {
	return clip(strings.ReplaceAll(printable.Line(text), "``", "`\\x60"), widestLine)
}

func code(text string) string {
	if text = inert(text); strings.Contains(text, "`") || strings.TrimSpace(text) == "" {
		return "`` " + text + " ``"
	}
	return "`" + text + "`"
}
