package gittree

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandform/sandform/internal/textfile"
)

// Why a name leads to nothing that a commit holds.
var (
	ErrOutside   = errors.New("it leads out of the repository")
	ErrSubmodule = errors.New("it is in a submodule")
	ErrLinks     = errors.New("it leads through too many links")
)

// Tree is the files of one commit. Names are relative to its top, with slashes, and links are followed within it.
type Tree struct {
	repository *Repository
	top        entry
}

// entry is one name in a folder, as an fs.FileInfo.
type entry struct {
	name, id  string
	mode      fs.FileMode
	submodule bool
}

func (e entry) Name() string       { return e.name }
func (e entry) Size() int64        { return 0 }
func (e entry) Mode() fs.FileMode  { return e.mode }
func (e entry) ModTime() time.Time { return time.Time{} }
func (e entry) IsDir() bool        { return e.mode.IsDir() }
func (e entry) Sys() any           { return nil }

func byName(e entry, name string) int { return strings.Compare(e.name, name) }

// list reads a tree object. It refuses what git would not check out as it stands.
func (r *Repository) list(folder entry) ([]entry, error) {
	if folder.submodule {
		return nil, fmt.Errorf("%w at %.12s", ErrSubmodule, folder.id)
	} else if !folder.IsDir() {
		return nil, fs.ErrNotExist
	} else if entries, known := r.folders[folder.id]; known {
		return entries, nil
	}
	raw, err := r.object(folder.id, "tree", folder.name+"/", textfile.MaxSize)
	if err != nil {
		return nil, err
	}
	var entries []entry
	for idSize := len(folder.id) / 2; len(raw) > 0; raw = raw[idSize:] {
		var header []byte
		header, raw, _ = bytes.Cut(raw, []byte{0})
		octal, name, _ := strings.Cut(string(header), " ")
		mode, err := strconv.ParseUint(octal, 8, 32)
		if err != nil || len(raw) < idSize || slices.Contains([]string{"", ".", ".."}, name) || strings.Contains(name, "/") {
			return nil, r.fail("the git tree %s is malformed", folder.id)
		}
		e := entry{name: name, id: hex.EncodeToString(raw[:idSize])}
		switch mode & 0o170000 {
		case 0o100000:
		case 0o120000:
			e.mode = fs.ModeSymlink
		default:
			e.mode, e.submodule = fs.ModeDir, mode&0o170000 != 0o040000
		}
		entries = append(entries, e)
	}
	slices.SortFunc(entries, func(a, b entry) int { return byName(a, b.name) })
	for i := 1; i < len(entries); i++ {
		if entries[i].name == entries[i-1].name {
			return nil, r.fail("the git tree %s has %q twice", folder.id, entries[i].name)
		}
	}
	r.folders[folder.id] = entries
	return entries, r.step(len(entries))
}

// find follows a name. real is where it leads, as far as that can be told, even after an error.
func (t *Tree) find(name string) (found entry, real string, err error) {
	const mostLinks = 40
	way, names, links := []entry{t.top}, []string{"."}, 0
	for pending := strings.Split(name, "/"); len(pending) > 0; {
		stop := func(err error) (entry, string, error) {
			return entry{}, path.Join(slices.Concat(names, pending)...), err
		}
		switch next := pending[0]; {
		case t.repository.step(1) != nil:
			return stop(t.repository.failure)
		case next == "", next == ".":
			pending = pending[1:]
			continue
		case next == ".." && len(way) == 1, strings.EqualFold(next, ".git"):
			return stop(ErrOutside)
		case next == "..":
			way, names, pending = way[:len(way)-1], names[:len(names)-1], pending[1:]
			continue
		}
		entries, err := t.repository.list(way[len(way)-1])
		if err != nil {
			return stop(err)
		}
		at, exists := slices.BinarySearchFunc(entries, pending[0], byName)
		if !exists {
			return stop(fs.ErrNotExist)
		}
		if entries[at].mode != fs.ModeSymlink {
			way, names, pending = append(way, entries[at]), append(names, pending[0]), pending[1:]
			continue
		}
		target, err := t.repository.object(entries[at].id, "blob", name, textfile.MaxSize)
		if links++; err != nil {
			return stop(err)
		} else if links > mostLinks || len(target) > 4096 {
			return stop(ErrLinks)
		}
		if pending = append(strings.Split(string(target), "/"), pending[1:]...); path.IsAbs(string(target)) {
			names = []string{"/"}
			return stop(ErrOutside)
		}
	}
	return way[len(way)-1], path.Join(names...), nil
}

// Resolve returns where a name leads, and the ID of what is there. After an error, it still tells where as far as it can.
func (t *Tree) Resolve(name string) (real, id string, err error) {
	found, real, err := t.find(name)
	return real, found.id, err
}

// Stat describes a file or a folder, without its size or time.
func (t *Tree) Stat(name string) (fs.FileInfo, error) {
	found, _, err := t.find(name)
	return found, err
}

// ReadDir lists a folder in the order of its names.
func (t *Tree) ReadDir(name string) (listed []fs.DirEntry, err error) {
	found, _, err := t.find(name)
	if err != nil {
		return nil, err
	}
	entries, err := t.repository.list(found)
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		listed = append(listed, fs.FileInfoToDirEntry(e))
	}
	return listed, t.repository.step(len(entries))
}

// ReadFile returns a file as it was committed.
func (t *Tree) ReadFile(name string) ([]byte, error) { return t.ReadUpTo(name, textfile.MaxSize) }

// ReadUpTo is ReadFile with a limit of its own.
func (t *Tree) ReadUpTo(name string, limit int64) ([]byte, error) {
	found, _, err := t.find(name)
	if err != nil {
		return nil, err
	} else if found.IsDir() {
		return nil, errors.New("it is a folder")
	}
	return t.repository.object(found.id, "blob", name, limit)
}
