//go:build unix

package main

import "testing"

// TestRollouts covers approvals, stages, rollbacks and moves on the runtimes that run images.
func TestRollouts(t *testing.T) {
	t.Parallel()
	for _, runtime := range []*driver{dockerDriver, processDriver} {
		t.Run(runtime.name, func(t *testing.T) { t.Parallel(); runScripts(t, "rollouts", runtime) })
	}
}
