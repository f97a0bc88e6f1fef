package js_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"

	"github.com/sandform/sandform/sandbox/js"
)

// Offsets in the stored form, as docs/javascript-go.md gives them.
const versionAt, engineAt, imageAt, heapSizeAt, changedAt, packedSizeAt, headerSize = 8, 12, 44, 76, 80, 84, 88

// forge gives a header and a packed delta the checksum that they need.
func forge(header, packed []byte) []byte {
	forged := slices.Concat(header[:headerSize], packed)
	binary.LittleEndian.PutUint32(forged[packedSizeAt:], uint32(len(packed)))
	sum := sha256.Sum256(forged)
	return append(forged, sum[:]...)
}

func packedOf(stored []byte) []byte { return stored[headerSize : len(stored)-sha256.Size] }

func open(t *testing.T, stored []byte, options js.Options) (*js.Sandbox, error) {
	heap, err := js.ReadSnapshot(bytes.NewReader(stored))
	if err != nil {
		return nil, err
	}
	return js.Restore(t.Context(), heap, options)
}

func TestDamageIsFound(t *testing.T) {
	stored := store(t, lively(t))
	for at := range stored {
		flipped := slices.Clone(stored)
		flipped[at] ^= 1 << (at % 8)
		for _, damaged := range [][]byte{flipped, stored[:at]} {
			if _, err := js.ReadSnapshot(bytes.NewReader(damaged)); !errors.Is(err, js.ErrBadSnapshot) {
				t.Fatalf("damage at byte %d gave %v", at, err)
			}
		}
	}
}

func TestForgedHeaders(t *testing.T) {
	stored := store(t, lively(t))
	for _, c := range []struct {
		at    int
		value uint32
		want  string
	}{
		{0, 0, "it is not a JavaScript heap"},
		{versionAt, 2, "its format is version 2"},
		{engineAt, 0, "does not know its engine"},
		{imageAt, 0, "does not know its engine"},
		{heapSizeAt, 1 << 31, "sizes are impossible"},
		{heapSizeAt, 1<<20 + 1, "sizes are impossible"},
		{heapSizeAt, 1 << 30, "memory limit reached"},
		{heapSizeAt, 1 << 18, "smaller than an empty one"},
		{heapSizeAt, 1 << 24, "does not hold the pages"},
		{changedAt, 1 << 30, "sizes are impossible"},
		{changedAt, 96, "does not hold the pages"},
		{changedAt, 0, "cannot be read"},
	} {
		header := slices.Clone(stored)
		binary.LittleEndian.PutUint32(header[c.at:], c.value)
		if _, err := open(t, forge(header, packedOf(stored)), js.Options{}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%d at byte %d gave %v, want %q", c.value, c.at, err, c.want)
		}
	}
}

func TestACompressionBombStaysSmall(t *testing.T) {
	encoder, _ := zstd.NewWriter(nil)
	bomb := forge(store(t, lively(t)), bytes.Repeat(encoder.EncodeAll(make([]byte, 1<<20), nil), 2000))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := open(t, bomb, js.Options{})
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, js.ErrBadSnapshot) || allocated > 8<<20 {
		t.Errorf("got %v, after %d bytes", err, allocated)
	}
}

// The heap is corrupted under a valid checksum, so that the engine runs on it. A crash or a hang is the failure.
func TestForgedHeapsFailOnlyTheGuest(t *testing.T) {
	stored := store(t, lively(t))
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest))
	decoder, _ := zstd.NewReader(nil)
	defer decoder.Close()
	delta, err := decoder.DecodeAll(packedOf(stored), nil)
	if err != nil {
		t.Fatal(err)
	}
	pages := len(delta) - 4096*int(binary.LittleEndian.Uint32(stored[changedAt:]))
	var live []int // the words that the script changed, which it is likely to read again
	for at := pages; at < len(delta); at += 4 {
		if binary.LittleEndian.Uint32(delta[at:]) != 0 {
			live = append(live, at)
		}
	}
	offsets := rapid.OneOf(rapid.SampledFrom(live), rapid.IntRange(pages, len(delta)-4))
	words := rapid.OneOf(rapid.Uint32(), rapid.Uint32Range(0, 256), rapid.Uint32Range(1<<20, 3<<19))
	faults := 0
	rapid.Check(t, func(r *rapid.T) {
		for range 5 {
			forged := slices.Clone(delta)
			for range rapid.IntRange(1, 60).Draw(r, "count") {
				binary.LittleEndian.PutUint32(forged[offsets.Draw(r, "at"):], words.Draw(r, "word"))
			}
			checked := func(message json.RawMessage, err error) {
				if message != nil && !json.Valid(message) || err != nil && strings.Contains(err.Error(), "runtime error") {
					r.Fatalf("the host got %q, %v", message, err)
				}
				if errors.Is(err, js.ErrFault) && !errors.Is(err, js.ErrHalted) {
					faults++
				}
			}
			s, err := open(t, forge(stored, encoder.EncodeAll(forged, nil)), js.Options{Limits: js.Limits{Steps: 300_000, Memory: 4 << 20}, OnMessage: echo})
			if checked(nil, err); err != nil {
				continue
			}
			_, err = s.Inspect(t.Context())
			checked(nil, err)
			checked(s.Send(t.Context(), []byte(`{"a":[1.5]}`)))
			checked(s.Evaluate(t.Context(), livelyProbe))
			checked(s.Evaluate(t.Context(), `console.log(box, Error()); Promise.reject(evaluate("key")); null.x`))
			checked(nil, s.Close())
		}
	})
	if faults == 0 {
		t.Error("no forgery reached the engine")
	}
	expect(t, restore(t, load(t, stored), js.Options{OnMessage: echo}), livelyProbe, livelyAnswer)
}
