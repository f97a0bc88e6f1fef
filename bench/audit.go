//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandform/sandform/internal/enginetest"
)

const auditedFiles = 20_000

// compareAudit times a whole drift check of one unchanged sandbox with a writable root, beside docker diff.
func compareAudit(b bench) error {
	dir := b.dir
	for i := range auditedFiles {
		path := filepath.Join(dir, "files", fmt.Sprint(i/100), fmt.Sprint(i))
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, fmt.Appendf(nil, "%1000d\n", i), 0o644); err != nil {
			return err
		}
	}
	config := fmt.Sprintf(`project { name = "bench-audit" }
image "big" {
  from = %q
  copy {
    source = "./files"
    target = "/files"
  }
}
sandbox "s" {
  image = image.big
  filesystem { writable_root = true }
  audit {}
}
`, enginetest.Image)
	if err := os.WriteFile(filepath.Join(dir, "main.sf.hcl"), []byte(config), 0o644); err != nil {
		return err
	}
	defer measure(dir, "sandform", "destroy", "-auto-approve", "-destroy-data") //nolint:errcheck // the figures stand
	if _, err := measure(dir, "sandform", "apply", "-auto-approve"); err != nil {
		return err
	}

	var own, peer []float64
	for range b.rounds * b.plans {
		drift, err := measure(dir, "sandform", "drift")
		if err != nil {
			return err
		}
		diff, err := measure(dir, "docker", "diff", "bench-audit-s")
		if err != nil {
			return err
		}
		own, peer = append(own, drift.milliseconds), append(peer, diff.milliseconds)
	}
	b.report(row{"`drift` of " + thousands(auditedFiles) + " unchanged files", milliseconds, median(own), "`docker diff`", median(peer), faster(10)})
	return nil
}
