package images_test

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/schema"
)

func TestAPinHoldsUntilAnUpgrade(t *testing.T) {
	c := newCheckout(t)
	registry := c.startRegistry()
	ref, first := registry.publish("tool:1", c.marked("other", otherArch()), c.marked("first", runtime.GOARCH))
	spec := schema.Image{From: ref}

	must(c.resolver().Resolve(t.Context(), "", &spec, nil))
	wantEqual(t, "files after Resolve", len(must(os.ReadDir(c.dir))), 0)
	c.resolve(spec)

	_, second := registry.publish("tool:1", c.marked("second", runtime.GOARCH))
	image := c.resolve(spec)
	wantEqual(t, "the pinned image", []string{image.Digest, image.Config.Env["MARK"], image.ID}, []string{first, "first", ""})

	upgrade := c.resolver()
	upgrade.Upgrade = true
	must(upgrade.Resolve(t.Context(), "", &spec, nil))
	wantEqual(t, "Save", must(upgrade.Pins.Save()), true)
	wantEqual(t, "a second Save", must(upgrade.Pins.Save()), false)
	wantEqual(t, "the upgraded image", c.resolve(spec).Digest, second)
}

func TestPruneKeepsOnlyUsedPins(t *testing.T) {
	c := newCheckout(t)
	registry := c.startRegistry()
	kept, digest := registry.publish("kept:1", c.marked("kept", runtime.GOARCH))
	dropped, _ := registry.publish("dropped:1", c.marked("dropped", runtime.GOARCH))
	c.resolve(schema.Image{From: kept})
	c.resolve(schema.Image{From: dropped})

	run, file := c.resolver(), filepath.Join(c.dir, images.PinsFile)
	must(run.Resolve(t.Context(), "", &schema.Image{From: kept}, nil))
	must(run.Resolve(t.Context(), "", &schema.Image{From: registry.host + "/kept:2@" + digest}, nil))
	run.Pins.Prune()
	must(run.Pins.Save())
	_, text, _ := strings.Cut(string(must(os.ReadFile(file))), "\n")
	wantEqual(t, "the lock file", text, "version = 1\n\nimage \""+kept+"\" {\n  digest = \""+digest+"\"\n}\n")

	run = c.resolver()
	run.Pins.Prune()
	must(run.Pins.Save())
	wantEqual(t, "files with no pin left", len(must(os.ReadDir(c.dir))), 0)
}

func TestDamagedLockFiles(t *testing.T) {
	pin := func(digit string) string {
		return "image \"x.test/a:1\" {\n  digest = \"sha256:" + strings.Repeat(digit, 64) + "\"\n}\n"
	}
	for text, want := range map[string]string{
		"\n":                                  ":1: it is empty",
		"version = 2\nfuture {}\n":            ":1: a newer Sandform",
		"version = 1\n<<<<<<< HEAD\n":         ":2: ",
		"version = 1\n" + pin("z"):            ":2: \"sha256:zz",
		"version = 1\n" + pin("a") + pin("b"): ":5: x.test/a:1 is pinned twice",
		"version = 1\nimage \"A B\" {\ndigest = \"\"\n}\n": ":2: \"A B\" is not an image reference",
		pin("a"):                                 ":1: Missing required argument",
		"version = " + strings.Repeat("[", 1000): ":1: it is nested too deeply",
		"\ufeffversion = 1\r\n" + pin("a") + "\r\nimages {}\r\n": ":6: Unsupported block type",
	} {
		c := newCheckout(t)
		c.write(map[string]string{images.PinsFile: text})
		_, err := images.LoadPins(c.dir)
		wantError(t, err, images.PinsFile+want)
	}
}

func TestMissingImagesSayWhy(t *testing.T) {
	c := newCheckout(t)
	registry := c.startRegistry()
	ref, _ := registry.publish("tool:1", c.marked("one", runtime.GOARCH))
	fails := func(spec schema.Image, parts ...string) {
		t.Helper()
		_, err := c.try(spec)
		wantError(t, err, parts...)
	}
	fails(schema.Image{From: registry.host + "/tool:2"}, "tool:2", "has no such image")
	fails(schema.Image{From: registry.host + "/Tool"}, "is not an image reference")
	fails(schema.Image{From: "sha256:" + strings.Repeat("0", 64)}, "no local image has the ID")
	fails(schema.Image{From: ref, Platform: "linux/s390x"}, "nothing for linux/s390x", runtime.GOARCH)
	fails(schema.Image{From: ref, Platform: "arm"}, "is not a platform")
	fails(schema.Image{From: ref, Push: ref + "@sha256:" + strings.Repeat("0", 64)}, "name a tag")
	fails(schema.Image{From: "oci:./none"}, "is not an OCI layout")
	fails(schema.Image{From: "docker-archive:./none.tar"}, "does not exist")
	fails(schema.Image{From: "docker-archive:./" + images.PinsFile}, "is not what docker save writes")
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	fails(schema.Image{From: ref}, "denied access", "docker login "+registry.host)
	registry.stop()
	fails(schema.Image{From: ref}, registry.host+" does not answer")
}

