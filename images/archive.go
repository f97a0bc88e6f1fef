package images

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/zstd"

	"github.com/sandform/sandform/internal/textfile"
)

const archiveManifest = "manifest.json"

// unpacked is an image that can be read at will.
type unpacked struct {
	config []byte
	layers []opener    // tar streams, lowest first; nil for one that the store has
	root   opener      // if set, the merged root without its contents
	own    int         // how many of the last layers this process has written, and need not check
	files  []io.Closer // what the layers are read from
}

// archiveEntry is one image in a docker-archive's manifest.
type archiveEntry struct {
	Config   string
	RepoTags []string
	Layers   []string
}

func (u *unpacked) close() {
	for _, file := range u.files {
		_ = file.Close()
	}
}

func (u *unpacked) configFile() (*v1.ConfigFile, error) {
	file, err := v1.ParseConfigFile(bytes.NewReader(u.config))
	if err != nil {
		return nil, fmt.Errorf("the image's configuration is damaged: %w", err)
	}
	if len(file.RootFS.DiffIDs) != len(u.layers) {
		return nil, fmt.Errorf("the image has %d layers, but its configuration lists %d", len(u.layers), len(file.RootFS.DiffIDs))
	}
	return file, nil
}

func export(ctx context.Context, store Reader, id string) (*unpacked, error) {
	image, err := spoolArchive(func() (io.ReadCloser, error) { return store.ExportImage(ctx, id) })
	if err != nil {
		return nil, fmt.Errorf("reading the image %s: %w", id, err)
	}
	return image, nil
}

func spoolArchive(open opener) (*unpacked, error) {
	file, err := spool(func(w io.Writer) error { return copyFrom(w, open) })
	if err != nil {
		return nil, err
	}
	return readArchive(file.SectionReader, file)
}

// readArchive reads a docker-archive of one image in place, and takes over closing it.
// Unlike go-containerregistry's reader, it takes the mix of plain and compressed layers that containerd exports.
func readArchive(archive *io.SectionReader, file io.Closer) (_ *unpacked, err error) {
	image := &unpacked{files: []io.Closer{file}}
	defer func() {
		if err != nil {
			image.close()
		}
	}()
	members, err := listMembers(archive)
	if err != nil {
		return nil, err
	}
	manifest, err := members.read(archiveManifest)
	if err != nil {
		return nil, err
	}
	var entries []archiveEntry
	if err := json.Unmarshal(manifest, &entries); err != nil {
		return nil, fmt.Errorf("%s: %w", archiveManifest, err)
	}
	if len(entries) != 1 {
		return nil, fmt.Errorf("it holds %d images, not one", len(entries))
	}
	for _, name := range entries[0].Layers {
		blob, err := members.find(name)
		if err != nil {
			return nil, err
		}
		image.layers = append(image.layers, layerIn(blob))
	}
	image.config, err = members.read(entries[0].Config)
	return image, err
}

type members map[string]*io.SectionReader

func listMembers(archive *io.SectionReader) (members, error) {
	found, links := members{}, map[string]string{}
	err := eachEntry(archive, func(header *tar.Header, _ io.Reader) error {
		name := path.Clean(header.Name)
		offset, err := archive.Seek(0, io.SeekCurrent)
		found[name] = io.NewSectionReader(archive, offset, header.Size)
		switch header.Typeflag { // a repeated layer is a link to its first copy
		case tar.TypeSymlink:
			links[name] = path.Dir(name) + "/" + header.Linkname
		case tar.TypeLink:
			links[name] = header.Linkname
		}
		return err
	})
	for name, target := range links {
		found[name] = found[path.Clean(target)]
	}
	return found, err
}

func (m members) find(name string) (*io.SectionReader, error) {
	if member := m[path.Clean(name)]; member != nil {
		return member, nil
	}
	return nil, fmt.Errorf("it has no %q", name)
}

func (m members) read(name string) ([]byte, error) {
	member, err := m.find(name)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(member, 0, textfile.MaxSize))
}

