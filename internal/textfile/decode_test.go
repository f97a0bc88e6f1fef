package textfile

import (
	"os"
	"path/filepath"
	"testing"
)

func TestLoneCarriageReturns(t *testing.T) {
	for raw, want := range map[string]struct{ text, value string }{
		"# a\rb\r":      {"# a\nb\n", "# a\rb"},
		"# a\rb\r\n":    {"# a\nb\n", "# a\rb"}, // after a tool has added a last LF
		"a\rb\nc\r\n\n": {"a\rb\nc\n\n", "a\rb\nc"},
	} {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, []byte(raw), 0o600); err != nil {
			t.Fatal(err)
		}
		text, _ := Read(path)
		value, _ := ReadValue(path)
		if string(text) != want.text || string(value) != want.value {
			t.Errorf("%q reads as %q, and as the value %q", raw, text, value)
		}
	}
}
