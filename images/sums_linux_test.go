package images_test

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandform/sandform/schema"
)

// watched is a folder to copy, of which the kernel reports each file that is read.
type watched struct {
	*checkout
	events int
}

// rest outlasts a tick of the file system's clock.
func rest() { time.Sleep(120 * time.Millisecond) }

func newWatched(t *testing.T) watched {
	w := watched{newCheckout(t), must(unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC))}
	t.Cleanup(func() { unix.Close(w.events) })
	var system unix.Statfs_t
	check(t, unix.Statfs(w.dir, &system))
	if !slices.Contains([]uint32{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC}, uint32(system.Type)) {
		t.Skip("this file system's files are always read")
	}
	w.write(map[string]string{"app/a": "first", "app/b": "other", "app/link": "-> a"})
	check(t, os.Link(w.at("a"), filepath.Join(w.dir, "outside")))
	for _, name := range []string{"a", "b"} {
		w.backdate(name)
	}
	must(unix.InotifyAddWatch(w.events, w.at("."), unix.IN_ACCESS))
	return w
}

func (w watched) at(name string) string { return filepath.Join(w.dir, "app", name) }

func (w watched) backdate(name string) {
	check(w.t, os.Chtimes(w.at(name), time.Time{}, time.Unix(1e9, 0)))
}

// look returns the image's digest, and the files that were read for it.
func (w watched) look() (digest string, read []string) {
	digest = w.resolve(schema.Image{From: schema.FromScratch, Copy: []schema.Copy{{Source: "./app", Target: "/app"}}}).Digest
	buffer := make([]byte, 4096)
	size, _ := unix.Read(w.events, buffer)
	for events := buffer[:max(size, 0)]; len(events) > 0; {
		end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[unix.SizeofInotifyEvent-4:])
		if name := bytes.TrimRight(events[unix.SizeofInotifyEvent:end], "\x00"); len(name) > 0 {
			read = append(read, string(name))
		}
		events = events[end:]
	}
	slices.Sort(read)
	return digest, slices.Compact(read)
}

func TestUnchangedFilesAreNotReadAndEveryEditIsFound(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	edits := map[string]func(w watched){
		"the same size and time": func(w watched) { w.write(map[string]string{"app/a": "FIRST"}); w.backdate("a") },
		"a swap of names": func(w watched) {
			check(t, unix.Renameat2(unix.AT_FDCWD, w.at("a"), unix.AT_FDCWD, w.at("b"), unix.RENAME_EXCHANGE))
		},
		"a new file in its place": func(w watched) {
			check(t, os.Remove(w.at("b")))
			w.write(map[string]string{"app/b": "OTHER"})
			w.backdate("b")
		},
		"chmod":             func(w watched) { check(t, os.Chmod(w.at("a"), 0o755)) },
		"through hard link": func(w watched) { w.write(map[string]string{"outside": "FIRST"}); w.backdate("a") },
		"a link's target":   func(w watched) { check(t, os.Remove(w.at("link"))); w.write(map[string]string{"app/link": "-> b"}) },
		"a removal":         func(w watched) { check(t, os.Remove(w.at("b"))) },
	}
	folders := map[string]watched{}
	for name := range edits {
		folders[name] = newWatched(t)
	}
	rest()
	for name, edit := range edits {
		w := folders[name]
		first, read := w.look()
		wantEqual(t, "what the first look reads", read, []string{"a", "b"})
		again, read := w.look()
		wantEqual(t, "what the second look reads", read, nil)
		wantEqual(t, "the second digest", again, first)
		edit(w)
		edited, _ := w.look()
		t.Setenv("XDG_CACHE_HOME", t.TempDir())
		if truth, _ := w.look(); edited == first || edited != truth {
			t.Errorf("after %s the digest went from %s to %s, and with no cache it is %s", name, first, edited, truth)
		}
	}
}

// A second edit in the tick of the first would leave no trace, so a file that young must be read again.
func TestYoungFilesAreReadAgain(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	w := newWatched(t)
	rest()
	for range 100 {
		began := time.Now()
		w.write(map[string]string{"app/a": "young"})
		if w.look(); time.Since(began) > 50*time.Millisecond {
			continue // the machine was too busy
		}
		rest()
		_, read := w.look()
		wantEqual(t, "what is read", read, []string{"a"})
		return
	}
	t.Skip("no look came soon enough after an edit")
}

func TestWritesToMappedMemoryAreFound(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	w := newWatched(t)
	file := must(os.OpenFile(w.at("a"), os.O_RDWR, 0))
	memory := must(unix.Mmap(int(file.Fd()), 0, 5, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))
	check(t, file.Close())
	memory[0] = 'F' // only this first write moves the file's times
	rest()
	before, _ := w.look()
	memory[1] = 'I'
	check(t, unix.Munmap(memory))
	if after, _ := w.look(); after == before {
		t.Error("the edit was missed")
	}
}

func TestDamagedSumsAreMadeAgain(t *testing.T) {
	cache := t.TempDir()
	t.Setenv("XDG_CACHE_HOME", cache)
	w := newWatched(t)
	rest()
	want, _ := w.look()
	path := must(filepath.Glob(cache + "/sandform/sums/*"))[0]
	whole := must(os.ReadFile(path))
	for _, damaged := range [][]byte{nil, whole[:len(whole)-1], append(whole[:len(whole)-1:len(whole)-1], ^whole[len(whole)-1])} {
		check(t, os.WriteFile(path, damaged, 0o600))
		got, read := w.look()
		wantEqual(t, "the digest", got, want)
		wantEqual(t, "what is read", read, []string{"a", "b"})
	}
}
