package scan

import (
	"encoding/json"
	"errors"
	"io"
	"path"
	"strings"
	"testing"

	"github.com/bmatcuk/doublestar/v4"
	"pgregory.net/rapid"

	_ "github.com/sandform/sandform/internal/seeded"
)

func TestTextSurvivesJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := Text(rapid.OneOf(rapid.String(), rapid.StringMatching(`[\\x0-9"]*`)).Draw(t, "text"))
		text += Text(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes"))
		var back Text
		data, _ := json.Marshal(text)
		if err := json.Unmarshal(data, &back); err != nil || back != text {
			t.Fatalf("%q came back from %s as %q: %v", text, data, back, err)
		}
	})
}

func TestIgnoresAgreesWithDoublestar(t *testing.T) {
	pathOf := func(steps ...string) *rapid.Generator[string] {
		return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(steps), 1, 4),
			func(steps []string) string { return "/" + strings.Join(steps, "/") })
	}
	patterns := pathOf("a", "b", "*", "**", "?b", "a*", "[ab]", "[!a]", "[a-]", "{a,b/a}", "{a,{b,ab}}", `\*`, "[{,]")
	names := pathOf("a", "b", "ab", "*", "-", ",")
	rapid.Check(t, func(t *rapid.T) {
		pattern := patterns.Draw(t, "pattern")
		for _, name := range rapid.SliceOfN(names, 20, 20).Draw(t, "names") {
			want := false
			for above := name; above != "/"; above = path.Dir(above) {
				// A trailing ** also matches nothing, which doublestar misses after a wildcard.
				for shorter, more := pattern, true; more; shorter, more = strings.CutSuffix(shorter, "/**") {
					want = want || doublestar.MatchUnvalidated(shorter, above)
				}
			}
			if got := Ignores([]string{pattern}).Match(name); got != want {
				t.Fatalf("%s on %s: %v", pattern, name, got)
			}
		}
	})
}

type endless string

func (e endless) Read(p []byte) (int, error) {
	return copy(p, strings.Repeat(string(e), len(p)/len(e))), nil
}

func TestReportTakesOnlyAWholeAndBoundedStream(t *testing.T) {
	for name, stream := range map[string]io.Reader{
		"cut short":   strings.NewReader(`{"mount":"/"}` + "\n"),
		"garbled":     strings.NewReader("<html>\n"),
		"a long line": endless("x"),
	} {
		if new(Report).Read(stream) == nil {
			t.Errorf("%s: no error", name)
		}
	}
	if err := new(Report).Read(endless("{}\n")); !errors.Is(err, ErrTooMuch) {
		t.Errorf("a flood: %v", err)
	}
}
