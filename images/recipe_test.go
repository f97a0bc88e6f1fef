package images_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"pgregory.net/rapid"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/schema"
)

func copying(from string, source schema.HostPath, target string) schema.Image {
	return schema.Image{From: from, Copy: []schema.Copy{{Source: source, Target: target}}}
}

func changedInputs(before, after *images.Resolved) (names []string) {
	all := maps.Clone(before.Inputs)
	maps.Copy(all, after.Inputs)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if before.Inputs[name] != after.Inputs[name] {
			names = append(names, name)
		}
	}
	return names
}

func TestACopyRunsAndIsReproducible(t *testing.T) {
	files := map[string]string{
		"app/run": "#!/bin/sh\necho $GREETING $1 $(pwd) $(id -u)", "app/lib/data": "data", "app/out": "-> /etc/passwd",
	}
	spec := copying(busybox, "./app", "/app")
	spec.Env, spec.User, spec.Workdir = map[string]string{"GREETING": "hello"}, "1000", "/work"
	spec.Entrypoint, spec.Command = []string{"/app/run"}, []string{"world"}

	c := onEngine(t)
	c.write(files)
	image := c.realize(spec)
	wantEqual(t, "the output", c.docker("run", "--rm", "--network=none", image.Ref), "hello world /work 1000")
	root := c.root(image)
	wantEqual(t, "the files", []string{root["app/lib/"], root["app/lib/data"], root["app/run"][:5], root["app/out"]},
		[]string{"755 0", "644 0 data", "755 0", "777 0 -> /etc/passwd"})

	other := onEngine(t)
	other.write(files)
	data := filepath.Join(other.dir, "app/lib/data")
	check(t, errors.Join(os.Chmod(data, 0o666), os.Chmod(filepath.Dir(data), 0o700), os.Chtimes(data, time.Time{}, time.Unix(5, 0))))
	_ = os.Chown(data, 123, 123) // only root can
	again := other.realize(spec)
	wantEqual(t, "another checkout's image", []string{again.Digest, again.ID}, []string{image.Digest, image.ID})
}

func TestACopyLeavesTheBasesFoldersAlone(t *testing.T) {
	c := onEngine(t)
	base := c.load(imageOf(v1.Config{Labels: map[string]string{"sandform.project": c.project}}, runtime.GOARCH, []entry{
		{name: "tmp/", mode: 0o1777}, {name: "home/", mode: 0o711}, {name: "home/me/", mode: 0o700, uid: 7},
		{name: "usr/bin/", mode: 0o755}, {name: "bin", content: "-> usr/bin"}, {name: "loop", content: "-> loop"},
		{name: "usr/bin/box", content: "box", mode: 0o755}, {name: "usr/bin/sh", content: "-> box"},
	}))
	c.write(map[string]string{"file": "new", "root/bin/tool": "tool", "root/tmp/a": "a", "clash/tmp": "file"})
	image := c.realize(schema.Image{From: base, Copy: []schema.Copy{
		{Source: "./root", Target: "/"}, {Source: "./file", Target: "/tmp"}, {Source: "./file", Target: "/home/me/new/"},
		{Source: "./file", Target: "/bin/sh"}, {Source: "./file", Target: "/tmp/a"},
	}})
	wantEqual(t, "the root", c.root(image), map[string]string{
		"tmp/": "1777 0", "tmp/a": "644 0 new", "tmp/file": "644 0 new", "loop": "0 0 -> loop",
		"home/": "711 0", "home/me/": "700 7", "home/me/new/": "755 0", "home/me/new/file": "644 0 new",
		"bin": "0 0 -> usr/bin", "usr/": "755 0", "usr/bin/": "755 0",
		"usr/bin/box": "755 0 box", "usr/bin/sh": "644 0 new", "usr/bin/tool": "644 0 tool",
	})
	wantEqual(t, "the labels", image.Config.Labels, map[string]string{images.InputsLabel: image.Digest})

	for want, spec := range map[string]schema.Image{
		`"/tmp" is a folder`:       copying(base, "./clash", "/"),
		`"/usr/bin/box" is a file`: copying(base, "./root", "/bin/sh"),
		"loop of symbolic links":   copying(base, "./root", "/loop"),
	} {
		wantError(t, c.resolve(spec).Realize(t.Context(), c.engine, nil), want)
	}
}

