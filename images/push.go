package images

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

func parsePushTarget(ref string) (name.Tag, error) {
	named, err := parseReference(ref)
	if err != nil {
		return name.Tag{}, err
	}
	if _, ok := named.(reference.Digested); ok {
		return name.Tag{}, fmt.Errorf("cannot push to the digest %s; name a tag", ref)
	}
	return name.NewTag(named.String())
}

func upload(ctx context.Context, image *unpacked, target name.Tag, progress Progress) (v1.Hash, error) {
	file, err := image.configFile()
	if err != nil {
		return v1.Hash{}, err
	}
	whole, err := partial.UncompressedToImage(pushedImage{image, file.RootFS.DiffIDs})
	if err != nil {
		return v1.Hash{}, err
	}
	progress.Report("pushing")
	updates, pushed := make(chan v1.Update), make(chan error, 1)
	go func() { pushed <- remote.Write(target, whole, remoteOptions(ctx, remote.WithProgress(updates))...) }()
	for {
		select {
		case update, open := <-updates:
			if !open {
				updates = nil
			} else if update.Error == nil {
				progress.Report(Transferred("pushing", update.Complete, update.Total))
			}
		case err := <-pushed:
			if err != nil {
				return v1.Hash{}, fmt.Errorf("cannot push to %s: %w", target, explain(target.String(), err))
			}
			return whole.Digest()
		}
	}
}

// pushedImage keeps the configuration byte for byte, so the image has the same ID wherever it is pulled.
type pushedImage struct {
	*unpacked
	diffIDs []v1.Hash
}

func (i pushedImage) RawConfigFile() ([]byte, error)    { return i.config, nil }
func (pushedImage) MediaType() (types.MediaType, error) { return types.DockerManifestSchema2, nil }

func (i pushedImage) LayerByDiffID(diffID v1.Hash) (partial.UncompressedLayer, error) {
	at := slices.Index(i.diffIDs, diffID)
	if at < 0 {
		return nil, fmt.Errorf("the image has no layer %s", diffID)
	}
	return pushedLayer{i.layers[at], diffID}, nil
}

type pushedLayer struct {
	open   opener
	diffID v1.Hash
}

func (l pushedLayer) DiffID() (v1.Hash, error)             { return l.diffID, nil }
func (l pushedLayer) Uncompressed() (io.ReadCloser, error) { return l.open() }
func (pushedLayer) MediaType() (types.MediaType, error)    { return types.DockerLayer, nil }
