package render

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/renderer/html"
	"pgregory.net/rapid"

	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/internal/printable"
	_ "github.com/sandform/sandform/internal/seeded"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/schema"
)

// everything returns a document with one of each thing, and text wherever a configuration or a sandbox has a say.
func everything(text func() string) *plan.Document {
	address := func() schema.Address { return schema.Address(text()) }
	place := func() plan.Place { return plan.Place{File: text(), Line: 7} }
	change := func(kind string, access schema.Access, actions ...plan.Action) plan.ResourceChange {
		return plan.ResourceChange{
			Address: address(), Type: kind, Name: text(), Access: access, Change: plan.Values{Actions: actions}, Notes: []string{text()}, Place: place(),
			Differences: []schema.Difference{
				{Path: "user", Before: text(), After: text(), Access: access},
				{Path: "env", Items: []schema.Item{{Key: text(), After: text(), Access: access}}, Access: access},
			},
		}
	}
	gated, moved := change("sandbox", schema.Widens, plan.Delete, plan.Create), change("volume", schema.Same, plan.NoOp)
	moved.PreviousAddress = address()
	verdict := func(status plan.Status) plan.CheckInstance {
		return plan.CheckInstance{
			Address: plan.CheckAddress{ToDisplay: text()}, Status: status, Problems: []plan.CheckProblem{{Message: text()}}, File: text(), Line: 3,
		}
	}
	return &plan.Document{
		Project: text(), Mode: plan.ModePlan, Unchecked: []string{text()},
		ResourceChanges: []plan.ResourceChange{
			gated, change(plan.TypeProject, schema.Widens, plan.Update),
			change("sandbox", schema.Same, plan.Forget), moved,
		},
		ResourceDrift: []plan.ResourceChange{change("sandbox", schema.Widens, plan.Update), change(plan.TypeStray, schema.Widens, plan.Create)},
		BaselineDrift: []plan.BaselineDrift{
			{Address: address(), Place: place(), Departures: []audit.Departure{{Change: "added", Kind: "file", Name: text(), Detail: text()}}},
		},
		OutputChanges: map[string]plan.Values{text(): {Actions: []plan.Action{plan.Create}}},
		Checks: []plan.Check{{
			Address: plan.CheckAddress{Name: text(), ToDisplay: text()}, Status: plan.Fail,
			Instances: []plan.CheckInstance{verdict(plan.Fail), verdict(plan.Warned), verdict(plan.Waived), verdict(plan.Unknown)},
		}},
		Approval: &plan.Approval{Required: 3, Gated: []schema.Address{gated.Address}, Signers: []string{text()}, Ignored: []string{text()}},
	}
}

func asIs(file string) string { return file }

func rendered(t rapid.TB, format string, d *plan.Document) string {
	var out strings.Builder
	var err error
	switch format {
	case "text":
		err = Text(&out, d, false)
	case "markdown":
		err = Markdown(&out, d, asIs)
	case "github":
		err = GitHub(&out, d, asIs)
	case "junit":
		err = JUnit(&out, d, asIs)
	case "sarif":
		err = json.NewEncoder(&out).Encode(SARIF(d, asIs, "1"))
	}
	if err != nil {
		t.Fatal(err)
	}
	return out.String()
}

var formats = []string{"text", "markdown", "github", "junit", "sarif"}

func TestEveryFormatShowsEverything(t *testing.T) {
	count := 0
	d := everything(func() string { count++; return fmt.Sprintf("text%03d", count) })
	for _, format := range formats {
		out := rendered(t, format, d)
		for _, want := range []string{
			"2 of 3 signatures lacking", approveCommand, string(d.Approval.Gated[0]), d.Approval.Signers[0], d.Approval.Ignored[0],
			"will have its guardrails changed", "will be forgotten", "will be moved", "moved from " + string(d.ResourceChanges[3].PreviousAddress),
			d.ResourceChanges[1].Differences[1].Items[0].After, d.ResourceDrift[1].Name, d.BaselineDrift[0].Departures[0].Name,
			d.Checks[0].Instances[0].Problems[0].Message, d.Checks[0].Instances[2].Problems[0].Message, d.Unchecked[0], "widens access",
		} {
			if !strings.Contains(out, want) {
				t.Errorf("%s lacks %q:\n%s", format, want, out)
			}
		}
	}
	unfolded, _, _ := strings.Cut(rendered(t, "markdown", d), "<details>")
	if !strings.Contains(unfolded, d.ResourceChanges[0].Differences[1].Items[0].After) || strings.Contains(unfolded, string(d.ResourceChanges[2].Address)) {
		t.Errorf("what widens, and no other change, comes before the fold:\n%s", unfolded)
	}
	if !strings.Contains(unfolded, d.ResourceChanges[0].Notes[0]) {
		t.Errorf("a reason that no field shows is folded away:\n%s", unfolded)
	}
}

// markup returns the rendered comment with no code in it.
func markup(t rapid.TB, comment string) string {
	var out bytes.Buffer
	if err := goldmark.New(goldmark.WithExtensions(extension.GFM), goldmark.WithRendererOptions(html.WithUnsafe())).Convert([]byte(comment), &out); err != nil {
		t.Fatal(err)
	}
	return regexp.MustCompile(`(<code[^>]*>)[^<]*`).ReplaceAllString(out.String(), "$1")
}

