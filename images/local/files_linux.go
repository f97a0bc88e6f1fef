package local

import (
	"errors"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// share takes a shared lock on an open file, which a child process can inherit and keep.
func share(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_SH); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// syncAll writes out the file system that holds dir, which is far quicker than each file on its own.
func syncAll(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	return unix.Syncfs(int(folder.Fd()))
}

func makePipe(root *os.Root, name string) error {
	folder, err := root.Open(path.Dir(name))
	if err != nil {
		return err
	}
	defer folder.Close()
	return unix.Mkfifoat(int(folder.Fd()), path.Base(name), 0o600)
}
