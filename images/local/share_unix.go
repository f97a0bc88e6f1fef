//go:build unix

package local

import (
	"errors"
	"os"
	"syscall"
)

// share takes a shared lock on an open file, which a child process can inherit and keep.
func share(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_SH); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