func TestEveryKindOfBase(t *testing.T) {
	c := onEngine(t)
	native := c.marked("base", runtime.GOARCH)
	must(layout.Write(filepath.Join(c.dir, "layout"), indexOf(c.marked("other", otherArch()), native)))
	tag := must(name.NewTag("sandform.test/archived"))
	var plain, zipped bytes.Buffer
	check(t, tarball.Write(tag, native, &plain))
	zipper := gzip.NewWriter(&zipped)
	must(zipper.Write(plain.Bytes()))
	check(t, zipper.Close())
	c.write(map[string]string{"base.tar": plain.String(), "base.tgz": zipped.String(), "file": "new"})
	remote, digest := c.startRegistry().publish("base:1", native)

	for _, from := range []string{"oci:./layout", "docker-archive:./base.tar", "docker-archive:./base.tgz", remote, c.load(native)} {
		image := c.realize(copying(from, "./file", "/"))
		wantEqual(t, from, c.root(image), map[string]string{"mark": "644 0 base", "file": "644 0 new"})
	}
	foreign := c.realize(schema.Image{From: "oci:./layout", Platform: "linux/" + otherArch()})
	wantEqual(t, "another platform", foreign.Config.Env["MARK"], "other")
	wantEqual(t, "scratch", c.root(c.realize(schema.Image{From: "scratch"})), map[string]string{})

	spec := schema.Image{From: remote, User: "5"}
	downloaded := c.realize(spec)
	pulled := c.realize(schema.Image{From: remote})
	c.removeLater(pulled.Ref)
	wantEqual(t, "the pin", pulled.Digest, digest)
	wantEqual(t, "the ID over a pulled base", c.realize(spec).ID, downloaded.ID)

	stale := c.resolve(schema.Image{From: "docker-archive:./base.tar"})
	check(t, tarball.WriteToFile(filepath.Join(c.dir, "base.tar"), tag, c.marked("new", runtime.GOARCH)))
	wantError(t, stale.Realize(t.Context(), c.engine, nil), "base.tar has changed since the plan")
}

func TestAnImageBlockAsBase(t *testing.T) {
	c := onEngine(t)
	c.write(map[string]string{"Dockerfile": "FROM " + busybox + "\nENV A=1\nCMD [\"old\"]\nHEALTHCHECK --interval=3s CMD true || false"})
	run := c.resolver()
	base := must(run.Resolve(t.Context(), "base", &schema.Image{Build: &schema.Build{Context: "."}}, nil))
	top := must(run.Resolve(t.Context(), "top", &schema.Image{From: "image.base", Entrypoint: []string{"new"}}, base))
	alias := must(run.Resolve(t.Context(), "alias", &schema.Image{From: "image.base"}, base))
	wantEqual(t, "the configuration before a build", top.Config, nil)
	for _, image := range []*images.Resolved{base, top, alias} {
		check(t, image.Realize(t.Context(), c.engine, nil))
	}
	wantEqual(t, "the alias", fmt.Sprint(alias.ID, alias.Built), fmt.Sprint(base.ID, false))
	wantEqual(t, "the command", slices.Concat(top.Config.Entrypoint, top.Config.Command), []string{"new"})
	wantEqual(t, "$A", top.Config.Env["A"], "1")
	wantEqual(t, "the health check", top.Config.Health,
		&schema.Health{Command: []string{"/bin/sh", "-c", "true || false"}, Interval: schema.Duration(3 * time.Second)})
}

