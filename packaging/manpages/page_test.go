package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestPagesOfTheRealProgram(t *testing.T) {
	dir := t.TempDir()
	m := manual{binary: filepath.Join(dir, "sandform.exe"), dir: dir, version: "1.2.3", date: "2020-01-02"}
	if output, err := exec.CommandContext(t.Context(), "go", "build", "-o", m.binary, "../../cmd/sandform").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	if err := m.write(t.Context(), []string{"sandform"}); err != nil {
		t.Fatal(err)
	}
	for page, want := range map[string]string{
		"sandform":                 `sandform\-plan(1)`,
		"sandform-run":             ".TP\n\\fB\\-read PATH\\fR\nlet it read PATH\n",
		"sandform-plan":            `\fB\-h, \-help\fR`,
		"sandform-baseline-record": ".SH SEE ALSO\nsandform\\-baseline(1)\n",
	} {
		if text, err := os.ReadFile(filepath.Join(dir, page+".1")); !strings.Contains(string(text), want) {
			t.Errorf("%s lacks %q: %v\n%s", page, want, err, text)
		}
	}
}

func TestTextIsNoRequest(t *testing.T) {
	if got, want := escape(".so a\n.py-sandboxes\n'\\n"), `\&.so a`+"\n"+`\&.py\-sandboxes`+"\n"+`\(aq\en`; got != want {
		t.Errorf("%q is not %q", got, want)
	}
}
