//go:build linux

package local

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// layersOf reads an entry from each line, as TYPE NAME [LINK], and starts a layer at each empty one. OUT stands for a folder outside.
func layersOf(script, outside string) (layers [][]tar.Header) {
	for layer := range strings.SplitSeq(strings.ReplaceAll(script, "OUT", outside), "\n\n") {
		var headers []tar.Header
		for line := range strings.Lines(layer) {
			words := append(strings.Fields(line), "", "", "")
			kind := map[string]byte{"d": tar.TypeDir, "l": tar.TypeSymlink, "h": tar.TypeLink, "p": tar.TypeFifo, "c": tar.TypeChar}[words[0]]
			header := tar.Header{Typeflag: kind, Name: words[1], Linkname: words[2], Mode: 0o6755}
			if tar.NewWriter(io.Discard).WriteHeader(&header) == nil {
				headers = append(headers, header)
			}
		}
		layers = append(layers, headers)
	}
	return layers
}

func FuzzLayers(f *testing.F) {
	f.Add("d a/\nf a/b\nh c a/b\np a/p\nh q a/p\nc null\nl up ../outside\n\nf a/.wh..wh..opq\nf up/new\nf .wh.c")
	f.Add("l a OUT\nf a/new\nf OUT/new\nf ../outside/private\n\nl b ../outside/private\nh c b\nf b\nl d OUT\n\nf d/.wh.private")
	f.Fuzz(func(t *testing.T, script string) {
		s, dir := newStore(t), t.TempDir()
		root, outside := filepath.Join(dir, "root"), filepath.Join(dir, "outside")
		check(t, errors.Join(os.Mkdir(root, 0o755), os.Mkdir(outside, 0o755), os.WriteFile(outside+"/private", []byte("private"), 0o600)))
		untouched := describe(t, outside)
		id := load(t, s, imageOf(t, layersOf(script, outside)...))
		err := s.unpack(t.Context(), id, root)
		private, _ := os.Stat(outside + "/private")
		beside, _ := os.ReadDir(dir)
		if difference := cmp.Diff(untouched, describe(t, outside)); difference != "" || len(beside) != 2 || private.Sys().(*syscall.Stat_t).Nlink != 1 {
			t.Fatalf("it reached outside: %v %s", beside, difference)
		}
		if err != nil {
			return
		}
		// An audit compares a sandbox with Files, so that must list exactly what is there.
		listed, there := map[string]fs.FileMode{}, map[string]fs.FileMode{}
		files := s.Files(t.Context(), id)
		defer files.Close()
		for archive := tar.NewReader(files); ; {
			header, err := archive.Next()
			if errors.Is(err, io.EOF) {
				break
			}
			check(t, err)
			listed[filepath.Join(root, header.Name)] = header.FileInfo().Mode().Type()
		}
		err = filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
			if err == nil && path != root {
				there[path] = info.Mode() &^ fs.ModePerm
			}
			return err
		})
		if difference := cmp.Diff(listed, there); err == nil && difference != "" {
			t.Fatal(difference)
		}
	})
}
