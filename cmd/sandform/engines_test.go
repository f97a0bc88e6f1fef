//go:build unix

package main

import (
	"os"
	"testing"

	"github.com/sandform/sandform/internal/enginetest"
)

const underGVisor = `-- gvisor.sf.hcl --
profile "default" { oci_runtime = "runsc" }
`

// TestOtherEngines is a short check of Podman and of gVisor. Under scripts/test-engines it is the conformance suite on one of them.
func TestOtherEngines(t *testing.T) {
	enginetest.RequirePrivate(t)
	switch os.Getenv("SANDFORM_TEST_SUITE") {
	case "podman":
		runAdapted(t, "", "", "conformance/*")
	case "runsc":
		runAdapted(t, "", underGVisor, "conformance/*")
	}
}
