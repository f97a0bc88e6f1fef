package archive

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/sandform/sandform/internal/seeded"
)

func tarOf(headers []tar.Header) *bytes.Buffer {
	var stream bytes.Buffer
	archive := tar.NewWriter(&stream)
	for _, header := range headers {
		header.Mode = 0o6777
		_ = archive.WriteHeader(&header)
	}
	_ = archive.Close()
	return &stream
}

// unpackBesideAVictim fails if an archive touches anything but the copy, or leaves a way out of it.
func unpackBesideAVictim(t rapid.TB, dir string, headers []tar.Header) error {
	victim, copied := filepath.Join(dir, "victim"), filepath.Join(dir, "copy")
	if err := errors.Join(
		os.WriteFile(victim, []byte("safe"), 0o600), os.Mkdir(copied, 0o755), os.Symlink(dir, filepath.Join(copied, "planted")),
	); err != nil {
		t.Fatal(err)
	}
	result := Unpack(tarOf(headers), dir, "copy", InnerLinks)
	content, _ := os.ReadFile(victim)
	if beside, _ := os.ReadDir(dir); string(content) != "safe" || len(beside) != 2 {
		t.Fatalf("written outside: %q, %v", content, beside)
	}
	inside, _ := filepath.EvalSymlinks(copied)
	_ = filepath.Walk(copied, func(name string, info fs.FileInfo, _ error) error {
		if info.Mode()&^(fs.ModePerm|fs.ModeDir|fs.ModeSymlink) != 0 {
			t.Fatalf("%s has mode %v", name, info.Mode())
		}
		target, _ := os.Readlink(name)
		if leads, err := filepath.EvalSymlinks(name); err == nil && !strings.HasPrefix(leads, inside) && target != dir {
			t.Fatalf("%s leads to %s", name, leads)
		}
		return nil
	})
	return result
}

func TestUnpackRefusesHostileArchives(t *testing.T) {
	folder := func(name string) tar.Header { return tar.Header{Name: name, Typeflag: tar.TypeDir} }
	file := func(name string) tar.Header { return tar.Header{Name: name, Typeflag: tar.TypeReg} }
	link := func(name, target string) tar.Header {
		return tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}
	}
	top := folder(".")
	for name, headers := range map[string][]tar.Header{
		"another top":          {file("victim")},
		"a link as the top":    {link(".", "victim")},
		"climbing":             {top, file("../victim")},
		"absolute":             {top, file("/victim")},
		"through its own link": {top, link("up", ".."), file("up/victim")},
		"through an old link":  {top, folder("planted"), file("planted/victim")},
		"to an old link":       {top, link("out", "planted/victim")},
		"a failure after it":   {top, folder("a"), link("out", "planted"), link("a", "out")},
		"a chain":              {top, link("here", "."), link("up", "here/..")},
		"a dangling way out":   {top, link("out", "../not-yet")},
		"a hard link":          {top, {Name: "hard", Typeflag: tar.TypeLink, Linkname: "../victim"}},
		"a device":             {top, {Name: "null", Typeflag: tar.TypeChar, Devmajor: 1, Devminor: 3}},
	} {
		if unpackBesideAVictim(t, t.TempDir(), headers) == nil {
			t.Errorf("%s: no error", name)
		}
	}
	err := unpackBesideAVictim(t, t.TempDir(), []tar.Header{top, folder("a"), file("b"), link("a/c", "../b"), file("planted")})
	if err != nil {
		t.Errorf("an honest archive: %v", err)
	}
}

func TestUnpackStaysInsideWhateverItIsSent(t *testing.T) {
	paths := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "a", "b", "b", "..", ".", "planted", "victim"}), 1, 3),
		func(steps []string) string { return strings.Join(steps, "/") })
	rapid.Check(t, func(r *rapid.T) {
		headers := []tar.Header{{Name: ".", Typeflag: tar.TypeDir}, {Name: "a", Typeflag: tar.TypeDir}}
		for range rapid.IntRange(1, 6).Draw(r, "entries") {
			headers = append(headers, tar.Header{
				Name:     rapid.OneOf(rapid.SampledFrom([]string{"b", "a/a", "a/b", "planted"}), paths).Draw(r, "name"),
				Linkname: paths.Draw(r, "target"),
				Typeflag: rapid.SampledFrom([]byte{tar.TypeSymlink, tar.TypeReg, tar.TypeDir, tar.TypeLink}).Draw(r, "type"),
			})
		}
		_ = unpackBesideAVictim(r, t.TempDir(), headers)
	})
}

func TestCopiesLandWhereCpPutsThem(t *testing.T) {
	source := filepath.Join(t.TempDir(), "app")
	if err := errors.Join(os.Mkdir(source, 0o755), os.WriteFile(source+"/file", []byte("new"), 0o444)); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct{ from, to, lands string }{
		{"", "", "app/file"}, {"/", "", "app/file"}, {"/.", "", "file"}, {"", "other", "other/file"},
		{"/file", "", "file"}, {"/file", "old", "old"},
	} {
		dir := t.TempDir()
		var stream bytes.Buffer
		err := errors.Join(os.WriteFile(dir+"/old", []byte("older"), 0o444), Pack(&stream, source+test.from),
			Unpack(&stream, dir+"/"+test.to, NameOf(source+test.from), InnerLinks))
		if got, _ := os.ReadFile(filepath.Join(dir, test.lands)); err != nil || string(got) != "new" {
			t.Errorf("%+v: %q, %v", test, got, err)
		}
	}
}
