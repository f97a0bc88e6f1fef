//go:build unix

package main

import (
	"slices"
	"strings"
	"sync"
	"testing"
)

// TestEightAppliesRace starts eight that each want another release. Those that get the lock must take turns, and the others change nothing.
func TestEightAppliesRace(t *testing.T) {
	t.Parallel()
	for runtime, config := range map[*driver]string{dockerDriver: "race", processDriver: "race", jsDriver: "race-js"} {
		t.Run(runtime.name, func(t *testing.T) {
			t.Parallel()
			v := newVictim(t, runtime, config)
			v.step = "with no record, and no timeout"
			won := race(v, 1)
			clean := v.cleanCensus()
			if v.requireCensus(clean); won == 0 || clean.counts["sandbox"] != 1 {
				t.Fatalf("%d went through, and left %q", won, clean.lines)
			}
			v.step = "with a timeout"
			if all := race(v, 11, "-lock-timeout=10m"); all != 8 {
				t.Fatalf("only %d went through", all)
			}
			v.requireCensus(clean)
			if events := strings.Count(v.output("history"), " added, "); events != won+8 {
				t.Errorf("the history has %d applies, not %d", events, won+8)
			}
		})
	}
}

// race returns how many went through, and requires the last of them to be in force.
func race(v *victim, firstRelease int, flags ...string) int {
	var all sync.WaitGroup
	var codes [8]int
	var outputs [8]string
	for i := range codes {
		v.want(firstRelease + i)
		command, output := v.start(slices.Concat(applyArgs, flags)...)
		all.Go(func() {
			_ = command.Wait()
			codes[i], outputs[i] = command.ProcessState.ExitCode(), output.String()
		})
	}
	all.Wait()
	won, inForce := 0, 0
	for i, code := range codes {
		if code != 0 {
			if code != 1 || !strings.Contains(outputs[i], "is locked by") || strings.Contains(outputs[i], "Plan:") {
				v.t.Fatalf("one exited with %d:\n%s", code, outputs[i])
			}
			continue
		}
		won++
		v.want(firstRelease + i)
		if code, _ := v.run("plan", "-detailed-exitcode"); code == 0 {
			inForce++
		}
	}
	if inForce != 1 {
		v.t.Fatalf("%d of the releases are in force:\n%s", inForce, strings.Join(outputs[:], "\n"))
	}
	return won
}
