package site

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"

	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/sandbox/js"
	"github.com/sandform/sandform/schema"
)

// ReadSnapshot opens a snapshot file.
func ReadSnapshot(path string) (*js.Snapshot, error) { return readCopying(path, io.Discard) }

func readCopying(path string, to io.Writer) (*js.Snapshot, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	heap, err := js.ReadSnapshot(io.TeeReader(file, to))
	if more, _ := file.Read(make([]byte, 1)); err == nil && more > 0 {
		err = fmt.Errorf("%w: something follows its end", js.ErrBadSnapshot)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return heap, nil
}

// WriteSnapshot replaces a private file with a snapshot, whole or not at all.
func WriteSnapshot(path string, heap *js.Snapshot) error {
	var content bytes.Buffer
	if _, err := heap.WriteTo(&content); err != nil {
		return err
	}
	return atomicfile.Write(path, content.Bytes(), 0o600)
}

func fits(heap *js.Snapshot, limits schema.Limits) error {
	if needs := schema.Bytes(heap.HeapSize()); needs > limits.Memory {
		return fmt.Errorf("the heap needs %s, and limits.memory is %s", needs, limits.Memory)
	}
	return nil
}

// readSeed returns the heap that a sandbox starts from, and the digest of its file.
func readSeed(path string, limits schema.Limits) (*js.Snapshot, string, error) {
	hash := sha256.New()
	heap, err := readCopying(path, hash)
	if err != nil {
		return nil, "", err
	}
	return heap, fmt.Sprintf("sha256:%x", hash.Sum(nil)), fits(heap, limits)
}

// CheckSnapshot implements sandbox.SnapshotChecker.
func (*Site) CheckSnapshot(path string, limits schema.Limits) (digest string, err error) {
	_, digest, err = readSeed(path, limits)
	return digest, err
}

// seedOf returns nil for a sandbox that starts empty.
func seedOf(spec *schema.Sandbox, anchors schema.Anchors) (heap *js.Snapshot, err error) {
	if spec.Snapshot != "" {
		var digest string
		if heap, digest, err = readSeed(anchors.Abs(spec.Snapshot), spec.Limits); err == nil && digest != spec.SnapshotHash {
			err = fmt.Errorf("%s has changed since it was planned; plan again", spec.Snapshot)
		}
	}
	return heap, err
}

func (f folder) heap() (*js.Snapshot, error) {
	heap, err := ReadSnapshot(f.path(heapFile))
	switch {
	case err == nil:
		return heap, nil
	case f.gone():
		return nil, errGone
	}
	return nil, fmt.Errorf("%w; use sandform restore, or sandform apply -replace", err)
}
