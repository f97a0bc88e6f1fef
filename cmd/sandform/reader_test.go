//go:build unix

package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// readerCommands let a script do what a reader of the manual does. PAGE is a file's name without .md, and 'TEXT' picks the block that holds it.
var readerCommands = map[string]func(*testscript.TestScript, []string){
	// rename OLD NEW changes a name in all that is saved or typed from here on, so that it leads to the test's own object, image or mock.
	"rename": func(ts *testscript.TestScript, args []string) {
		ts.Setenv("RENAMED", ts.Getenv("RENAMED")+args[0]+"\t"+args[1]+"\t")
	},
	// save PAGE 'TEXT' FILE writes a block to a file, in place of the word BLOCK if the file exists. HCL is validated, and Go built as $WORK/program.
	"save": save,
	// type PAGE 'TEXT' runs a block's commands in order, and answers yes. Each must print what is shown, and succeed unless its comment says "exits with N".
	"type": func(ts *testscript.TestScript, args []string) {
		block := renamedSnippet(ts, args[0], args[1])
		if len(block.steps()) == 0 {
			ts.Fatalf("%s has no commands", block.place)
		}
		for _, step := range block.steps() {
			if ts.Logf("$ %s", step.command); excuse(step.command) == "" {
				typeStep(ts, block.place, step)
			}
		}
	},
}

func renamedSnippet(ts *testscript.TestScript, page, held string) snippet {
	block, err := findSnippet(page, held)
	ts.Check(err)
	block.text = strings.NewReplacer(strings.FieldsFunc(ts.Getenv("RENAMED"), func(r rune) bool { return r == '\t' })...).Replace(block.text)
	return block
}

func save(ts *testscript.TestScript, args []string) {
	block, file := renamedSnippet(ts, args[0], args[1]), ts.MkAbs(args[2])
	content := block.text
	if frame, err := os.ReadFile(file); err == nil {
		before, after, found := strings.Cut(string(frame), "BLOCK\n")
		if content = before + content + after; !found {
			ts.Fatalf("%s has no place for a block", args[2])
		}
	}
	ts.Check(os.MkdirAll(filepath.Dir(file), 0o755))
	ts.Check(os.WriteFile(file, []byte(content), 0o644))
	switch {
	case block.language == "hcl" && strings.HasPrefix(content, "#!"):
		ts.Check(ts.Exec("sandform", "validate", "-config="+file))
	case block.language == "hcl":
		ts.Check(ts.Exec("sandform", "validate"))
	case block.language == "go":
		ts.Check(ts.Exec("go", "build", "-C", repository, "-o", filepath.Join(ts.Getenv("WORK"), "program"), file))
	}
}

// typeStep runs a command in a shell of its own, and carries its folder and variables over to the next.
// $READER is a prefix that makes it another user's, and $ADMINISTRATOR stands for sudo.
func typeStep(ts *testscript.TestScript, place string, s step) {
	for _, match := range regexp.MustCompile(`://(?:[^/@\s]*@)?([\w.-]+)`).FindAllStringSubmatch(s.command, -1) {
		if !strings.HasSuffix(match[1], ".test") && match[1] != "127.0.0.1" {
			ts.Fatalf("%s: rename %s to a mock", place, match[1])
		}
	}
	prefix := ts.Getenv("READER")
	command, asRoot := strings.CutPrefix(s.command, "sudo ")
	if asRoot {
		if prefix = ts.Getenv("ADMINISTRATOR"); prefix == "" {
			ts.Fatalf("%s: only scripts/test-release can sudo", place)
		}
	}
	left := filepath.Join(ts.Getenv("WORK"), ".environment")
	script := "set -o pipefail\n{ " + command + "\n} 2>&1 <<<yes\nstatus=$?\nenv -0 >\"$0\"\nexit $status"
	code := exitCodeOf(ts, append(strings.Fields(prefix), "bash", "-c", script, left))
	defer os.Remove(left) // the next command may be another user's
	want := "0"
	if match := regexp.MustCompile(`# .*exits with (\d+)`).FindStringSubmatch(command); match != nil {
		want = match[1]
	}
	if strconv.Itoa(code) != want {
		ts.Fatalf("%s: it exited with %d, not %s", place, code, want)
	}
	if !shows(s.shown, ts.ReadFile("stdout")) {
		ts.Fatalf("%s: it did not print\n%s", place, strings.Join(s.shown, "\n"))
	}
	for entry := range strings.SplitSeq(ts.ReadFile(left), "\x00") {
		if name, value, _ := strings.Cut(entry, "="); name == "PWD" {
			ts.Check(ts.Chdir(value))
		} else if name != "" {
			ts.Setenv(name, value)
		}
	}
}

// shows reports whether output is what a page shows, blank lines aside. "…" stands for any text in a line, or by itself for any lines.
func shows(shown []string, output string) bool {
	pattern := ""
	for _, line := range shown {
		if strings.TrimSpace(line) == "…" {
			pattern += `(.*\n)*`
		} else {
			pattern += strings.ReplaceAll(regexp.QuoteMeta(line), "…", ".*") + `\n`
		}
	}
	output = regexp.MustCompile(`(?m)^\s*\n`).ReplaceAllString(output, "")
	return regexp.MustCompile(fmt.Sprintf(`\A%s\z`, cmp.Or(pattern, `(?s:.*)`))).MatchString(output)
}

func TestShownOutputMustMatch(t *testing.T) {
	const output = "one\n\n  two (0.3s)\nthree\n"
	for shown, want := range map[string]bool{
		"one|  two (…)|three": true, "…|three": true, "one|…|  two (…)|…": true,
		"one|three": false, "one|  two (…)": false, "one|two (…)|three": false, "…|three|…|one": false, "o.e|…": false,
	} {
		if shows(strings.Split(shown, "|"), output) != want {
			t.Errorf("%q: want %v", shown, want)
		}
	}
}
