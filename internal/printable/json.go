package printable

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
)

// JSON escapes what JSON allows in a string but a terminal would act on. The value stays the same.
func JSON(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r == '\n' || unicode.IsGraphic(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}
