//go:build linux

package main

import (
	"github.com/sandform/sandform/internal/enginetest"
)

const auditedFiles = 20_000

// compareAudit times a whole drift check of one unchanged sandbox with a writable root, beside docker diff.
func compareAudit(b bench) error {
	t := newTrial(b.dir, measure)
	t.tree(auditedFiles, auditedFiles*1000)
	t.write("main.sf.hcl", `project { name = "bench-audit" }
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
	t.command("", applyLine, "")
	for range b.rounds * b.plans {
		t.command("own", "sandform drift", "")
		t.command("peer", "docker diff bench-audit-s", "")
	}
	if t.command("", destroyLine, ""); t.err == nil {
		name := "`drift` of " + thousands(auditedFiles) + " unchanged files"
		b.report(row{name, milliseconds, t.result("own").milliseconds, "`docker diff`", t.result("peer").milliseconds, faster(10)})
	}
	return t.end()
}
