// Package atomicfile replaces files whole or not at all, on every platform.
package atomicfile

import (
	"errors"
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
	err := writeUnnamed(path, data, mode)
	if errors.Is(err, errors.ErrUnsupported) {
		err = atomicwriter.WriteFile(path, data, mode)
	}
	if failure, named := errors.AsType[*fs.PathError](err); named { // after a file that the user has never heard of
		err = failure.Err
	}
	if err != nil {
		return &fs.PathError{Op: "write", Path: path, Err: err}
	}
	return nil
}
