package images

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// LayerKeeper is a store that may load an archive which leaves out the layers that it has already.
type LayerKeeper interface {
	KeepsLayers(ctx context.Context) bool
}

// outline is all that a build needs of a base whose layers the store has. It spares reading and sending them for each edit.
// It is a gzipped tar of the configuration, and then of the merged root with no contents.
type outline []byte

// outlineCache returns where the outline of the image is kept for a store, or "" where it would be of no use.
func (r *Resolved) outlineCache(ctx context.Context, store Writer) (cache cached, held bool) {
	if keeper, ok := store.(LayerKeeper); r == nil || !ok || !keeper.KeepsLayers(ctx) {
		return "", false
	}
	if stored, found, _ := r.lookup(ctx, store); found {
		return cachedAs("outlines", stored.ID), true
	}
	// The store may still have a registry's layers, as part of the last build.
	if platform, err := store.Platform(ctx); err == nil && r.download != nil {
		return cachedAs("outlines", r.identity(), platform), false
	}
	return "", false
}

// keepOutline stores an image's outline, and returns that opened. It returns nil where there is none to keep.
func (c cached) keepOutline(ctx context.Context, image *unpacked) *unpacked {
	if c == "" {
		return nil
	}
	made, err := outlineOf(ctx, image)
	if err != nil {
		return nil // the build will meet the cause too
	}
	c.write(made)
	thin, _ := made.open()
	return thin
}

func outlineOf(ctx context.Context, image *unpacked) (outline, error) {
	root, err := mergeLayers(ctx, image.layers)
	if err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	zipped, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed) // the level is valid
	archive := tar.NewWriter(zipped)
	err = errors.Join(writeBytes(archive, "config", image.config), root.walk("", func(name string, file *node) error {
		if file.isFolder() || file.header.Typeflag == tar.TypeSymlink {
			return archive.WriteHeader(file.headerAs(name))
		}
		return archive.WriteHeader(regularHeader(name, 0))
	}), archive.Close(), zipped.Close())
	return packed.Bytes(), err
}

// open returns the image with its layers left out. It fails for an outline that is missing or damaged.
func (o outline) open() (*unpacked, error) {
	zipped, err := gzip.NewReader(bytes.NewReader(o))
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(zipped)
	if err != nil {
		return nil, err
	}
	rest, image := bytes.NewReader(data), &unpacked{}
	archive := tar.NewReader(rest)
	if _, err := archive.Next(); err != nil {
		return nil, err
	}
	if image.config, err = io.ReadAll(archive); err != nil {
		return nil, err
	}
	const block = 512 // what is left over is the configuration's padding
	image.root = func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(data[len(data)-rest.Len()/block*block:])), nil
	}
	file, err := v1.ParseConfigFile(bytes.NewReader(image.config))
	if err != nil {
		return nil, err
	}
	image.layers = make([]opener, len(file.RootFS.DiffIDs))
	return image, nil
}
