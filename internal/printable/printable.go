// Package printable keeps untrusted text from acting on a terminal.
package printable

import (
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Line escapes everything that is not plain text, line breaks included.
func Line(text string) string { return escape(text, "") }

// Text is Line, but keeps line breaks and tabs.
func Text(text string) string { return escape(text, "\n\t") }

func escape(text, keep string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError && size == 1 || !unicode.IsGraphic(r) && !strings.ContainsRune(keep, r) {
			quoted := strconv.QuoteToASCII(text[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		} else {
			out.WriteString(text[:size])
		}
		text = text[size:]
	}
	return out.String()
}

// Writer applies Text to a stream. Close writes what is left of a character cut short.
func Writer(w io.Writer) io.WriteCloser { return &writer{to: w} }

type writer struct {
	to      io.Writer
	partial []byte
}

func (w *writer) Write(p []byte) (int, error) {
	w.partial = append(w.partial, p...)
	whole := len(w.partial)
	for i := whole - 1; i >= 0 && i > len(w.partial)-utf8.UTFMax; i-- {
		if utf8.RuneStart(w.partial[i]) {
			if !utf8.FullRune(w.partial[i:]) {
				whole = i
			}
			break
		}
	}
	_, err := io.WriteString(w.to, Text(strings.ReplaceAll(string(w.partial[:whole]), "\r\n", "\n")))
	w.partial = append(w.partial[:0], w.partial[whole:]...)
	return len(p), err
}

func (w *writer) Close() error {
	_, err := io.WriteString(w.to, Text(string(w.partial)))
	return err
}
