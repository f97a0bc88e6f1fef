//go:build unix

package main

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sandform/sandform/internal/enginetest"
)

// dialect is how the conformance suite is run on an engine that refuses some of what it uses.
// testdata/engines checks the refusals.
type dialect struct {
	refused []string    // scripts about nothing else
	edits   [][2]string // a pattern, and what replaces it
	files   string
}

var dialects = map[string]dialect{
	"podman": {edits: [][2]string{
		{`^ *join +=.*\n`, ""}, {`^network "shared".*\n`, ""},
		{`^edit main.sf.hcl '"64MiB"' '"96MiB"'\n`, ""},                    // it cannot update a container that has stopped
		{`^get \$PORT`, "eventually 0 curl -sf -m 2 127.0.0.1:$$PORT\n$0"}, // it is slower to start
	}},
	"runsc": {
		refused: []string{"egress", "credentials", "learn", "hidden-files", "hidden-moves", "startup-paths", "09-no-editing-its-own-rules"},
		files:   "-- gvisor.sf.hcl --\n" + `profile "default" { oci_runtime = "runsc" }` + "\n",
		edits: [][2]string{
			{`^ *(join|publish|pids|hide) +=.*\n`, ""}, {`^.*edit main.sf.hcl '= 64'.*\n`, ""}, {`^! exec .*seq 100.*\nstderr 'fork'\n`, ""},
			{`^! exec sandform run job -set network.publish(?s:.*?)^wait server\n`, ""},
			// It does not show these inside.
			{`^stdout '\^(NoNewPrivs|Seccomp):.*\n`, ""}, {`^\[docker\] exec .*/sys/fs/cgroup.*\n(\[docker\] stdout.*\n)+`, ""},
			// It cannot update a container, and running out of memory ends the whole sandbox.
			{`^disturb main\n(exec sandform plan -detailed-exitcode)`, "$1"}, {`^disturb main`, "exec docker pause $$PROJECT-main"},
			{`^edit main.sf.hcl '"64MiB"' '"96MiB"'\n`, ""},
			{`^! exec .*bs=200M.*\n`, "${0}eventually 2 sandform drift\nexec sandform apply -auto-approve\n"},
			// Debian 12's cannot hold a command to a timeout.
			{`^exits 124`, "exits 125"},
		},
	},
}

func (d dialect) adapt(name, script string) string {
	if slices.Contains(d.refused, name) {
		return "skip 'the engine refuses what this is about'\n"
	}
	for _, edit := range d.edits {
		script = regexp.MustCompile("(?m)"+edit[0]).ReplaceAllString(script, edit[1])
	}
	return script + d.files
}

// TestOtherEngines is a short check of Podman and of gVisor. Under scripts/test-engines it is the conformance suite on one of them.
func TestOtherEngines(t *testing.T) {
	enginetest.RequirePrivate(t)
	if suite := os.Getenv("SANDFORM_TEST_SUITE"); suite != "" {
		runAdapted(t, dialects[suite].adapt, "conformance/*")
		return
	}
	before := "skip 'no Podman; scripts/with-engine installs it with micromamba'\n"
	if os.Getenv("SANDFORM_TEST_PODMAN") != "" {
		before = "env " + strings.Join(enginetest.More(t, repository, "podman"), " ") + "\n"
	}
	runAdapted(t, func(name, script string) string { return map[string]string{"podman": before}[name] + script }, "engines/*")
}
