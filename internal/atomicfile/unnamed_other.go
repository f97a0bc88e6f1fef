//go:build !linux

package atomicfile

import (
	"errors"
	"io/fs"
)

func writeUnnamed(string, []byte, fs.FileMode) error { return errors.ErrUnsupported }
