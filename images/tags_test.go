package images_test

import (
	"runtime"
	"strings"
	"testing"

	"github.com/distribution/reference"
	"pgregory.net/rapid"

	_ "github.com/sandform/sandform/internal/seeded"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/schema"
)

func TestTagsAreValidAndDistinct(t *testing.T) {
	run := newCheckout(t).resolver()
	names := rapid.OneOf(rapid.StringMatching(`[aA_.-]{1,3}`), rapid.StringMatching(`a{300}[aA]`))
	tagOf := func(project, name string) string {
		run.Project = project
		return must(run.Resolve(t.Context(), name, &schema.Image{From: "scratch"}, nil)).Ref
	}
	rapid.Check(t, func(r *rapid.T) {
		a, b := names.Draw(r, "a"), names.Draw(r, "b")
		tag := tagOf(a, b)
		if _, err := reference.ParseNamed(tag); err != nil || strings.Count(tag, "/") != 2 {
			r.Fatalf("%s: %v", tag, err)
		}
		if a != b && (tag == tagOf(a, a) || tag == tagOf(b, b)) {
			r.Fatalf("%s is not distinct", tag)
		}
	})
}

func TestCollectRemovesOnlyOurUnusedImages(t *testing.T) {
	c, neighbour := onEngine(t), onEngine(t)
	neighbour.project = c.project + ".b"
	variant := func(user schema.User) schema.Image {
		return schema.Image{From: busybox, User: user, Labels: map[string]string{"test": c.project}}
	}
	kept, old, inUse, moved := c.realize(variant("1")), c.realize(variant("2")), c.realize(variant("3")), c.resolve(variant("4"))
	theirs := neighbour.realize(variant("5"))
	container := c.docker("create", "--network=none", inUse.ID, "true")
	defer c.docker("rm", container)

	base := c.load(c.marked("base", runtime.GOARCH))
	baseID := c.resolve(schema.Image{From: base}).ID
	c.write(map[string]string{"Dockerfile": "FROM " + base})
	justFrom := c.realize(building())
	stranger := c.resolve(schema.Image{From: c.load(c.marked("stranger", runtime.GOARCH))}).ID // the base loses its tag
	c.docker("tag", stranger, moved.Ref)
	c.docker("rmi", base)

	check(t, images.Collect(t.Context(), c.engine, c.project, []string{kept.Ref}))
	for ref, want := range map[string]bool{
		old.ID: false, justFrom.Ref: false, kept.Ref: true, inUse.Ref: true, theirs.Ref: true, baseID: true, stranger: true,
	} {
		wantEqual(t, "whether the engine has "+ref, c.has(ref), want)
	}

	wantEqual(t, "the ID behind a tag moved by hand", c.resolve(variant("4")).ID, "")
	wantEqual(t, "the mended image's user", c.realize(variant("4")).Config.User, "4")
}
