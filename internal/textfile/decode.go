package textfile

import (
	"bytes"
	"fmt"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode is Read for a file that is already in memory.
func Decode(path string, raw []byte) ([]byte, error) {
	text, err := decode(path, raw)
	// A first comment would swallow a file whose lines end with CR alone, also once a tool has added a last LF.
	if !bytes.ContainsRune(bytes.TrimRight(text, "\n"), '\n') {
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	return text, err
}

// ReadValue reads a file that holds one value. It drops the final line breaks, as a shell's $(cat FILE) does, and keeps any other lone CR.
func ReadValue(path string) ([]byte, error) {
	raw, err := ReadBytes(path)
	if err != nil {
		return nil, err
	}
	text, err := decode(path, raw)
	return bytes.TrimRight(text, "\r\n"), err
}

func decode(path string, raw []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), nil
}
