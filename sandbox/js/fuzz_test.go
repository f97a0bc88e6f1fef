package js

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"testing"

	"github.com/sandform/sandform/internal/bounded"
)

// FuzzReadSnapshot gives each input a true checksum, or none would get further than that.
func FuzzReadSnapshot(f *testing.F) {
	heap := make([]byte, 2*wasmPageSize)
	copy(heap[3*pageSize-2:], "over two pages")
	var seed bytes.Buffer
	if _, err := (&engine{release: &releases[0]}).capture(heap).WriteTo(&seed); err != nil {
		f.Fatal(err)
	}
	f.Add(seed.Bytes()[:seed.Len()-sha256.Size])
	f.Fuzz(func(t *testing.T, content []byte) {
		const memoryLimit = 16 << 20
		bounded.Check(t, len(content))
		sum := sha256.Sum256(content)
		stored := append(bytes.Clone(content), sum[:]...)
		s, err := ReadSnapshot(bytes.NewReader(stored))
		if err == nil && s.HeapSize() > memoryLimit { // Restore stops here
			return
		} else if err == nil {
			err = s.unpack()
		}
		if err != nil {
			if !errors.Is(err, ErrBadSnapshot) {
				t.Fatalf("%v is not ErrBadSnapshot", err)
			}
			return
		}
		pages := 0
		for from, to := range runs(s.delta[:bitmapSize(s.heapSize)]) {
			if pages += (to - from) / pageSize; to > s.heapSize {
				t.Fatalf("it has a page at %d, in a heap of %d", to, s.heapSize)
			}
		}
		var again bytes.Buffer
		if _, err := s.WriteTo(&again); err != nil || !bytes.HasPrefix(stored, again.Bytes()) || len(s.delta) != bitmapSize(s.heapSize)+pages*pageSize {
			t.Fatalf("it does not hold what it lists, or is written back as something else: %v", err)
		}
	})
}
