// Package rootfs compares the files that a scan found in a container with those of its image.
package rootfs

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"iter"
	"maps"
	"path"
	"slices"
	"sort"
	"strings"

	"github.com/sandform/sandform/audit/scan"
)

// Index is every file of an image. It is searched as it is stored, so loading it is one read:
//
//	checksum, count, count+1 offsets, records
//
// A record is FOLDER NUL NAME NUL, type, mode, UID, GID, size and content. In their order, a folder's children are together.
type Index struct {
	data  []byte
	count int
}

const (
	word       = 4
	headerSize = 2 * word
)

func storedTypes() []scan.Type {
	return []scan.Type{scan.Regular, scan.Folder, scan.Link, scan.Pipe, scan.Socket, scan.Device}
}

func keyOf(name string) string { return path.Dir(name) + "\x00" + path.Base(name) + "\x00" }

func newIndex(entries []scan.Entry) *Index {
	files := make(map[string]scan.Attributes, len(entries))
	for _, entry := range entries {
		files[keyOf(string(entry.Path))] = entry.Attributes
	}
	data := make([]byte, headerSize+word*(len(files)+1))
	for i, key := range slices.Sorted(maps.Keys(files)) {
		binary.LittleEndian.PutUint32(data[headerSize+word*i:], uint32(len(data)))
		file := files[key]
		data = append(append(data, key...), byte(slices.Index(storedTypes(), file.Type)))
		for _, number := range []uint64{uint64(file.Mode), uint64(file.UID), uint64(file.GID), uint64(file.Size)} {
			data = binary.AppendUvarint(data, number)
		}
		if file.Type == scan.Regular {
			data, _ = hex.AppendDecode(data, []byte(file.Content)) // this package's own digest
		} else {
			data = append(data, file.Content...)
		}
	}
	binary.LittleEndian.PutUint32(data[headerSize+word*len(files):], uint32(len(data)))
	binary.LittleEndian.PutUint32(data[word:], uint32(len(files)))
	binary.LittleEndian.PutUint32(data, crc32.ChecksumIEEE(data[word:]))
	return &Index{data, len(files)}
}

func parseIndex(data []byte) (*Index, bool) {
	if len(data) < headerSize || binary.LittleEndian.Uint32(data) != crc32.ChecksumIEEE(data[word:]) {
		return nil, false
	}
	return &Index{data, int(binary.LittleEndian.Uint32(data[word:]))}, true
}

func (x *Index) record(i int) []byte {
	offsets := x.data[headerSize+word*i:]
	return x.data[binary.LittleEndian.Uint32(offsets):binary.LittleEndian.Uint32(offsets[word:])]
}

// after yields the rest of each record that starts with prefix.
func (x *Index) after(prefix []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for i := sort.Search(x.count, func(i int) bool { return bytes.Compare(x.record(i), prefix) >= 0 }); i < x.count; i++ {
			if rest, found := bytes.CutPrefix(x.record(i), prefix); !found || !yield(rest) {
				return
			}
		}
	}
}

func (x *Index) lookup(name string) (scan.Attributes, bool) {
	for rest := range x.after([]byte(keyOf(name))) {
		file := scan.Attributes{Type: storedTypes()[rest[0]]}
		rest = rest[1:]
		next := func() uint64 {
			number, size := binary.Uvarint(rest)
			rest = rest[size:]
			return number
		}
		file.Mode, file.UID, file.GID, file.Size = uint32(next()), uint32(next()), uint32(next()), int64(next())
		if file.Content = scan.Text(rest); file.Type == scan.Regular {
			file.Content = scan.Text(hex.EncodeToString(rest))
		}
		return file, true
	}
	return scan.Attributes{}, false
}

func (x *Index) children(folder string) []string {
	var paths []string
	for rest := range x.after([]byte(folder + "\x00")) {
		name, _, _ := bytes.Cut(rest, []byte{0})
		paths = append(paths, path.Join(folder, string(name)))
	}
	return paths
}

// resolve follows the image's links in an absolute path, as an engine does for a mount's target.
func (x *Index) resolve(name string) string {
	const mostLinks = 40
	resolved, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(resolved, rest[0])
		rest = rest[1:]
		file, _ := x.lookup(next)
		if file.Type != scan.Link || links == mostLinks {
			resolved = next
			continue
		}
		links++
		if path.IsAbs(string(file.Content)) {
			resolved = "/"
		}
		rest = append(strings.Split(string(file.Content), "/"), rest...)
	}
	return resolved
}
