package images

import (
	"context"
	"fmt"
)

// Publisher is a store whose sandboxes pull their images from a registry, so what is built for it must be pushed.
type Publisher interface {
	// Published is told that the image under ref can now be pulled as repo@digest.
	Published(ctx context.Context, ref, pull string) error
}

// Describe returns what a store would know of a registry's image, and fetches no layer.
func Describe(ctx context.Context, store Reader, ref, platform string) (Stored, error) {
	image, err := (&Resolver{Store: store}).fetchImage(ctx, ref, platform)
	if err != nil {
		return Stored{}, err
	}
	id, err := image.ConfigName()
	if err != nil {
		return Stored{}, err
	}
	file, err := image.ConfigFile()
	if err != nil {
		return Stored{}, fmt.Errorf("the image %s cannot be fetched: %w", ref, explain(ref, err))
	}
	return Stored{ID: id.String(), Config: ConfigOf(file.Config), Platform: platformOf(file), RepoDigests: []string{ref}}, nil
}

// Fetch has a store pull an image by digest.
func Fetch(ctx context.Context, store Writer, ref, platform string) error {
	return pull(ctx, store, ref, platform, nil)
}
