package atomicfile

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// passingName is a finished file's for an instant, since only a rename can replace another. The folder's lock guards it.
const passingName = ".tmp-sandform"

// writeUnnamed writes a file that has no name until it is whole, so that a kill leaves nothing.
// It returns errors.ErrUnsupported, having changed nothing, where the file has to be written another way.
func writeUnnamed(path string, data []byte, mode fs.FileMode) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return errors.ErrUnsupported
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return errors.ErrUnsupported
	}
	defer dir.Close()
	file, err := os.OpenFile(dir.Name(), os.O_WRONLY|unix.O_TMPFILE, 0o600)
	if err != nil {
		return errors.ErrUnsupported
	}
	defer file.Close()
	_, err = file.Write(data)
	if err = cmp.Or(err, file.Chmod(mode), file.Sync()); err != nil {
		return err
	}
	if err := giveName(file, dir, path); err != nil {
		return err
	}
	_ = dir.Sync() // not every file system can, and the file is in place
	return nil
}

func giveName(file, dir *os.File, path string) error {
	link := func(name string) error {
		return unix.Linkat(unix.AT_FDCWD, "/proc/self/fd/"+strconv.Itoa(int(file.Fd())), unix.AT_FDCWD, name, unix.AT_SYMLINK_FOLLOW)
	}
	if link(path) == nil {
		return nil
	}
	// It is not waited for, as any sandbox that can read the folder could hold it.
	if unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		return errors.ErrUnsupported
	}
	defer unix.Flock(int(dir.Fd()), unix.LOCK_UN) //nolint:errcheck // closing does the same, unless a fork has a copy
	passing := filepath.Join(dir.Name(), passingName)
	if os.Remove(passing); link(passing) != nil {
		return errors.ErrUnsupported
	}
	err := os.Rename(passing, path)
	if err != nil {
		os.Remove(passing)
	}
	return err
}
