package images

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/sandform/sandform/internal/bounded"
)

func FuzzLockFile(f *testing.F) {
	digest := "sha256:" + strings.Repeat("a", 64)
	keys := []pinKey{{ref: "python:3"}, {ref: "registry.test:5000/a/b:1", platform: "linux/arm/v7"}}
	f.Add(formatPins(map[pinKey]string{keys[0]: digest, keys[1]: digest}, keys))
	f.Fuzz(func(t *testing.T, text []byte) {
		bounded.Check(t, len(text))
		pins, err := parsePins(text, "lock")
		if err != nil {
			return
		}
		written := formatPins(pins, slices.Collect(maps.Keys(pins)))
		if again, err := parsePins(written, "lock"); err != nil || !maps.Equal(pins, again) {
			t.Fatalf("%v is written as %s, which gives %v and %v", pins, written, again, err)
		}
	})
}
