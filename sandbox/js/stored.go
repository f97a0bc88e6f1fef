package js

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"slices"

	"github.com/klauspost/compress/zstd"
)

const (
	snapshotMagic   = "SFJSHEAP"
	snapshotVersion = 1
)

// header begins a stored snapshot. The delta follows as zstd, and then the SHA-256 of both.
type header struct {
	Magic                         [len(snapshotMagic)]byte
	Version                       uint32
	Engine, Image                 [sha256.Size]byte
	HeapSize, Changed, PackedSize uint32
}

// WriteTo writes the stored form, which ReadSnapshot reads on any machine.
func (s *Snapshot) WriteTo(w io.Writer) (int64, error) {
	if s.release == nil {
		return 0, errors.New("the snapshot is empty")
	}
	packed := s.packed
	if packed == nil {
		encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithLowerEncoderMem(true), zstd.WithWindowSize(256<<10), zstd.WithEncoderCRC(false))
		if err != nil {
			return 0, err
		}
		packed = encoder.EncodeAll(s.delta, make([]byte, 0, len(s.delta)/4)) // room for a heap of objects, as growing leaves copies behind
	}
	h := header{
		Magic: [len(snapshotMagic)]byte([]byte(snapshotMagic)), Version: snapshotVersion,
		HeapSize: uint32(s.heapSize), Changed: uint32(s.changed), PackedSize: uint32(len(packed)),
	}
	_, engineErr := hex.Decode(h.Engine[:], []byte(s.release.engine))
	_, imageErr := hex.Decode(h.Image[:], []byte(s.release.image))
	stored, err := binary.Append(nil, binary.LittleEndian, h)
	if err := errors.Join(engineErr, imageErr, err); err != nil {
		return 0, err
	}
	stored = append(slices.Grow(stored, len(packed)+sha256.Size), packed...)
	sum := sha256.Sum256(stored)
	written, err := w.Write(append(stored, sum[:]...))
	return int64(written), err
}

// ReadSnapshot reads what WriteTo wrote, and not a byte more. It needs no engine. It leaves the heap
// compressed until Restore has compared its size with the memory limit.
func ReadSnapshot(r io.Reader) (*Snapshot, error) {
	var stored bytes.Buffer
	read := func(size int64) error {
		_, err := io.CopyN(&stored, r, size)
		if errors.Is(err, io.EOF) {
			return badSnapshot("it is cut short")
		}
		return err
	}
	var h header
	headerSize := binary.Size(h)
	err := read(int64(headerSize))
	if magic := stored.Bytes()[:min(stored.Len(), len(snapshotMagic))]; string(magic) != snapshotMagic[:len(magic)] {
		return nil, badSnapshot("it is not a JavaScript heap")
	}
	if err != nil {
		return nil, err
	}
	if _, err := binary.Decode(stored.Bytes(), binary.LittleEndian, &h); err != nil {
		return nil, err
	}
	if h.Version != snapshotVersion {
		return nil, badSnapshot("its format is version %d, and this release reads version %d; upgrade Sandform", h.Version, snapshotVersion)
	}
	if h.HeapSize > MaxMemory || h.HeapSize%wasmPageSize != 0 || h.Changed > h.HeapSize/pageSize || h.PackedSize/2 > h.HeapSize {
		return nil, badSnapshot("its sizes are impossible")
	}
	if err := read(int64(h.PackedSize) + sha256.Size); err != nil {
		return nil, err
	}
	content, sum := stored.Bytes()[:stored.Len()-sha256.Size], stored.Bytes()[stored.Len()-sha256.Size:]
	if sha256.Sum256(content) != [sha256.Size]byte(sum) {
		return nil, badSnapshot("its checksum does not match")
	}
	named := findRelease(hex.EncodeToString(h.Engine[:]))
	if named == nil || named.image != hex.EncodeToString(h.Image[:]) {
		return nil, badSnapshot("this release does not know its engine (SHA-256 %x, image %x); a later one may", h.Engine, h.Image[:6])
	}
	return &Snapshot{release: named, heapSize: int(h.HeapSize), changed: int(h.Changed), packed: content[headerSize:]}, nil
}

func badSnapshot(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrBadSnapshot, fmt.Sprintf(format, args...))
}

// unpack makes the delta of a snapshot that was read, in no more memory than its header declares.
func (s *Snapshot) unpack() error {
	s.unpacking.Do(func() {
		if s.packed != nil {
			s.delta, s.unpackErr = s.decompress()
		}
	})
	return s.unpackErr
}

func (s *Snapshot) decompress() ([]byte, error) {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true))
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	size := bitmapSize(s.heapSize) + s.changed*pageSize
	delta, err := decoder.DecodeAll(s.packed, make([]byte, 0, size))
	if err != nil {
		return nil, badSnapshot("%v", err)
	}
	marked := 0
	for _, b := range delta[:min(len(delta), bitmapSize(s.heapSize))] {
		marked += bits.OnesCount8(b)
	}
	if len(delta) != size || marked != s.changed {
		return nil, badSnapshot("it does not hold the pages that it lists")
	}
	return delta, nil
}
