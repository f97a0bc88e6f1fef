// Package archive carries a file or a folder into or out of a sandbox, as a tar
// stream whose first entry is named ".". The helper is built from it, so it
// imports only the standard library.
package archive

import (
	"archive/tar"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
)

// Pack writes the file or folder at source. It follows source if that is a link, but no link under it.
func Pack(to io.Writer, source string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(to)
	if err := pack(archive, source, ".", info); err != nil {
		return err
	}
	return archive.Close()
}

func pack(archive *tar.Writer, source, name string, info fs.FileInfo) error {
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm())}
	switch info.Mode().Type() {
	case 0:
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
		return packFile(archive, source, header)
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
		return packFolder(archive, source, header)
	case fs.ModeSymlink:
		target, err := os.Readlink(source)
		if err != nil {
			return err
		}
		header.Typeflag, header.Linkname = tar.TypeSymlink, filepath.ToSlash(target)
	default:
		header.Typeflag = tar.TypeFifo // stands for any special file, so that Unpack names it as left out
	}
	return archive.WriteHeader(header)
}

func packFile(archive *tar.Writer, source string, header *tar.Header) error {
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	if _, err := io.CopyN(archive, file, header.Size); err != nil {
		return fmt.Errorf("%s was not copied whole: %w", source, err)
	}
	return nil
}

func packFolder(archive *tar.Writer, source string, header *tar.Header) error {
	children, err := os.ReadDir(source)
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	for _, child := range children {
		info, err := child.Info()
		if err == nil {
			err = pack(archive, source+string(filepath.Separator)+child.Name(), path.Join(header.Name, child.Name()), info)
		}
		if err != nil && !os.IsNotExist(err) { // what has gone meanwhile is not there to copy
			return err
		}
	}
	return nil
}