// outlineOf returns all of an output but the text in it.
func outlineOf(t rapid.TB, format, out string) (outline []string) {
	switch format {
	case "text":
		return []string{fmt.Sprint(strings.Count(out, "\n"), " lines")}
	case "markdown":
		return []string{markup(t, out)}
	case "github":
		command := regexp.MustCompile(`^::(\w+) (?:(file)=[^,:]*,line=(\d+),)?title=[^,:]*::(?:[^%]|%25|%0A)*\n$`)
		for line := range strings.Lines(out) {
			outline = append(outline, command.ReplaceAllString(line, "$1 $2 $3"))
		}
	case "junit":
		for decoder := xml.NewDecoder(strings.NewReader(out)); ; {
			token, err := decoder.Token()
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				t.Fatal(err)
			} else if start, opens := token.(xml.StartElement); opens {
				outline = append(outline, fmt.Sprint(start.Name, len(start.Attr)))
			}
		}
	case "sarif":
		var log SARIFLog
		if err := json.Unmarshal([]byte(out), &log); err != nil {
			t.Fatal(err)
		}
		for _, result := range log.Runs[0].Results {
			bare := strings.NewReplacer("{{", "", "}}", "").Replace(result.Message.Text)
			uri, err := url.Parse(result.Locations[0].Physical.Artifact.URI)
			outline = append(outline, fmt.Sprint(result.Level, strings.ContainsAny(bare, "{}"), strings.Contains(bare, "]("), err, uri.Scheme+uri.Fragment+uri.RawQuery))
		}
	}
	return outline
}

func hostile() *rapid.Generator[string] {
	pieces := strings.Split("`,``,```,~~~,\n,\r,\n\n,\x1b[2J,\x00,\xff,\u202e,\u2028,\ufffe, ,    ,\t,\\,|,*,_,#,- ,> ,<b>,</details>,<!--,]]>,&amp;,@someone,#1,"+
		`[a](https://a.test),https://a.test,::error::,%0A,%,:,{0},},",',?,;,é,style,-->`, ",")
	piece := rapid.OneOf(rapid.SampledFrom(append(pieces, ",", strings.Repeat("`", 300))), rapid.StringN(1, 2, -1))
	return rapid.Map(rapid.SliceOfN(piece, 1, 5), func(pieces []string) string { return strings.Join(pieces, "") })
}

func TestTextStaysText(t *testing.T) {
	harmless := everything(func() string { return "a" })
	rapid.Check(t, func(t *rapid.T) {
		d := everything(func() string { return hostile().Draw(t, "text") })
		for _, format := range formats {
			out := rendered(t, format, d)
			if out != printable.Text(out) {
				t.Fatalf("%s has a character that a terminal would act on: %q", format, out)
			}
			if got, want := outlineOf(t, format, out), outlineOf(t, format, rendered(t, format, harmless)); fmt.Sprint(got) != fmt.Sprint(want) {
				t.Fatalf("text has changed the outline of %s to\n%s\nfrom\n%s", format, got, want)
			}
		}
	})
}

func TestTextStaysTextInAGraph(t *testing.T) {
	mermaid := regexp.MustCompile(`^flowchart LR\n  n0\["([\pL\pN./ :()-]|#\d+;)+"\]\n$`)
	dot := regexp.MustCompile(`^digraph sandform \{\n  rankdir=LR;\n  n0 \[label="([^"\\&\n]|\\\\|\\"|&amp;)+", shape=box\];\n\}\n$`)
	rapid.Check(t, func(t *rapid.T) {
		g := &Graph{nodes: []node{{shapeSandbox, hostile().Draw(t, "label")}}}
		for grammar, draw := range map[*regexp.Regexp]func(io.Writer) error{mermaid: g.Mermaid, dot: g.DOT} {
			var out strings.Builder
			if err := draw(&out); err != nil || !grammar.MatchString(out.String()) {
				t.Fatalf("%v: %s", err, &out)
			}
		}
	})
}

func TestAHugePlanFitsInAComment(t *testing.T) {
	for _, size := range []int{5, 5000} {
		text := func() string { return strings.Repeat("é`", size) }
		d := everything(text)
		for range 300 {
			more := everything(text)
			d.ResourceChanges, d.ResourceDrift = append(d.ResourceChanges, more.ResourceChanges...), append(d.ResourceDrift, more.ResourceDrift...)
			d.Checks, d.Approval.Ignored = append(d.Checks, more.Checks...), append(d.Approval.Ignored, text())
			if size > 5 && len(d.Checks) > 20 {
				break
			}
		}
		out := rendered(t, "markdown", d)
		if len(out) > MarkdownLimit || !utf8.ValidString(out) {
			t.Errorf("it has %d bytes, or a broken character", len(out))
		}
		for _, want := range []string{"changes widen access", "<h4>Widens access</h4>", " more</strong>", "</pre>\n</details>", "lines are left out"} {
			if !strings.Contains(markup(t, out), want) {
				t.Errorf("it lacks %q", want)
			}
		}
	}
}
