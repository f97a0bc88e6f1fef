package textfile

import (
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

func FuzzDecode(f *testing.F) {
	f.Add("name = \"é 😀\"\n\n# end")
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) || strings.ContainsAny(text, "\r\ufeff") {
			return
		}
		for _, saving := range []encoding.Encoding{
			encoding.Nop, unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
		} {
			for _, lineEnd := range []string{"\n", "\r\n", "\r"} {
				saved, _ := saving.NewEncoder().String(strings.ReplaceAll(text, "\n", lineEnd))
				if got, err := Decode("file", []byte(saved)); err != nil || string(got) != text {
					t.Fatalf("%q gives %q and %v", saved, got, err)
				}
			}
		}
	})
}
