//go:build !unix

package js

// linearMemory lives in Go's heap.
type linearMemory struct{ bytes []byte }

func (l *linearMemory) reserve(int) error { return nil }

func (l *linearMemory) resize(size int) {
	l.bytes = append(l.bytes, make([]byte, size-len(l.bytes))...)
}

func (l *linearMemory) expect(_, _ int) {}

func (l *linearMemory) release() { l.bytes = nil }
