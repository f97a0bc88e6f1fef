package images

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"

	"github.com/sandform/sandform/schema"
)

// base is what a from names.
type base struct {
	digest string
	image  *Resolved                                          // nil for scratch and for a file
	config func(context.Context) (*schema.ImageConfig, error) // asked only of an image that is not built yet
	unpack func(context.Context, Writer, Progress) (*unpacked, error)
}

func (r *Resolver) resolveBase(ctx context.Context, from string, block *Resolved, platform string) (*base, error) {
	if from == schema.FromScratch {
		return scratchBase(platform), nil
	}
	if dir, found := strings.CutPrefix(from, schema.FromOCIPrefix); found {
		return r.layoutBase(r.Anchors.Abs(schema.HostPath(dir)), platform)
	}
	if file, found := strings.CutPrefix(from, schema.FromArchivePrefix); found {
		return archiveBase(r.Anchors.Abs(schema.HostPath(file)), platform)
	}
	if block == nil {
		var err error
		if block, err = r.resolveReference(ctx, from, platform); err != nil {
			return nil, err
		}
	}
	return &base{
		digest: block.identity(), image: block, unpack: block.unpack,
		config: func(context.Context) (*schema.ImageConfig, error) { return block.Config, nil },
	}, nil
}

func scratchBase(platform string) *base {
	return &base{
		digest: schema.FromScratch,
		config: func(context.Context) (*schema.ImageConfig, error) { return &schema.ImageConfig{}, nil },
		unpack: func(ctx context.Context, store Writer, _ Progress) (_ *unpacked, err error) {
			chosen := platform
			if chosen == "" {
				if chosen, err = store.Platform(ctx); err != nil {
					return nil, err
				}
			}
			file := v1.ConfigFile{RootFS: v1.RootFS{Type: "layers"}}
			file.OS, file.Architecture, file.Variant = splitPlatform(chosen)
			config, err := json.Marshal(file)
			return &unpacked{config: config}, err
		},
	}
}

// fileBase is an image on the host. open must fail once it is no longer the one that digest names.
func fileBase(source, digest, platform string, open func(context.Context) (*unpacked, error)) *base {
	return &base{
		digest: digest,
		unpack: func(ctx context.Context, _ Writer, _ Progress) (*unpacked, error) { return open(ctx) },
		config: func(ctx context.Context) (*schema.ImageConfig, error) {
			image, err := open(ctx)
			if err != nil {
				return nil, err
			}
			defer image.close()
			file, err := image.configFile()
			if err != nil {
				return nil, fmt.Errorf("%s: %w", source, err)
			}
			if !platformFits(platformOf(file), platform) {
				return nil, wrongPlatform(source, platformOf(file), platform)
			}
			return new(ConfigOf(file.Config)), nil
		},
	}
}

// layoutBase is known by its index, which holds on every platform.
func (r *Resolver) layoutBase(dir, platform string) (*base, error) {
	_, digest, err := openLayout(dir)
	if err != nil {
		return nil, err
	}
	return fileBase(dir, digest, platform, func(ctx context.Context) (*unpacked, error) {
		index, now, err := openLayout(dir)
		if err != nil {
			return nil, err
		}
		if now != digest {
			return nil, changedSincePlan(dir)
		}
		image, err := r.unpackIndex(ctx, index, platform)
		if err != nil {
			return nil, fmt.Errorf("cannot use the OCI layout %s: %w", dir, err)
		}
		return image, nil
	}), nil
}

func openLayout(dir string) (v1.ImageIndex, string, error) {
	index, err := layout.ImageIndexFromPath(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, "", fmt.Errorf("%s is not an OCI layout: it has no index.json", dir)
	} else if err != nil {
		return nil, "", err
	}
	digest, err := index.Digest()
	return index, digest.String(), err
}

func (r *Resolver) unpackIndex(ctx context.Context, index v1.ImageIndex, platform string) (*unpacked, error) {
	source, err := r.choose(ctx, index, platform)
	if err != nil {
		return nil, err
	}
	manifest, err := source.Manifest()
	if err != nil {
		return nil, err
	}
	image := &unpacked{}
	if image.config, err = source.RawConfigFile(); err != nil {
		return nil, err
	}
	if image.id() != manifest.Config.Digest.String() {
		return nil, fmt.Errorf("its blob %s has other contents", manifest.Config.Digest)
	}
	layers, err := source.Layers()
	for _, layer := range layers {
		image.layers = append(image.layers, layer.Uncompressed)
	}
	return image, err
}

// archiveBase is known by its configuration, which lists the hash of every layer.
func archiveBase(path, platform string) (*base, error) {
	first, err := openArchive(path)
	if err != nil {
		return nil, err
	}
	first.close()
	return fileBase(path, first.id(), platform, func(context.Context) (*unpacked, error) {
		image, err := openArchive(path)
		if err == nil && image.id() != first.id() {
			image.close()
			return nil, changedSincePlan(path)
		}
		return image, err
	}), nil
}

func (u *unpacked) id() string { return fmt.Sprintf("sha256:%x", sha256.Sum256(u.config)) }

func openArchive(path string) (*unpacked, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the image archive %s does not exist", path)
	} else if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("the image archive %s is not a file; for an OCI layout, write %sDIR", path, schema.FromOCIPrefix)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	var image *unpacked
	stream, err := layerIn(io.NewSectionReader(file, 0, info.Size()))()
	if plain, isPlain := stream.(plainLayer); isPlain {
		image, err = readArchive(plain.SectionReader, file)
	} else {
		defer file.Close()
		if err == nil {
			image, err = spoolArchive(func() (io.ReadCloser, error) { return stream, nil })
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not what docker save writes for one image: %w", path, err)
	}
	return image, nil
}
