package images

import (
	"context"
	"fmt"

	"github.com/sandform/sandform/schema"
)

// Resolved is an image whose identity is known, whether or not a store holds it yet.
type Resolved struct {
	// Digest is the same in any checkout: a pinned index digest, a local image's ID, or a hash of a build's inputs.
	Digest string
	// Inputs has a short hash for each input of a build, so that a plan shows which one changed.
	Inputs map[string]string
	// Ref is how the store knows the image.
	Ref string
	// ID is the store's own, and empty while the image is not there.
	ID string
	// Built says that this project builds the image, and that Ref is one of its tags.
	Built bool
	// Config is nil while only a Dockerfile build can reveal it.
	Config *schema.ImageConfig

	platform string                                             // empty while unknown
	chosen   string                                             // the platform that was asked of an index, if any
	is       func(Stored) bool                                  // whether what the store has under Ref is this image
	put      func(context.Context, Writer, Progress) error      // brings it into the store
	download func(context.Context, Progress) (*unpacked, error) // nil unless a registry or a lender has it
}

// Realize pulls or builds the image, even if ID is set, and then sets ID and Config.
// It fails if an input has changed since Resolve.
func (r *Resolved) Realize(ctx context.Context, store Writer, progress Progress) error {
	if err := r.put(ctx, store, progress); err != nil {
		return err
	}
	stored, err := r.require(ctx, store)
	if err != nil {
		return err
	}
	r.ID, r.Config = stored.ID, &stored.Config
	return nil
}

// Push sends the image, for one platform, from the store to the registry that ref names.
func (r *Resolved) Push(ctx context.Context, store Writer, ref string, progress Progress) error {
	target, err := parsePushTarget(ref)
	if err != nil {
		return err
	}
	if err := r.ensure(ctx, store, progress); err != nil {
		return err
	}
	image, err := r.unpack(ctx, store, progress)
	if err != nil {
		return err
	}
	defer image.close()
	digest, err := upload(ctx, image, target, progress)
	if publisher, pulls := store.(Publisher); pulls && err == nil {
		return publisher.Published(ctx, r.Ref, target.Digest(digest.String()).String())
	}
	return err
}

// identity tells apart the platforms of an index, which share a Digest.
func (r *Resolved) identity() string { return r.Digest + " " + r.chosen }

func (r *Resolved) lookup(ctx context.Context, store Reader) (Stored, bool, error) {
	stored, found, err := store.LookupImage(ctx, r.Ref)
	return stored, err == nil && found && r.is(stored), err
}

func (r *Resolved) require(ctx context.Context, store Reader) (Stored, error) {
	stored, found, err := r.lookup(ctx, store)
	if err == nil && !found {
		err = changedSincePlan("the image " + r.Ref)
	}
	return stored, err
}

// ensure brings the image into the store unless it is there.
func (r *Resolved) ensure(ctx context.Context, store Writer, progress Progress) error {
	if _, found, err := r.lookup(ctx, store); found || err != nil {
		return err
	}
	if err := r.put(ctx, store, progress); err != nil {
		return err
	}
	_, err := r.require(ctx, store)
	return err
}

// unpack reads the image from the store, or else from its registry, which leaves the store as it was.
func (r *Resolved) unpack(ctx context.Context, store Writer, progress Progress) (*unpacked, error) {
	stored, found, err := r.lookup(ctx, store)
	switch {
	case err != nil:
		return nil, err
	case !found && r.download != nil:
		return r.download(ctx, progress)
	case !found:
		if err := r.put(ctx, store, progress); err != nil {
			return nil, err
		}
		if stored, err = r.require(ctx, store); err != nil {
			return nil, err
		}
	}
	progress.Report("reading " + r.Ref)
	return export(ctx, store, stored.ID)
}

func changedSincePlan(what string) error {
	return fmt.Errorf("%s has changed since the plan was made; plan again", what)
}
