//go:build unix

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandform/sandform/internal/enginetest"
)

// runAdapted runs the scripts that match patterns under testdata/ on Docker, as adapt rewrites them.
func runAdapted(t *testing.T, adapt func(name, script string) string, patterns ...string) {
	dir, testdata := t.TempDir(), filepath.Join(repository, "testdata")
	for _, pattern := range patterns {
		scripts, _ := filepath.Glob(filepath.Join(testdata, pattern+".txtar"))
		if len(scripts) == 0 {
			t.Fatalf("no script matches %s", pattern)
		}
		for _, script := range scripts {
			text, err := os.ReadFile(script)
			if err == nil {
				err = os.WriteFile(filepath.Join(dir, filepath.Base(script)), []byte(adapt(strings.TrimSuffix(filepath.Base(script), ".txtar"), string(text))), 0o644)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
	}
	folder, err := filepath.Rel(testdata, dir)
	if err != nil {
		t.Fatal(err)
	}
	runScripts(t, folder, dockerDriver)
}

const farSites = `-- sites.sf.hcl --
variable "tls" {}
variable "ssh" {}
site "tls" {
  docker       = var.tls
  certificates = "./certificates"
}
site "ssh" { docker = var.ssh }
`

// TestSites runs beside two more engines, each with a network and a host name of its own: one over TLS, and one through sshd.
func TestSites(t *testing.T) {
	t.Parallel()
	variables := enginetest.More(t, repository, "tls", "ssh")
	before := "env " + strings.Join(variables, " ") + "\nenv PATH=$SSH_BIN:$PATH SF_VAR_tls=$TLS SF_VAR_ssh=$SSH\nexec cp -r $CERTIFICATES certificates\n"
	runAdapted(t, func(_, script string) string { return before + script + farSites }, "sites/*")
}
