package local

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
)

const chunkSize = 128 << 10

// unpacker writes an image's files under a root, and nowhere else.
type unpacker struct {
	root         *os.Root
	folders      []*tar.Header
	chunk, zeros [chunkSize]byte
}

func (s *Store) unpack(ctx context.Context, id, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	u := &unpacker{root: root}
	if err := s.eachFile(ctx, id, u.create); err != nil {
		return err
	}
	for _, folder := range u.folders { // last, since each new entry moves its folder's time
		if err := u.setTime(folder); err != nil {
			return err
		}
	}
	return nil
}

// setTime keeps caches valid: Python's go by the times of files, and fontconfig's by those of folders.
func (u *unpacker) setTime(header *tar.Header) error {
	return u.root.Chtimes(header.Name, header.ModTime, header.ModTime)
}

func (u *unpacker) create(header *tar.Header, content io.Reader) error {
	mode := fs.FileMode(header.Mode)
	switch header.Typeflag {
	case tar.TypeSymlink:
		return u.root.Symlink(header.Linkname, header.Name)
	case tar.TypeLink:
		return u.root.Link(header.Linkname, header.Name)
	case tar.TypeFifo:
		return cmp.Or(makePipe(u.root, header.Name), u.root.Chmod(header.Name, mode), u.setTime(header))
	case tar.TypeDir:
		u.folders = append(u.folders, header)
		return cmp.Or(u.root.Mkdir(header.Name, mode), u.root.Chmod(header.Name, mode)) // whatever the umask
	}
	file, err := u.root.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(u.fill(file, content, header.Size), file.Chmod(mode), file.Close(), u.setTime(header))
}

// fill leaves holes for zeros, or a sparse file such as /var/log/lastlog could fill the disk.
func (u *unpacker) fill(file *os.File, content io.Reader, size int64) error {
	for at := int64(0); at < size; at += chunkSize {
		chunk := u.chunk[:min(size-at, chunkSize)]
		_, err := io.ReadFull(content, chunk)
		if isLast := at+chunkSize >= size; err == nil && (isLast || !bytes.Equal(chunk, u.zeros[:])) {
			_, err = file.WriteAt(chunk, at)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
