package images_test

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/sandbox/docker"
	"github.com/sandform/sandform/schema"
)

// exportCounter is an engine that counts the images read from it.
type exportCounter struct {
	*docker.Engine
	exports int
}

func (e *exportCounter) ExportImage(ctx context.Context, id string) (io.ReadCloser, error) {
	e.exports++
	return e.Engine.ExportImage(ctx, id)
}

func copyOnto(base string) schema.Image {
	return schema.Image{From: base, Copy: []schema.Copy{{Source: "./file", Target: "/link/"}}}
}

func linkedBase(c *checkout) v1.Image {
	return imageOf(v1.Config{}, runtime.GOARCH,
		[]entry{{name: "real/", mode: 0o2750, uid: 7}, {name: "real/mark", content: c.project, mode: 0o644}}, []entry{{name: "link", content: "-> real"}})
}

func TestABaseIsReadOnceAndGivesTheSameImage(t *testing.T) {
	c, cache := onEngine(t), t.TempDir()
	t.Setenv("XDG_CACHE_HOME", cache)
	if !c.engine.KeepsLayers(t.Context()) {
		t.Skip("this engine wants every layer")
	}
	c.write(map[string]string{"file": "new"})
	spec, counter := copyOnto(c.load(linkedBase(c))), &exportCounter{Engine: c.engine}
	build := func(store images.Writer) *images.Resolved {
		image := c.resolve(spec)
		check(t, image.Realize(t.Context(), store, nil))
		wantEqual(t, "the folder", c.root(image)["real/"], "2750 7")
		check(t, c.engine.UntagImage(t.Context(), image.Ref))
		return image
	}
	want := build(struct{ images.Writer }{c.engine}).ID // the long way
	wantEqual(t, "the first build", build(counter).ID, want)
	wantEqual(t, "the second build", build(counter).ID, want)
	wantEqual(t, "exports", counter.exports, 1)

	path := must(filepath.Glob(cache + "/sandform/outlines/*"))[0]
	check(t, os.Truncate(path, must(os.Stat(path)).Size()-1))
	wantEqual(t, "the build with a damaged outline", build(counter).ID, want)
	wantEqual(t, "exports", counter.exports, 2)
}

func TestARegistrysBaseIsFetchedAgainOnlyIfTheEngineHasLostIt(t *testing.T) {
	c := onEngine(t)
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	if !c.engine.KeepsLayers(t.Context()) {
		t.Skip("this engine wants every layer")
	}
	registry := c.startRegistry()
	ref, _ := registry.publish("base", linkedBase(c))
	fetches := func(text string) bool {
		c.write(map[string]string{"file": text})
		image := c.resolve(copyOnto(ref))
		before := registry.requests.Load()
		check(t, image.Realize(t.Context(), c.engine, nil))
		root := c.root(image)
		wantEqual(t, "the files", []string{root["real/file"], root["real/mark"]}, []string{"644 0 " + text, "644 0 " + c.project})
		return registry.requests.Load() > before
	}
	first, edited := fetches("first"), fetches("edited")
	check(t, images.Collect(t.Context(), c.engine, c.project, nil))
	wantEqual(t, "which builds fetch", []bool{first, edited, fetches("again")}, []bool{true, false, true})
}
