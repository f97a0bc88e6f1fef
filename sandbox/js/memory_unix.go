//go:build unix

package js

import "golang.org/x/sys/unix"

// linearMemory is a mapping as large as it may ever grow. Pages that are never touched, like most of the stack,
// cost nothing; growing copies nothing; and Go's collector does not pace itself by guests' heaps.
type linearMemory struct {
	bytes   []byte
	mapping []byte
}

func (l *linearMemory) reserve(size int) (err error) {
	l.mapping, err = unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	return err
}

func (l *linearMemory) resize(size int) { l.bytes = l.mapping[:size] }

// expect says that a range is about to be written.
func (l *linearMemory) expect(from, to int) { populate(l.mapping, from, to) }

func (l *linearMemory) release() {
	if l.mapping != nil {
		_ = unix.Munmap(l.mapping) // it fails only for what is not a mapping
	}
	*l = linearMemory{}
}
