package images_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/internal/enginetest"
	"github.com/sandform/sandform/sandbox/docker"
	"github.com/sandform/sandform/schema"
)

func TestConcurrentResolvesShareOnePin(t *testing.T) {
	c := newCheckout(t)
	registry := c.startRegistry()
	ref, _ := registry.publish("tool:1", c.marked("first", runtime.GOARCH))
	run := c.resolver()
	run.Upgrade = true
	var group errgroup.Group
	resolved := make([]*images.Resolved, 8)
	for i := range resolved {
		group.Go(func() (err error) {
			resolved[i], err = run.Resolve(t.Context(), "", &schema.Image{From: ref}, nil)
			return err
		})
		registry.publish("tool:1", c.marked(fmt.Sprint(i), runtime.GOARCH))
	}
	check(t, group.Wait())
	for _, image := range resolved {
		wantEqual(t, "the digest", image.Digest, resolved[0].Digest)
	}
}

// BenchmarkResolve is what an image that is already on the engine adds to a plan.
func BenchmarkResolve(b *testing.B) {
	enginetest.Require(b)
	dir, project := b.TempDir(), enginetest.Project(b)
	for i := range 1000 {
		check(b, os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), make([]byte, 10<<10), 0o600))
	}
	engine := must(docker.Connect(b.Context(), project, docker.Programs{}))
	defer engine.Close()
	defer func() { check(b, images.Collect(b.Context(), engine, project, nil)) }()
	run := &images.Resolver{Project: project, Anchors: schema.AnchorsAt(dir), Store: engine, Pins: must(images.LoadPins(dir))}
	for name, spec := range map[string]schema.Image{
		"reference": {From: busybox}, "1 file": copying(busybox, "./0", "/"), "1000 files": copying(busybox, ".", "/"),
	} {
		check(b, must(run.Resolve(b.Context(), "app", &spec, nil)).Realize(b.Context(), engine, nil))
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				must(run.Resolve(b.Context(), "app", &spec, nil))
			}
		})
	}
}
