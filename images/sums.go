package images

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"hash/crc32"
	"time"
)

const (
	sumsHeader = "sandform sums 1\n"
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

// parseSums takes what is damaged or of another version for none.
func parseSums(data []byte) sums {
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

func formatSums(stamps []stamp, files []hostFile) []byte {
	entries := make([]byte, 0, len(files)*sumsEntry)
	for i, s := range stamps {
		if s != (stamp{}) {
			entries = append(append(entries, s[:]...), files[i].sum[:]...)
		}
	}
	return append(binary.LittleEndian.AppendUint32([]byte(sumsHeader), crc32.ChecksumIEEE(entries)), entries...)
}
