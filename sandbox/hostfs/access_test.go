//go:build unix

package hostfs

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/sandform/sandform/internal/seeded"
	"github.com/sandform/sandform/schema"
)

// These hold the access diff to what Resolve mounts and masks.

// world is a checkout on disk, and the rules that may be drawn for it.
type world struct {
	anchors      schema.Anchors
	files, paths []string
}

func newWorld(t *testing.T, files, paths string, links map[string]string) world {
	root := Real(t.TempDir())
	w := world{anchors: schema.Anchors{Dir: root + "/home/repo/conf", Home: root + "/home"}}
	w.paths = strings.Fields(strings.ReplaceAll(paths, "ROOT", root))
	for name := range strings.FieldsSeq(files) {
		file := filepath.Join(w.anchors.Dir, name)
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			t.Fatal(err)
		} else if err := os.WriteFile(file, nil, 0o644); err != nil {
			t.Fatal(err)
		}
		w.files = append(w.files, file)
	}
	for name, target := range links {
		if err := os.Symlink(target, filepath.Join(w.anchors.Dir, name)); err != nil {
			t.Fatal(err)
		}
	}
	return w
}

func toggle[T comparable](set []T, item T) []T {
	if at := slices.Index(set, item); at >= 0 {
		return slices.Delete(slices.Clone(set), at, at+1)
	}
	return schema.SortSet(append(slices.Clone(set), item))
}

func (w world) change(t *rapid.T, s schema.Sandbox, paths []string) schema.Sandbox {
	path, fs := schema.HostPath(rapid.SampledFrom(paths).Draw(t, "path")), &s.Filesystem
	switch rapid.IntRange(0, 7).Draw(t, "field") {
	case 0, 1:
		fs.Read = toggle(fs.Read, path)
	case 2, 3:
		fs.Write = toggle(fs.Write, path)
	case 4:
		fs.List = toggle(fs.List, path)
	case 5:
		fs.Hide = toggle(fs.Hide, rapid.SampledFrom([]schema.Pattern{"*.pem", "k.pem", "*", "b", "b/c", "./a", "./a/b", "c/*.pem", "**/c", "./a/*"}).Draw(t, "hide"))
	case 6:
		target := rapid.SampledFrom([]string{"/m", "/m/b", "/n", w.anchors.Abs(path), w.anchors.Dir + "/a/b"}).Draw(t, "target")
		s.Mounts = toggle(s.Mounts, schema.Mount{Source: path, Target: schema.MountPoint(target), Writable: rapid.Bool().Draw(t, "writable")})
	default:
		target := rapid.SampledFrom([]string{"/m/b", w.anchors.Abs(path)}).Draw(t, "target")
		s.Mounts = toggle(s.Mounts, schema.Mount{Tmpfs: 1, Writable: true, Target: schema.MountPoint(target)})
	}
	return s
}

// resolve fills in the binds, and lists what they let the sandbox do to each file. It returns nil for rules that are refused.
func (w world) resolve(s *schema.Sandbox) map[string]bool {
	targets := map[schema.MountPoint]bool{}
	for _, m := range s.Mounts {
		targets[m.Target] = true
	}
	layout := NewResolver(w.anchors, Paths{}).Resolve(s)
	if len(layout.Problems) > 0 || len(targets) < len(s.Mounts) {
		return nil
	}
	s.Filesystem.Binds, s.Filesystem.Hidden = layout.Binds, layout.Hidden
	can := map[string]bool{}
	for _, bind := range layout.Binds {
		source, target := w.anchors.Abs(bind.Source), w.anchors.Abs(bind.Target)
		for _, file := range w.files {
			if !schema.Within(file, source) || bind.ListOnly && filepath.Dir(file) != source {
				continue
			}
			seen := target + file[len(source):]
			over := func(other string) bool {
				return other != target && schema.Within(other, target) && schema.Within(seen, other)
			}
			if slices.ContainsFunc(layout.Binds, func(b schema.Bind) bool { return over(w.anchors.Abs(b.Target)) }) ||
				slices.ContainsFunc(s.Mounts, func(m schema.Mount) bool { return m.Source == "" && over(string(m.Target)) }) ||
				slices.ContainsFunc(layout.Hidden, func(m schema.Mask) bool { return schema.Within(seen, w.anchors.Abs(m.Target)) }) {
				continue
			}
			can["list "+file] = true
			can["read "+file] = can["read "+file] || !bind.ListOnly
			can["write "+file] = can["write "+file] || bind.Writable
		}
	}
	return can
}

// hold compares every pair of a walk through the rules. asWritten keeps the binds from the diff, as a plan between two commits does.
func (w world) hold(t *rapid.T, asWritten bool) {
	paths := rapid.SliceOfN(rapid.SampledFrom(w.paths), 2, 4).Draw(t, "paths")
	var states []schema.Sandbox
	var can []map[string]bool
	for s, step := (schema.Sandbox{}), 0; step < 10; step++ {
		next := w.change(t, s, paths)
		resolved := next
		if does := w.resolve(&resolved); does != nil {
			if s = next; asWritten {
				resolved = next
			}
			states, can = append(states, resolved), append(can, does)
		}
	}
	for i := range states {
		for j := range states {
			access := schema.Same
			for _, d := range schema.Diff(schema.Spec{Sandbox: &states[i]}, schema.Spec{Sandbox: &states[j]}) {
				access = access.And(d.Access)
			}
			for what, does := range can[j] {
				if does && access != schema.Widens && !can[i][what] {
					spell := func(s schema.Sandbox) string {
						return fmt.Sprint("read ", s.Filesystem.Read, " write ", s.Filesystem.Write, " list ", s.Filesystem.List, " hide ", s.Filesystem.Hide, s.Mounts)
					}
					t.Fatalf("%s\nto %s\nis called %q, but can newly %s", spell(states[i]), spell(states[j]), access, what)
				}
			}
		}
	}
}

const (
	plainFiles = "main.sf.hcl a/f a/k.pem a/b/f a/b/c/f a/b/c/k.pem d/f ../src/f ../src/b/c/f ../.git/config ../.git/hooks/f ../../notes/f"
	plainPaths = ". .. ./a ./a/b ./a/b/c ./a/b/f ./d ../src ../src/b ../.git ../.git/hooks ~/notes ~/repo/src ~/repo/src/b ROOT/home/repo/src/b/c ROOT/home/notes"
)

func TestWhatShowsMoreIsCalledWidening(t *testing.T) {
	w := newWorld(t, plainFiles+" a/b/c/r/.git/config", plainPaths+" ./a/link ./a/b/inner ../conf/a ROOT/home/repo/conf/a/b",
		map[string]string{"a/link": "../../../notes", "a/b/inner": "../../d"})
	rapid.Check(t, func(t *rapid.T) { w.hold(t, false) })
}

func TestWhatShowsMoreIsCalledWideningAsWritten(t *testing.T) {
	w := newWorld(t, plainFiles, plainPaths, nil)
	rapid.Check(t, func(t *rapid.T) { w.hold(t, true) })
}
