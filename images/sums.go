package images

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"time"

	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/internal/userdir"
)

const (
	sumsHeader = "sandform sums 1\n"
	sumsKept   = 30 * 24 * time.Hour
	sumsEntry  = len(stamp{}) + sha256.Size
)

// stamp is a file's device, inode, size, and times of modification and of change. No user can set the last, and
// it moves with every write, rename, link and chmod. The zero stamp is of a file that could change and keep its own.
type stamp [5 * 8]byte

func newStamp(device, inode uint64, size, modified, changed int64) (s stamp) {
	for i, part := range [...]uint64{device, inode, uint64(size), uint64(modified), uint64(changed)} {
		binary.LittleEndian.PutUint64(s[8*i:], part)
	}
	return s
}

// settled reports whether an edit from now on would get another time. A clock ticks, and some file systems keep only seconds.
func settled(changed, now time.Time) bool {
	if changed.Nanosecond() == 0 {
		return now.Sub(changed) > 2*time.Second
	}
	return now.Sub(changed) > 100*time.Millisecond
}

// sums are the hashes of the files that a scan has read before.
type sums map[stamp][sha256.Size]byte

// sumsPath returns where the sums of a source are kept, or "" with no cache folder.
func sumsPath(source string, ignore *ignoreRules) string {
	cache, err := userdir.Cache()
	if err != nil {
		return ""
	}
	return filepath.Join(cache, "sums", fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q", source, ignore.patterns()))))
}

// loadSums takes a file that is missing, damaged or of another version for an empty one.
func loadSums(path string) sums {
	data, _ := os.ReadFile(path)
	data, ours := bytes.CutPrefix(data, []byte(sumsHeader))
	if !ours || len(data)%sumsEntry != crc32.Size || binary.LittleEndian.Uint32(data) != crc32.ChecksumIEEE(data[crc32.Size:]) {
		return nil
	}
	known := make(sums, len(data)/sumsEntry)
	for data = data[crc32.Size:]; len(data) > 0; data = data[sumsEntry:] {
		known[stamp(data)] = [sha256.Size]byte(data[len(stamp{}):])
	}
	return known
}

// saveSums replaces a source's sums, and drops those of sources that have long been left alone. A failure only costs time.
func saveSums(path string, stamps []stamp, files []hostFile) {
	entries := make([]byte, 0, len(files)*sumsEntry)
	for i, s := range stamps {
		if s != (stamp{}) {
			entries = append(append(entries, s[:]...), files[i].sum[:]...)
		}
	}
	others, _ := os.ReadDir(filepath.Dir(path))
	for _, other := range others {
		if info, err := other.Info(); err == nil && time.Since(info.ModTime()) > sumsKept {
			_ = os.Remove(filepath.Join(filepath.Dir(path), other.Name()))
		}
	}
	_ = atomicfile.Write(path, append(binary.LittleEndian.AppendUint32([]byte(sumsHeader), crc32.ChecksumIEEE(entries)), entries...), 0o600)
}
