package dockerfile

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"testing"

	"github.com/sandform/sandform/internal/bounded"
)

// FuzzPin reads a pinned file again, where every image must be a pinned one, on the line that it had.
func FuzzPin(f *testing.F) {
	f.Add([]byte("# syntax=front:1\nARG V=1\nFROM --platform=$BUILDPLATFORM a:${V:-2} AS b\nRUN <<EOF\nFROM no\nEOF\nFROM b\nCOPY --from=c \\\n x y\n"))
	f.Add([]byte("# escape=`\nFROM a\nENV I=d\nRUN --mount=type=bind,from=$I `\n# note\n true\nONBUILD ADD [\"a\", \"b\"]\nFROM scratch\nCOPY --from=0 a b"))
	reference := regexp.MustCompile(`^[a-z0-9][\w.:/@-]*$`)
	f.Fuzz(func(t *testing.T, text []byte) {
		bounded.Check(t, len(text))
		var pins, again []string
		options := Options{NativePlatform: constant("linux/amd64"), Resolve: func(image Image) (string, error) {
			if !reference.MatchString(image.Ref) {
				return "", fmt.Errorf("%q is not a reference", image.Ref)
			}
			pins = append(pins, fmt.Sprint("pinned@", len(pins)))
			return pins[len(pins)-1], nil
		}}
		pinned, err := Pin("Dockerfile", text, options)
		if err != nil {
			return
		}
		options.Resolve = func(image Image) (string, error) {
			again = append(again, image.Ref)
			return image.Ref, nil
		}
		_, err = Pin("Dockerfile", pinned, options)
		if err != nil || !slices.Equal(pins, again) || bytes.Count(text, []byte("\n")) != bytes.Count(pinned, []byte("\n")) {
			t.Fatalf("it became %q, which uses %q and not %q: %v", pinned, again, pins, err)
		}
	})
}
