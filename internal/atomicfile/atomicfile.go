// Package atomicfile replaces files whole or not at all, on every platform.
package atomicfile

import (
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/atomicwriter"
)

// Write replaces the file at path, making its folder if need be.
// A new folder is as private as the file.
func Write(path string, data []byte, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), mode|mode&0o444>>2); err != nil {
		return err
	}
	return atomicwriter.WriteFile(path, data, mode)
}
