package printable

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"

	_ "github.com/sandform/sandform/internal/seeded"
)

func TestLine(t *testing.T) {
	if got, want := Line("é \x1b[2J\u009b\u202e\n\xff"), `é \x1b[2J\u009b\u202e\n\xff`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAStreamIsInertHoweverItIsCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		input := strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{"a", "\n", "\x1b", "€", "\xe2", "\x9b", "\u009b", "😀"})).Draw(t, "input"), "")
		var out strings.Builder
		writer := Writer(&out)
		for rest := input; rest != ""; {
			size := rapid.IntRange(1, len(rest)).Draw(t, "size")
			_, _ = writer.Write([]byte(rest[:size]))
			rest = rest[size:]
		}
		writer.Close()
		got := out.String()
		if got != Text(input) || !utf8.ValidString(got) || strings.ContainsFunc(got, func(r rune) bool { return unicode.IsControl(r) && r != '\n' }) {
			t.Fatalf("%q became %q", input, got)
		}
	})
}
