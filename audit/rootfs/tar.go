package rootfs

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"path"

	"github.com/sandform/sandform/audit/scan"
)

// tarReader turns a tar stream into what a scan of the same files would find.
type tarReader struct {
	top  string // the folder that the names are relative to
	skip func(name string) bool
	fits func(name string, size int64) bool // nil for any size
	emit func(scan.Entry) error
}

func (r tarReader) read(stream io.Reader) error {
	const mostRemembered = 500_000
	archive, buffer := tar.NewReader(stream), make([]byte, 64<<10)
	seen := map[string]scan.Attributes{}
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		name := path.Join(r.top, header.Name)
		file, known, skipped := attributesOf(header), true, r.skip(name)
		switch {
		case header.Typeflag == tar.TypeLink:
			file, known = seen[path.Join(r.top, header.Linkname)]
		case r.fits != nil && !r.fits(name, file.Size):
			known = false
		case file.Type == scan.Regular:
			// Even one that is skipped: its bytes pass anyway, and a later hard link has none of its own.
			digest := sha256.New()
			if _, err := io.CopyBuffer(digest, archive, buffer); err != nil {
				return err
			}
			file.Content = scan.Text(hex.EncodeToString(digest.Sum(nil)))
		}
		if known && (!skipped || len(seen) < mostRemembered) {
			seen[name] = file
		}
		if skipped {
			continue
		}
		if !known {
			return fmt.Errorf("%s is larger than %d GiB, or is a hard link to a file that was not read", name, scan.MaxFileSize>>30)
		}
		if err := r.emit(scan.Entry{Path: scan.Text(name), Attributes: file}); err != nil {
			return err
		}
	}
}

func attributesOf(header *tar.Header) scan.Attributes {
	file := scan.Attributes{Mode: uint32(header.Mode & 0o7777), UID: uint32(header.Uid), GID: uint32(header.Gid)}
	switch header.Typeflag {
	case tar.TypeDir:
		file.Type = scan.Folder
	case tar.TypeSymlink:
		file.Type, file.Mode, file.Content = scan.Link, 0, scan.Text(header.Linkname)
	case tar.TypeFifo:
		file.Type = scan.Pipe
	case tar.TypeChar, tar.TypeBlock:
		file.Type = scan.Device
	default:
		file.Type, file.Size = scan.Regular, header.Size
	}
	return file
}

// ReadArchive adds to a report the tree at top, from the engine's archive of it.
// That of the root has no name for the root; any other starts with its top's own.
func (v *View) ReadArchive(report *scan.Report, top string, stream io.Reader) error {
	first := len(report.Entries)
	err := tarReader{
		top:  path.Dir(top),
		skip: func(name string) bool { return v.ignore.Match(name) || v.mountOf(name) != v.mountOf(top) },
		fits: func(name string, size int64) bool {
			original, _ := v.image.lookup(name)
			return size <= max(scan.MaxFileSize, original.Size)
		},
		emit: func(entry scan.Entry) error { return report.Add(scan.Finding{Entry: &entry}) },
	}.read(stream)
	if err != nil {
		return err
	}
	if top == "/" {
		report.Entries = append(report.Entries, scan.Entry{Path: "/", Attributes: scan.Attributes{Type: scan.Folder}})
	}
	for i := first; i < len(report.Entries); i++ {
		report.Entries[i].Listed = report.Entries[i].Type == scan.Folder
	}
	return nil
}
