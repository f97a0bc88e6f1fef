package js

import (
	"bytes"
	"crypto/subtle"
	"errors"
	"fmt"
	"iter"
	"slices"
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

// toggle turns a page of a heap into its difference from the image, or back.
func (i *image) toggle(page []byte, offset int) {
	if offset < len(i.heap) {
		subtle.XORBytes(page, page[:pageSize], i.page(offset))
	}
}

// runs yields the offsets at which each run of marked pages starts and ends.
func runs(bitmap []byte) iter.Seq2[int, int] {
	marked := func(page int) bool { return page < 8*len(bitmap) && bitmap[page/8]&(1<<(page%8)) != 0 }
	return func(yield func(from, to int) bool) {
		for page := 0; page < 8*len(bitmap); page++ {
			first := page
			for marked(page) {
				page++
			}
			if page > first && !yield(first*pageSize, page*pageSize) {
				return
			}
		}
	}
}

// longestCopy keeps Go's collector, which cannot interrupt a copy, from waiting for a whole heap's.
const longestCopy = 1 << 20

func (e *engine) capture(heap []byte) *Snapshot {
	bitmap := make([]byte, bitmapSize(len(heap)))
	for page := range len(heap) / pageSize {
		if !bytes.Equal(heap[page*pageSize:][:pageSize], e.image.page(page*pageSize)) {
			bitmap[page/8] |= 1 << (page % 8)
		}
	}
	padding := -len(bitmap) & (pageSize - 1) // pages are copied faster to where they are aligned
	parts := [][]byte{zeroPage[:padding], bitmap}
	for from, to := range runs(bitmap) {
		parts = slices.AppendSeq(parts, slices.Chunk(heap[from:to], longestCopy))
	}
	delta := bytes.Join(parts, nil)[padding:] // which, unlike make, does not clear the memory first
	at := len(bitmap)
	for from, to := range runs(bitmap) {
		for offset := from; offset < to; offset, at = offset+pageSize, at+pageSize {
			e.image.toggle(delta[at:], offset)
		}
	}
	return &Snapshot{release: e.release, heapSize: len(heap), changed: (len(delta) - len(bitmap)) / pageSize, delta: delta}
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
	m.memory.expect(heapStart, heapStart+max(len(e.image.heap), s.changed*pageSize))
	copy(heap, e.image.heap)
	bitmapEnd := len(s.delta) - s.changed*pageSize
	pages := s.delta[bitmapEnd:]
	for from, to := range runs(s.delta[:bitmapEnd]) {
		pages = pages[copy(heap[from:to], pages):]
		for offset := from; offset < to; offset += pageSize {
			e.image.toggle(heap[offset:], offset)
		}
	}
	return m, nil
}
