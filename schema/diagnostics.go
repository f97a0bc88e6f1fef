package schema

import (
	"fmt"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

// Sources holds parsed files by the name that their diagnostics use.
type Sources map[string]*hcl.File

// Mistakes is an error that lists everything wrong with a configuration.
type Mistakes struct {
	Diagnostics hcl.Diagnostics
	Sources     Sources
}

// Error shows each mistake with its source lines.
func (m *Mistakes) Error() string {
	const most, widest = 200, 400
	var all strings.Builder
	writer := hcl.NewDiagnosticTextWriter(&all, m.Sources, 0, false)
	_ = writer.WriteDiagnostics(m.Diagnostics[:min(len(m.Diagnostics), most)]) // a Builder cannot fail
	if more := len(m.Diagnostics) - most; more > 0 {
		fmt.Fprintf(&all, "And %d more.", more)
	}
	lines := strings.Split(strings.TrimSpace(all.String()), "\n")
	for i, line := range lines {
		if len(line) > widest && line[0] == ' ' {
			lines[i] = strings.ToValidUTF8(line[:widest], "") + "…"
		}
	}
	return strings.Join(lines, "\n")
}

// Mistake returns an error diagnostic. The detail says what to do.
func Mistake(at *hcl.Range, summary, detail string, args ...any) *hcl.Diagnostic {
	return &hcl.Diagnostic{Severity: hcl.DiagError, Subject: at, Summary: summary, Detail: fmt.Sprintf(detail, args...)}
}

// Sentence starts an error's text with a capital and ends it with a full stop.
func Sentence(err error) string {
	text := err.Error()
	if first, _, _ := strings.Cut(text, " "); strings.Trim(first, "abcdefghijklmnopqrstuvwxyz") == "" && first != "" {
		text = strings.ToUpper(text[:1]) + text[1:]
	}
	if strings.HasSuffix(text, ".") || strings.HasSuffix(text, "?") {
		return text
	}
	return text + "."
}

// Report collects diagnostics, and keeps one of each however many instances repeat it.
type Report struct {
	Diagnostics hcl.Diagnostics
	seen        map[string]bool
}

// Add adds the diagnostics that are new.
func (r *Report) Add(diagnostics ...*hcl.Diagnostic) {
	for _, diagnostic := range diagnostics {
		if diagnostic.Subject != nil && diagnostic.Subject.Filename == "" { // a flag, or a block that no file has
			diagnostic.Subject, diagnostic.Context = nil, nil
		}
		key := diagnostic.Summary + diagnostic.Detail
		if diagnostic.Subject != nil {
			key = diagnostic.Summary + diagnostic.Subject.String()
		}
		if r.seen == nil {
			r.seen = map[string]bool{}
		}
		if !r.seen[key] {
			r.seen[key] = true
			r.Diagnostics = append(r.Diagnostics, diagnostic)
		}
	}
}

// worthAHint reports whether to search so many names for a hint. Thousands of mistakes among thousands of names would take minutes.
func (r *Report) worthAHint(at *hcl.Range, summary string, names int) bool {
	const mostComparisons = 100_000
	return len(r.Diagnostics)*names < mostComparisons && !r.seen[summary+at.String()]
}

// Fail adds a Mistake.
func (r *Report) Fail(at *hcl.Range, summary, detail string, args ...any) {
	r.Add(Mistake(at, summary, detail, args...))
}