func eachEntry(stream io.Reader, visit func(*tar.Header, io.Reader) error) error {
	entries := tar.NewReader(stream)
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = visit(header, entries)
		}
		if err != nil {
			return err
		}
	}
}

// plainLayer can seek and knows its size, which spares reading or copying it.
type plainLayer struct{ *io.SectionReader }

func (plainLayer) Close() error { return nil }

// layerIn opens a blob, whether it is compressed or not.
func layerIn(blob *io.SectionReader) opener {
	return func() (io.ReadCloser, error) {
		stream := io.NewSectionReader(blob, 0, blob.Size())
		var magic [4]byte
		_, _ = stream.ReadAt(magic[:], 0) // too short is not compressed
		switch {
		case bytes.HasPrefix(magic[:], []byte("\x1f\x8b")):
			return gzip.NewReader(stream)
		case string(magic[:]) == "\x28\xb5\x2f\xfd", magic[0]>>4 == 5 && string(magic[1:]) == "\x2a\x4d\x18": // zstd may start with a frame to skip
			decoder, err := zstd.NewReader(stream)
			if err != nil {
				return nil, err
			}
			return decoder.IOReadCloser(), nil
		}
		return plainLayer{stream}, nil
	}
}

// writeArchive writes the image as a docker-archive. Its manifest comes last, so that one cut short by an error cannot load.
func (u *unpacked) loadAs(ctx context.Context, store Writer, tag string) error {
	return feed(
		func(w io.Writer) error { return u.writeArchive(w, tag) },
		func(archive io.Reader) error { return store.LoadImage(ctx, archive) },
	)
}

func (u *unpacked) writeArchive(w io.Writer, tag string) error {
	file, err := u.configFile()
	if err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	entry := archiveEntry{Config: fmt.Sprintf("%x.json", sha256.Sum256(u.config)), RepoTags: []string{tag}}
	for i, diffID := range file.RootFS.DiffIDs {
		name := fmt.Sprintf("layer-%d.tar", i)
		entry.Layers = append(entry.Layers, name)
		if u.layers[i] == nil {
			continue
		}
		if err := writeLayer(archive, name, u.layers[i], diffID, i >= len(u.layers)-u.own); err != nil {
			return err
		}
	}
	manifest, err := json.Marshal([]archiveEntry{entry})
	if err != nil {
		return err
	}
	if err := writeBytes(archive, entry.Config, u.config); err != nil {
		return err
	}
	if err := writeBytes(archive, archiveManifest, manifest); err != nil {
		return err
	}
	return archive.Close()
}

func writeLayer(archive *tar.Writer, name string, open opener, diffID v1.Hash, own bool) error {
	stream, err := open()
	if err != nil {
		return err
	}
	defer stream.Close()
	layer, isPlain := stream.(plainLayer)
	if !isPlain {
		file, err := spool(func(w io.Writer) error {
			_, err := io.Copy(w, stream)
			return err
		})
		if err != nil {
			return err
		}
		defer file.Close()
		layer = plainLayer{file.SectionReader}
	}
	if err := archive.WriteHeader(regularHeader(name, layer.Size())); err != nil {
		return err
	}
	if own {
		_, err := io.CopyBuffer(archive, layer, make([]byte, bufferSize))
		return err
	}
	hash := sha256.New()
	if _, err := io.Copy(io.MultiWriter(archive, hash), layer); err != nil {
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != diffID.Hex {
		return fmt.Errorf("the base image is damaged: its layer %s has other contents", diffID)
	}
	return nil
}

func writeBytes(archive *tar.Writer, name string, data []byte) error {
	if err := archive.WriteHeader(regularHeader(name, int64(len(data)))); err != nil {
		return err
	}
	_, err := archive.Write(data)
	return err
}

func regularHeader(name string, size int64) *tar.Header {
	return &tar.Header{Typeflag: tar.TypeReg, Name: name, Size: size, Mode: 0o644, ModTime: fixedTime()}
}
