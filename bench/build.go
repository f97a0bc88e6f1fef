//go:build linux

package main

import (
	"fmt"
	"path/filepath"

	"github.com/sandform/sandform/internal/enginetest"
)

// compareBuild times a copy image beside docker build of the same files on the same base, until the engine has it.
// Each round starts in a new folder with a new file and an empty cache, and then changes that file.
func compareBuild(b bench) error {
	const largeBase = "bench-base"
	t := newTrial(filepath.Join(b.dir, "base"), measure)
	t.write("Dockerfile", dockerfile, enginetest.Image, "/usr")
	t.tree(3000, 100e6)
	t.command("", buildKit+largeBase+" .", "")
	t.do(func() error { return compareBuildOf(b, 100, 1, enginetest.Image, "busybox") })
	t.do(func() error { return compareBuildOf(b, 100, 1, largeBase, "100 MB") })
	t.do(func() error { return compareBuildOf(b, 5000, 50, enginetest.Image, "busybox") })
	t.command("", "docker rmi "+largeBase, "")
	return t.err
}

// Debian's client has BuildKit built in.
const (
	dockerfile     = "FROM %s\nCOPY files %s\n"
	classicBuilder = "env DOCKER_BUILDKIT=0 /usr/bin/docker build -q -t "
	buildKit       = "env DOCKER_BUILDKIT=1 /usr/bin/docker build -q -t "
)

func compareBuildOf(b bench, files, megabytes int, base, baseName string) error {
	t, states := newTrial(b.dir, measure), []string{"cold", "after one edit"}
	peers := []struct{ name, line string }{{"`docker build`", classicBuilder + "bench-classic ."}, {"BuildKit", buildKit + "bench-kit ."}}
	for round := range b.rounds {
		t.dir = filepath.Join(b.dir, fmt.Sprint(files, filepath.Base(base), round))
		t.write("main.sf.hcl", "%s", copyImage("docker", base))
		t.write("Dockerfile", dockerfile, base, "/app")
		t.tree(files, megabytes*1e6)
		for _, state := range states {
			t.write("files/"+treeFile(7), "%s in %s", state, t.dir)
			t.command(state, "env XDG_CACHE_HOME="+t.dir+"-cache "+applyLine, "image.app")
			for _, peer := range peers {
				t.command(state+peer.name, peer.line, "sha256:")
			}
		}
		t.command("", destroyLine, "")
		t.command("", "docker rmi bench-classic bench-kit", "")
	}
	if err := t.end(); err != nil {
		return err
	}
	for _, state := range states {
		for _, peer := range peers {
			name := fmt.Sprintf("`copy` of %s files, %d MB, onto %s, %s", thousands(files), megabytes, baseName, state)
			b.report(row{name, milliseconds, t.result(state).milliseconds, peer.name, t.result(state + peer.name).milliseconds, faster(2)})
		}
	}
	return nil
}
