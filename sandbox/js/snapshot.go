package js

import (
	"bytes"
	"crypto/subtle"
	"errors"
	"fmt"
	"sync"
)

// pageSize is the unit in which a heap is compared with the image.
const pageSize = 4096

// Snapshot is a heap at rest. It never changes, and can be restored any number of times, also at once.
type Snapshot struct {
	release  *release
	heapSize int
	changed  int // pages

	unpacking sync.Once
	// delta has a bit for each page, set if it differs from the image, and then each such page XOR the image's.
	delta     []byte
	packed    []byte // the delta as it was stored, if it was
	unpackErr error
}

// HeapSize returns the least Limits.Memory under which the snapshot can be restored.
func (s *Snapshot) HeapSize() int64 { return int64(s.heapSize) }

func bitmapSize(heapSize int) int { return heapSize / pageSize / 8 }

var zeroPage [pageSize]byte

func (i *image) page(offset int) []byte {
	if offset < len(i.heap) {
		return i.heap[offset : offset+pageSize]
	}
	return zeroPage[:]
}

func (e *engine) capture(heap []byte) *Snapshot {
	var changed []int
	for offset := 0; offset < len(heap); offset += pageSize {
		if !bytes.Equal(heap[offset:offset+pageSize], e.image.page(offset)) {
			changed = append(changed, offset)
		}
	}
	delta := make([]byte, bitmapSize(len(heap))+len(changed)*pageSize)
	pages := delta[bitmapSize(len(heap)):]
	for i, offset := range changed {
		delta[offset/pageSize/8] |= 1 << (offset / pageSize % 8)
		subtle.XORBytes(pages[i*pageSize:], heap[offset:offset+pageSize], e.image.page(offset))
	}
	return &Snapshot{release: e.release, heapSize: len(heap), changed: len(changed), delta: delta}
}

// restore returns a machine with the snapshot's heap, or with the image if there is no snapshot.
func (e *engine) restore(s *Snapshot, h host, memoryLimit int64) (*machine, error) {
	if s == nil {
		s = e.capture(nil)
		s.heapSize = int(e.image.HeapSize)
	}
	if s.HeapSize() > memoryLimit {
		return nil, exceeded(ErrMemoryLimit, "the snapshot's heap needs", s.HeapSize(), memoryLimit)
	}
	if s.heapSize < int(e.image.HeapSize) {
		return nil, fmt.Errorf("%w: its heap is smaller than an empty one", ErrBadSnapshot)
	}
	if err := s.unpack(); err != nil {
		return nil, err
	}
	m, err := e.newMachine(h, memoryLimit)
	if err != nil {
		return nil, err
	}
	heap := m.growHeap(s.heapSize)
	if len(heap) != s.heapSize {
		return nil, errors.Join(fmt.Errorf("the heap did not grow to %d bytes", s.heapSize), m.close())
	}
	copy(heap, e.image.heap)
	pages := s.delta[len(s.delta)-s.changed*pageSize:]
	for page := 0; len(pages) > 0; page++ {
		if s.delta[page/8]&(1<<(page%8)) != 0 {
			subtle.XORBytes(heap[page*pageSize:], pages[:pageSize], e.image.page(page*pageSize))
			pages = pages[pageSize:]
		}
	}
	return m, nil
}