func TestRealizeRefusesEditedFiles(t *testing.T) {
	c := onEngine(t)
	c.write(map[string]string{"app/a": "one", "app/Dockerfile": "FROM scratch\nCOPY . /"})
	for _, spec := range []schema.Image{copying("scratch", "./app", "/"), {Build: &schema.Build{Context: "./app"}}} {
		for _, file := range []string{"app/a", "app/added", "app/Dockerfile"} {
			image := c.resolve(spec)
			c.write(map[string]string{file: "FROM scratch\n# " + image.Digest})
			wantError(t, image.Realize(t.Context(), c.engine, nil), "has changed since the plan")
			wantEqual(t, "whether it is on the engine", c.has(image.Ref), false)
		}
	}

	image := c.resolve(copying("scratch", "./app", "/"))
	editLate := func(status string) { c.write(map[string]string{"app/a": status}) }
	wantError(t, image.Realize(t.Context(), c.engine, editLate), "has changed since the plan")
}

func TestInputsNameWhatChanged(t *testing.T) {
	c := newCheckout(t)
	c.write(map[string]string{"main.py": "1", "lib/a": "1", "lib/baselines/b": "1"})
	spec := copying("scratch", ".", "/app")
	edit := func(files map[string]string, want ...string) {
		t.Helper()
		before := c.resolve(spec)
		c.write(files)
		after := c.resolve(spec)
		wantEqual(t, "the changed inputs", changedInputs(before, after), want)
		wantEqual(t, "whether the digest changed", before.Digest != after.Digest, len(want) > 0)
	}
	edit(map[string]string{"lib/a": "2", "lib/baselines/b": "2"}, "/app/lib/a", "/app/lib/baselines/b")
	edit(map[string]string{"baselines/sandbox.a.json": "{}", images.PinsFile: "version = 1", "next.sfplan": "", ".git/index": "x"})

	many := map[string]string{}
	for i := range 150 {
		many[fmt.Sprint("lib/", i)] = ""
	}
	c.write(many)
	edit(map[string]string{"lib/7": "2", "main.py": "2"}, "/app/lib/**", "/app/main.py")
}

func TestWhatCannotBeCopied(t *testing.T) {
	c := newCheckout(t)
	c.write(map[string]string{"app/.wh.passwd": ""})
	_, err := c.try(copying("scratch", "./app", "/"))
	wantError(t, err, ".wh.passwd", "deletes a file")
	_, err = c.try(copying("scratch", "./none", "/"))
	wantError(t, err, "./none", "does not exist")

	t.Chdir(c.dir) // a socket's path must be short
	defer must(new(net.ListenConfig).Listen(t.Context(), "unix", "a.sock")).Close()
	_, err = c.try(copying("scratch", ".", "/"))
	wantError(t, err, "a.sock", "is a socket, pipe or device")
}

func TestTheDigestFollowsTheFilesAlone(t *testing.T) {
	trees := rapid.MapOfN(rapid.StringMatching(`([ab]/){0,2}[xy]`), rapid.SampledFrom([]string{"", "x", "#!x", "-> x"}), 1, 3)
	digestOf := func(files map[string]string) string {
		c := newCheckout(t)
		c.write(files)
		return c.resolve(copying("scratch", ".", "/")).Digest
	}
	rapid.Check(t, func(r *rapid.T) {
		one, other := trees.Draw(r, "one"), trees.Draw(r, "other")
		if digest := digestOf(one); digest != digestOf(one) || (digest == digestOf(other)) != maps.Equal(one, other) {
			r.Fatal("digests and files disagree")
		}
	})
}

func TestALargeFileIsStreamed(t *testing.T) {
	const size = 64 << 20
	c := onEngine(t)
	c.write(map[string]string{"large": c.project})
	check(t, os.Truncate(filepath.Join(c.dir, "large"), size))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	image := c.realize(copying("scratch", "./large", "/"))
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > size/8 {
		t.Errorf("the build allocated %d bytes", allocated)
	}
	if !strings.HasPrefix(c.root(image)["large"], "644 0 "+c.project) {
		t.Error("the file is not in the image")
	}
}
