// Package textfile reads files that people save, however their editor encodes them.
package textfile

import (
	"fmt"
	"io"
	"os"
)

// MaxSize is the largest file that Read and ReadBytes take.
const MaxSize = 16 << 20

// Read returns a file as UTF-8 with LF line ends and no byte order mark.
func Read(path string) ([]byte, error) {
	raw, err := ReadBytes(path)
	if err != nil {
		return nil, err
	}
	return Decode(path, raw)
}

// ReadBytes returns a file as it is.
func ReadBytes(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	if len(raw) > MaxSize {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", path, MaxSize>>20)
	}
	return raw, err
}
