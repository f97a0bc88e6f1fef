package images

import (
	"archive/tar"
	"context"
	"io"
)

// Flatten returns an image's merged root as a tar stream. Names have no leading slash and appear
// once; folders come before what they hold, and a hard link comes after its target.
func Flatten(ctx context.Context, store Reader, id string) (io.ReadCloser, error) {
	image, err := export(ctx, store, id)
	if err != nil {
		return nil, err
	}
	reader, writer := io.Pipe()
	go func() {
		defer image.close()
		writer.CloseWithError(buffered(writer, func(w io.Writer) error { return flatten(ctx, w, image.layers) }))
	}()
	return reader, nil
}

// flatten is not go-containerregistry's Extract, which gives a hard link the contents of whatever
// later replaced its target, and drops symbolic links that climb above the root.
func flatten(ctx context.Context, w io.Writer, layers []opener) error {
	root, err := mergeLayers(ctx, layers)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	names := map[position][]*tar.Header{}
	err = root.walk("", func(name string, file *node) error {
		if file.isRegular() {
			names[file.content] = append(names[file.content], file.headerAs(name))
			return nil
		}
		return archive.WriteHeader(file.headerAs(name))
	})
	if err != nil {
		return err
	}
	buffer := make([]byte, bufferSize)
	err = eachLayerEntry(ctx, layers, func(at position, _ *tar.Header, content io.Reader) error {
		for i, header := range names[at] {
			if i > 0 {
				header.Typeflag, header.Linkname, header.Size = tar.TypeLink, names[at][0].Name, 0
			}
			if err := archive.WriteHeader(header); err != nil {
				return err
			}
			if _, err := io.CopyBuffer(archive, content, buffer); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return archive.Close()
}
