package local

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/sandform/sandform/images"
)

// Root returns the folder with an image's files, which it unpacks if nobody has.
// The image is not removed for as long as any process has the hold open.
func (s *Store) Root(ctx context.Context, id string) (dir string, hold *os.File, err error) {
	if s.imageDir(id) == "" {
		return "", nil, fmt.Errorf("%q is not an image's ID", id)
	}
	using, err := s.lock(id, "")
	if err != nil {
		return "", nil, err
	}
	if hold, err = share(using.Path()); err != nil {
		return "", nil, err
	}
	dir = filepath.Join(s.imageDir(id), "root")
	if err := s.unpackOnce(ctx, id, dir); err != nil {
		hold.Close()
		return "", nil, fmt.Errorf("unpacking the image: %w", err)
	}
	return dir, hold, nil
}

func (s *Store) unpackOnce(ctx context.Context, id, dir string) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	unpacking, err := s.lock(id, ".unpack")
	if err == nil {
		err = unpacking.Lock()
	}
	defer unpacking.Close()
	if _, missing := os.Stat(dir); err != nil || missing == nil {
		return err
	}
	partial := dir + ".partial"
	if err := errors.Join(os.RemoveAll(partial), os.MkdirAll(s.imageDir(id), 0o700), os.Mkdir(partial, 0o755)); err != nil {
		return err
	}
	if err := s.unpack(ctx, id, partial); err != nil {
		return errors.Join(err, os.RemoveAll(partial))
	}
	if err := syncAll(partial); err != nil { // or a power cut could leave empty files that pass for the image
		return err
	}
	return os.Rename(partial, dir)
}

// eachFile visits an image's merged files as they are unpacked. All belong to the one user that a sandbox has,
// who can always read them and enter the folders. Devices, set-ID bits and extended attributes are left out.
func (s *Store) eachFile(ctx context.Context, id string, visit func(*tar.Header, io.Reader) error) error {
	merged, err := images.Flatten(ctx, s, id)
	if err != nil {
		return err
	}
	defer merged.Close()
	for archive := tar.NewReader(merged); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		header.Uid, header.Gid, header.Mode = 0, 0, header.Mode&0o777|0o400
		header.Xattrs, header.PAXRecords = nil, nil //nolint:staticcheck // the reader fills both
		switch header.Typeflag {
		case tar.TypeDir:
			header.Mode |= 0o700
			fallthrough
		case tar.TypeReg, tar.TypeSymlink, tar.TypeLink, tar.TypeFifo:
			if err := visit(header, archive); err != nil {
				return err
			}
		}
	}
}

// Files returns what Root holds as a tar stream, in which user and group 0 stand for the sandbox's.
func (s *Store) Files(ctx context.Context, id string) io.ReadCloser {
	reader, writer := io.Pipe()
	go func() {
		archive := tar.NewWriter(writer)
		writer.CloseWithError(cmp.Or(s.eachFile(ctx, id, func(header *tar.Header, content io.Reader) error {
			if err := archive.WriteHeader(header); err != nil {
				return err
			}
			_, err := io.Copy(archive, content)
			return err
		}), archive.Close()))
	}()
	return reader
}
