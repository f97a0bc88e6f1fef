//go:build release && linux

package main

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sandform/sandform/internal/enginetest"
)

// TestRelease installs into /usr, so it runs only in the mount namespace of scripts/test-release.
func TestRelease(t *testing.T) {
	if os.Getenv("SANDFORM_TEST_OVERLAYS") == "" {
		t.Fatal("run scripts/test-release")
	}
	testscript.Run(t, testscript.Params{
		Dir: filepath.Join(repository, "testdata", "manual", "release"), Cmds: scriptCommands(t), RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			project := enginetest.Project(t)
			env.Defer(func() { killSupervisors(project) })
			// Making a release takes the caches and the registries of whoever runs this.
			env.Vars = slices.Concat(os.Environ(), env.Vars, []string{
				"HOME=" + os.Getenv("HOME"), "REPOSITORY=" + repository, "GOROOT=" + goEnv("GOROOT"), "SF_VAR_project=" + project,
			})
			return os.Chmod(filepath.Dir(env.WorkDir), 0o755)
		},
	})
}
