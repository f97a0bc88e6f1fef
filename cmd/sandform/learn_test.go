//go:build unix

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestLearningIsOfferedOnATerminal(t *testing.T) {
	processDriver.require(t)
	t.Parallel()
	const offer = "add -learn"
	s := newSession(t)
	if output := s.onTerminal("A=", "run", "--", "false").finish(1); !strings.Contains(output, offer) {
		t.Errorf("no offer after a failure: %q", output)
	}
	if _, err := os.Stat(filepath.Join(s.dir, ".sandform")); err == nil {
		t.Error("it learnt unasked")
	}
	_, piped := s.run("run", "--", "false")
	succeeded := s.onTerminal("A=", "run", "--", "true").finish(0)
	s.configure("process", "")
	ruled := s.onTerminal("A=", "run", "--", "false").finish(1)
	for when, output := range map[string]string{"in a pipe": piped, "after a success": succeeded, "with rules": ruled} {
		if strings.Contains(output, offer) {
			t.Errorf("an offer %s: %q", when, output)
		}
	}
}
