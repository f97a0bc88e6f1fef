package images_test

import (
	"path/filepath"
	"runtime"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/schema"
)

func TestFlattenMergesLayers(t *testing.T) {
	c := onEngine(t)
	repeated := []entry{{name: "same", content: c.project}}
	image := c.resolve(schema.Image{From: c.load(imageOf(v1.Config{}, runtime.GOARCH,
		[]entry{
			{name: "gone/", mode: 0o755}, {name: "gone/file"}, {name: "opaque/", mode: 0o755}, {name: "opaque/old"},
			{name: "first", content: "old", mode: 0o4755}, {name: "second", content: "= first"}, {name: "third", content: "= first"},
			{name: "up", content: "-> ../etc"}, {name: "was-folder/", mode: 0o755}, {name: "was-folder/file"},
		},
		repeated,
		[]entry{
			{name: ".wh.gone"}, {name: "./opaque/", mode: 0o700}, {name: "opaque/-new", content: "new"}, {name: "opaque/.wh..wh..opq"},
			{name: "first", content: "new"}, {name: "was-folder", content: "file"},
		},
		repeated,
	))})
	wantEqual(t, "the root", c.root(image), map[string]string{
		"first": "0 0 new", "second": "4755 0 old", "third": "4755 0 = second", "up": "0 0 -> ../etc",
		"opaque/": "700 0", "opaque/-new": "0 0 new", "was-folder": "0 0 file", "same": "0 0 " + c.project,
	})
}

func TestLookupUser(t *testing.T) {
	c := onEngine(t)
	id := c.resolve(schema.Image{From: c.load(imageOf(v1.Config{}, runtime.GOARCH,
		[]entry{{name: "etc/passwd", content: "old:x:1:1::/:\n"}, {name: "etc/group", content: "staff:x:50:app\n# " + c.project}},
		[]entry{{name: "etc/passwd", content: "-> ../real"}, {name: "real", content: "broken\nbad:x:-1:0\napp:x:1000:100::/:/bin/sh\n"}},
	))}).ID
	useCache := func(dir string) {
		t.Setenv("XDG_CACHE_HOME", dir)
		t.Setenv("HOME", dir)
	}
	c.write(map[string]string{"file": ""})
	useCache(filepath.Join(c.dir, "file"))
	wantEqual(t, "with an unwritable cache", must(images.LookupUser(t.Context(), c.engine, id, "app")), "1000:100")

	useCache(c.dir)
	must(images.LookupUser(t.Context(), c.engine, id, "app"))
	check(t, c.engine.UntagImage(t.Context(), id)) // only the cache can answer now
	for user, want := range map[schema.User]schema.User{
		"app": "1000:100", "app:staff": "1000:50", "app:7": "1000:7", "5:staff": "5:50", "root:staff": "0:50", "5": "5:5",
	} {
		wantEqual(t, string(user), must(images.LookupUser(t.Context(), c.engine, id, user)), want)
	}
	for user, want := range map[schema.User]string{"old": `no user "old"`, "bad": `no user "bad"`, "app:wheel": `no group "wheel"`} {
		_, err := images.LookupUser(t.Context(), c.engine, id, user)
		wantError(t, err, want)
	}
}
