//go:build unix

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sandform/sandform/sandbox/js"
)

var jsEngine = sync.OnceValues(func() (string, error) { return js.Install(context.Background()) })

func heapFiles(project, pattern string) []string { return siteFiles("js", project, pattern) }

// jsDriver is not among drivers, whose tests need programs. It has the ten promises in scripts of its own.
var jsDriver = &driver{
	name: "js",
	require: func(t *testing.T) {
		if _, err := jsEngine(); err != nil {
			t.Skip(err)
		}
	},
	image:         func() string { return "" },
	unenforceable: `limits { memory = "4GiB" }`,
	objects: func(project string) (lines []string) {
		for _, dir := range heapFiles(project, "sandboxes/*") {
			asked, _ := os.ReadFile(filepath.Join(dir, "sandbox.json"))
			heap, _ := os.ReadFile(filepath.Join(dir, "heap"))
			lines = append(lines, fmt.Sprintf("sandbox %s %s %x", regexp.MustCompile(project+`[^"]*`).Find(asked), filepath.Base(dir), heap[max(len(heap)-8, 0):]))
		}
		for kind, pattern := range map[string]string{"kept": "snapshots/*", "record": "record-*", "unwritten": "sandboxes/*/.tmp*"} {
			for _, path := range heapFiles(project, pattern) {
				lines = append(lines, kind+" "+filepath.Base(path))
			}
		}
		return slices.Sorted(slices.Values(lines))
	},
	stored: func(project string) string { return contentsUnder(heapFiles(project, "")) },
	disturb: func(name string) error {
		for _, path := range heapFiles(name[:strings.LastIndexByte(name, '-')], "sandboxes/*/sandbox.json") {
			if text, _ := os.ReadFile(path); bytes.Contains(text, []byte(`"name":"`+name+`"`)) {
				return os.WriteFile(path, regexp.MustCompile(`"memory":\d+`).ReplaceAll(text, []byte(`"memory":314572800`)), 0o600)
			}
		}
		return errors.New("there is no " + name)
	},
	loseRecord: func(project string) error { return removeFiles(heapFiles(project, "record-*")) },
	cleanUp:    killSupervisors, // of what moves between runtimes
}

func TestJavaScript(t *testing.T) { t.Parallel(); runScripts(t, "javascript", jsDriver) }

func TestREPLOnATerminal(t *testing.T) {
	jsDriver.require(t)
	t.Parallel()
	s := newSession(t)
	s.useJavaScript()
	s.configure("js", `sandbox "main" {
  script = "let n = 40"
  limits { steps = 1000000000000 }
}`)
	repl := s.onTerminal("NO_COLOR=1", "shell", "main")
	repl.answer("not stored", "")
	repl.answer("> ", "n = 7; n * 11\r")
	repl.answer("77\r\n", "\x04")
	repl.finish(0)

	s.succeed("apply", "-auto-approve")
	repl = s.onTerminal("NO_COLOR=1", "shell", "main")
	repl.answer("is stored", "")
	repl.answer("> ", "++n\r")
	repl.answer("41\r\n", "\x1b[A\r") // the up arrow
	repl.answer("42\r\n", "[n,\r")
	repl.answer("... ", "1]\r")
	repl.answer("[42,1]", "n = 0; [\r")
	repl.answer("... ", "half a li\x03")
	repl.answer("> ", `n = 0; console.log("spin" + "ning\x1b[2J"); for (;;);`+"\r")
	repl.answer(`spinning\x1b[2J`, "\x03")
	repl.answer("Interrupted", "n * 2\r")
	repl.answer("84\r\n", "\x04")
	if seen := repl.finish(0); strings.Contains(seen, "\x1b[2J") {
		t.Errorf("the guest reached the terminal: %q", seen)
	}
	if _, output := s.run("eval", "main", "n"); output != "42\n" {
		t.Errorf("the stored count is %q", output)
	}
}

func (s *session) useJavaScript() {
	engine, _ := jsEngine()
	s.env = append(s.env, js.EngineVariable+"="+engine)
}
