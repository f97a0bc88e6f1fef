package caller

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/sandform/sandform/internal/seeded"
)

func TestMarkFilterDropsOnlyTheMark(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const mark = "\x00abc"
		noise := rapid.StringOf(rapid.RuneFrom([]rune("\x00abx")))
		before, after, marked := noise.Draw(t, "before"), noise.Draw(t, "after"), rapid.Bool().Draw(t, "marked")
		stream := before + after
		if marked {
			stream = before + mark + after
		}
		var out bytes.Buffer
		filter := &MarkFilter{To: &out, Mark: []byte(mark)}
		for stream != "" {
			size := rapid.IntRange(1, len(stream)).Draw(t, "size")
			_, _ = filter.Write([]byte(stream[:size]))
			stream = stream[size:]
		}
		if err := filter.Flush(); err != nil || out.String() != before+after || filter.Found != marked {
			t.Fatalf("got %q, found %v, %v", &out, filter.Found, err)
		}
	})
}