func TestPulledImagesNeedNoRegistry(t *testing.T) {
	c := onEngine(t)
	registry := c.startRegistry()
	ref, digest := registry.publish("tool:1", c.marked("other", otherArch()), c.marked("native", runtime.GOARCH))
	specs := map[string]schema.Image{"other": {From: ref, Platform: "linux/" + otherArch()}, "native": {From: ref}}
	for _, mark := range []string{"other", "native"} {
		image := c.realize(specs[mark])
		c.removeLater(image.Ref)
		wantEqual(t, "the pulled image", []string{image.Digest, c.root(image)["mark"]}, []string{digest, "644 0 " + mark})
	}
	before := registry.requests.Load()
	for mark, spec := range specs {
		wantEqual(t, "$MARK", c.resolve(spec).Config.Env["MARK"], mark)
	}
	wantEqual(t, "requests to the registry", registry.requests.Load(), before)
}

func TestALocalTagIsNotPinned(t *testing.T) {
	c := onEngine(t)
	spec := schema.Image{From: c.load(c.marked("first", runtime.GOARCH))}
	layered := schema.Image{From: spec.From, User: "1"}
	first, firstLayered := c.realize(spec), c.resolve(layered)
	wantEqual(t, "the digest", first.Digest, first.ID)
	wantEqual(t, "files", len(must(os.ReadDir(c.dir))), 0)
	wantEqual(t, "by ID", c.resolve(schema.Image{From: first.ID}).ID, first.ID)

	c.load(c.marked("second", runtime.GOARCH))
	if c.resolve(spec).Digest == first.Digest || c.resolve(layered).Inputs["base"] == firstLayered.Inputs["base"] {
		t.Error("moving the tag changed nothing")
	}
	wantError(t, first.Realize(t.Context(), c.engine, nil), "has changed since the plan")
	wantError(t, firstLayered.Realize(t.Context(), c.engine, nil), "has changed since the plan")
	_, err := c.try(schema.Image{From: spec.From, Platform: "linux/" + otherArch()})
	wantError(t, err, "not linux/"+otherArch())
}

func TestUpgradePinsALocalImageThatCameFromTheRegistry(t *testing.T) {
	c := onEngine(t)
	registry := c.startRegistry()
	ref, _ := registry.publish("tool:1", c.marked("first", runtime.GOARCH))
	c.docker("pull", ref)
	c.removeLater(ref)
	_, second := registry.publish("tool:1", c.marked("second", runtime.GOARCH))
	wantEqual(t, "before the upgrade", c.resolve(schema.Image{From: ref}).Config.Env["MARK"], "first")

	upgrade := c.resolver()
	upgrade.Upgrade = true
	must(upgrade.Resolve(t.Context(), "", &schema.Image{From: ref}, nil))
	must(upgrade.Pins.Save())
	wantEqual(t, "after it", c.resolve(schema.Image{From: ref}).Digest, second)
}

func TestPush(t *testing.T) {
	c := onEngine(t)
	registry := c.startRegistry()
	image := c.realize(schema.Image{From: busybox, Workdir: "/work"})
	target := registry.host + "/team/app:1"
	var statuses []string
	check(t, image.Push(t.Context(), c.engine, target, func(status string) { statuses = append(statuses, status) }))
	if !slices.ContainsFunc(statuses, func(status string) bool { return strings.HasPrefix(status, "pushing ") }) {
		t.Errorf("no progress in %q", statuses)
	}
	pushed := must(remote.Image(must(name.NewTag(target)), registryLogin))
	check(t, validate.Image(pushed))
	wantEqual(t, "the pushed configuration", images.ConfigOf(must(pushed.ConfigFile()).Config), *image.Config)

	t.Setenv("DOCKER_CONFIG", t.TempDir())
	wantError(t, image.Push(t.Context(), c.engine, target, nil), "cannot push to "+target, "docker login")
}
