//go:build linux

package main

import (
	"fmt"
	"path/filepath"

	"github.com/sandform/sandform/internal/enginetest"
)

// compareBuild times a copy image beside docker build of the same files on the same base, until the engine has it.
// Each round starts in a new folder with a new file, of which no cache knows, and then changes that file.
func compareBuild(b bench) error {
	const tag = "bench-build"
	for _, size := range []struct{ files, megabytes int }{{100, 1}, {10_000, 100}} {
		t := newTrial(b.dir, measure)
		// Debian's client has BuildKit built in.
		peers := []struct{ name, line string }{
			{"`docker build`", "env DOCKER_BUILDKIT=0 /usr/bin/docker build -q -t " + tag + " ."},
			{"BuildKit", "env DOCKER_BUILDKIT=1 /usr/bin/docker build -q -t " + tag + "-kit ."},
		}
		states := []string{"cold", "after one edit"}
		for round := range b.rounds {
			t.dir = filepath.Join(b.dir, fmt.Sprint(size.files, "-", round))
			t.write("main.sf.hcl", "%s", copyImage("docker"))
			t.write("Dockerfile", "FROM %s\nCOPY files /app\n", enginetest.Image)
			t.tree("files", size.files, size.megabytes*1e6)
			for _, state := range states {
				t.write("files/"+treeFile(7), "%s in %s", state, t.dir)
				t.command(state, applyLine, "image.app")
				for _, peer := range peers {
					t.command(state+peer.name, peer.line, "sha256:")
				}
			}
			t.command("", destroyLine, "")
			t.command("", "docker rmi "+tag+" "+tag+"-kit", "")
		}
		if err := t.end(); err != nil {
			return err
		}
		for _, state := range states {
			for _, peer := range peers {
				name := fmt.Sprintf("`copy` of %s files, %d MB, %s", thousands(size.files), size.megabytes, state)
				b.report(row{name, milliseconds, t.result(state).milliseconds, peer.name, t.result(state + peer.name).milliseconds, faster(2)})
			}
		}
	}
	return nil
}
