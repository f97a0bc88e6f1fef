package scan

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Text is any bytes, such as a file's name. JSON holds only UTF-8, so there a
// backslash is doubled, and each byte that is not part of a visible character is \xNN.
type Text string

// MarshalText escapes.
func (t Text) MarshalText() ([]byte, error) {
	out := make([]byte, 0, len(t))
	for rest := string(t); rest != ""; {
		r, size := utf8.DecodeRuneInString(rest)
		switch {
		case r == '\\':
			out = append(out, `\\`...)
		case r == utf8.RuneError || !unicode.IsGraphic(r):
			size = 1
			out = fmt.Appendf(out, `\x%02x`, rest[0])
		default:
			out = append(out, rest[:size]...)
		}
		rest = rest[size:]
	}
	return out, nil
}

// UnmarshalText is the inverse of MarshalText.
func (t *Text) UnmarshalText(text []byte) error {
	var out strings.Builder
	for rest := string(text); ; {
		plain, escape, found := strings.Cut(rest, `\`)
		out.WriteString(plain)
		if !found {
			*t = Text(out.String())
			return nil
		}
		value, _, tail, err := strconv.UnquoteChar(rest[len(plain):], 0)
		if err != nil || escape[0] != 'x' && escape[0] != '\\' {
			return fmt.Errorf(`in %q, a backslash must be doubled or start \xNN`, text)
		}
		out.WriteByte(byte(value))
		rest = tail
	}
}
