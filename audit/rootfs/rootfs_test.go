package rootfs

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sandform/sandform/audit/scan"
	"github.com/sandform/sandform/schema"
)

func tarOf(headers ...tar.Header) io.ReadCloser {
	var stream bytes.Buffer
	archive := tar.NewWriter(&stream)
	for _, header := range headers {
		_ = archive.WriteHeader(&header)
		_, _ = archive.Write(make([]byte, header.Size))
	}
	_ = archive.Close()
	return io.NopCloser(&stream)
}

func privateCache(t testing.TB) string {
	dir := t.TempDir()
	t.Setenv("XDG_CACHE_HOME", dir)
	t.Setenv("HOME", dir)
	return dir
}

func TestAnImageIsExportedOnce(t *testing.T) {
	dir, id := privateCache(t), rand.Text()
	var exports atomic.Int32
	load := func() {
		index, err := IndexOf(t.Context(), id, func() (io.ReadCloser, error) {
			exports.Add(1)
			return tarOf(tar.Header{Name: "a", Size: 3}, tar.Header{Name: "b", Typeflag: tar.TypeLink, Linkname: "a"}), nil
		})
		if err != nil {
			t.Error(err)
		} else if file, _ := index.lookup("/b"); file.Size != 3 {
			t.Errorf("a hard link is indexed as %+v", file)
		}
	}
	expect := func(when string, want int32) {
		var audits sync.WaitGroup
		for range 100 {
			audits.Go(load)
		}
		audits.Wait()
		if exports.Load() != want {
			t.Errorf("%s: %d exports, want %d", when, exports.Load(), want)
		}
		slots.Delete(id)
	}
	expect("at first", 1)
	expect("in the next process", 1)
	_ = filepath.WalkDir(dir, func(name string, _ os.DirEntry, _ error) error { _ = os.Truncate(name, 30); return nil })
	expect("with a damaged cache", 2)
	t.Setenv("XDG_CACHE_HOME", os.DevNull)
	t.Setenv("HOME", os.DevNull)
	expect("with no cache", 3)
}

func TestOldFilesThatAreNotTheImagesAreReadAgain(t *testing.T) {
	entry := func(name string, kind scan.Type, size int64, old bool) scan.Entry {
		file := scan.Attributes{Type: kind, Size: size}
		return scan.Entry{Path: scan.Text(name), Attributes: file, Old: old, Listed: kind == scan.Folder}
	}
	index := newIndex([]scan.Entry{
		entry("/app", scan.Folder, 0, false), entry("/app/same", scan.Regular, 1, false),
		entry("/app/swapped", scan.Regular, 1, false),
	})
	snapshot, unread := NewView(index, Container{}, &schema.Sandbox{}).Snapshot(scan.Report{Entries: []scan.Entry{
		entry("/app/same", scan.Regular, 1, true), entry("/app/swapped", scan.Regular, 2, true),
		entry("/app/moved/file", scan.Regular, 1, true), entry("/app/moved", scan.Folder, 0, true), entry("/app", scan.Folder, 0, false),
		entry("/.dockerenv", scan.Regular, 9, false),
	}})
	slices.Sort(unread)
	if !slices.Equal(unread, []string{"/app/moved", "/app/swapped"}) || len(snapshot.Uninspected) != 2 {
		t.Errorf("unread: %v; gaps: %v", unread, snapshot.Uninspected)
	}
	if len(snapshot.Files) != 1 || snapshot.Files[0].Path != "/.dockerenv" {
		t.Errorf("only the engine's file, which has been written to, should differ: %+v", snapshot.Files)
	}
}

func BenchmarkLoadIndex(b *testing.B) {
	privateCache(b)
	var headers []tar.Header
	for i := range 20_000 {
		headers = append(headers, tar.Header{Name: fmt.Sprintf("usr/lib/python3/package-%d/module-%d.py", i/100, i)})
	}
	load := func() {
		if _, err := loadOrBuild("large", func() (io.ReadCloser, error) { return tarOf(headers...), nil }); err != nil {
			b.Fatal(err)
		}
	}
	load()
	for b.Loop() {
		load()
	}
}
