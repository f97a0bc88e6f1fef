package images

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/distribution/reference"
	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// parseReference reads a reference as Docker does. The result always has a tag or a digest,
// which also keeps a store from taking a name such as "db" for the start of an ID.
func parseReference(text string) (reference.Named, error) {
	named, err := reference.ParseDockerRef(text)
	if err != nil {
		return nil, fmt.Errorf(`%q is not an image reference such as "python:3.13-slim" (%w)`, text, err)
	}
	return named, nil
}

func isImageID(text string) bool {
	_, err := v1.NewHash(text)
	return err == nil
}

// resolveReference asks the lock file, then the store, then the registry.
func (r *Resolver) resolveReference(ctx context.Context, text, platform string) (*Resolved, error) {
	if isImageID(text) {
		return r.resolveID(ctx, text, platform)
	}
	named, err := parseReference(text)
	if err != nil {
		return nil, err
	}
	repo, tag := reference.FamiliarName(named), reference.FamiliarString(named)
	if digested, ok := named.(reference.Digested); ok {
		return r.resolveDigest(ctx, repo, digested.Digest().String(), platform)
	}
	if digest := r.Pins.use(pinKey{ref: tag}); digest != "" {
		if r.Upgrade {
			return r.resolveTag(ctx, repo, tag, platform)
		}
		image, err := r.resolveDigest(ctx, repo, digest, platform)
		if errors.Is(err, errNoSuchImage) {
			err = fmt.Errorf("%w; %s pins %s to it, and sandform init -upgrade moves the pin", err, PinsFile, tag)
		}
		return image, err
	}

	stored, found, err := r.lookupLocal(ctx, tag)
	if err != nil {
		return nil, err
	}
	if !found || len(originsOf(stored)) > 0 {
		return r.resolveBorrowed(ctx, repo, tag, platform, stored)
	}
	if cameFrom(stored, repo) && (r.Upgrade || !platformFits(stored.Platform, platform)) {
		// Some stores give a digest to what was built locally too, so the registry may know nothing of it.
		image, err := r.resolveTag(ctx, repo, tag, platform)
		if !errors.Is(err, errNoSuchImage) && !errors.Is(err, errDenied) {
			return image, err
		}
	}
	return localImage(tag, stored, platform)
}

func (r *Resolver) lookupLocal(ctx context.Context, ref string) (Stored, bool, error) {
	if r.Store == nil {
		return Stored{}, false, nil
	}
	return r.Store.LookupImage(ctx, ref)
}

func cameFrom(stored Stored, repo string) bool {
	return slices.ContainsFunc(stored.RepoDigests, func(ref string) bool {
		named, err := parseReference(ref)
		return err == nil && reference.FamiliarName(named) == repo
	})
}

func (r *Resolver) resolveID(ctx context.Context, id, platform string) (*Resolved, error) {
	stored, found, err := r.lookupLocal(ctx, id)
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, fmt.Errorf("no local image has the ID %s", id)
	}
	return localImage(id, stored, platform)
}

func localImage(ref string, stored Stored, platform string) (*Resolved, error) {
	if !platformFits(stored.Platform, platform) {
		return nil, wrongPlatform(ref, stored.Platform, platform)
	}
	return &Resolved{
		Digest: stored.ID, Ref: ref, ID: stored.ID, Config: &stored.Config, platform: stored.Platform,
		is:  func(now Stored) bool { return now.ID == stored.ID },
		put: func(context.Context, Writer, Progress) error { return nil }, // nothing can bring it back
	}, nil
}

func (r *Resolver) resolveTag(ctx context.Context, repo, tag, platform string) (*Resolved, error) {
	found, err := fetchManifest(ctx, tag)
	if err != nil {
		return nil, fmt.Errorf("the image %s cannot be fetched: %w", tag, err)
	}
	return r.resolveDigest(ctx, repo, r.Pins.settle(pinKey{ref: tag}, found.Digest.String()), platform)
}

// resolveDigest names an image for a chosen platform by that platform's own manifest,
// because a store may keep only one image under an index's digest.
func (r *Resolver) resolveDigest(ctx context.Context, repo, digest, platform string) (*Resolved, error) {
	index := repo + "@" + digest
	image := &Resolved{Digest: digest, Ref: index, chosen: platform}
	image.is = func(stored Stored) bool { return platformFits(stored.Platform, platform) }
	image.put = func(ctx context.Context, store Writer, progress Progress) error {
		if _, found, err := image.lookup(ctx, store); found || err != nil {
			return err // nobody can move a digest, so there is nothing to mend
		}
		return pull(ctx, store, image.Ref, platform, progress)
	}
	image.download = func(ctx context.Context, progress Progress) (*unpacked, error) {
		remote, err := r.fetchImage(ctx, image.Ref, platform)
		if err != nil {
			return nil, err
		}
		return download(remote, progress)
	}
	if platform != "" {
		if manifest := r.Pins.use(pinKey{index, platform}); manifest != "" {
			image.Ref = repo + "@" + manifest
		}
	}
	if found, err := r.find(ctx, image); found || err != nil {
		return image, err
	}

	remote, err := r.fetchImage(ctx, image.Ref, platform)
	if err != nil {
		return nil, err
	}
	file, err := remote.ConfigFile()
	if err != nil {
		return nil, fmt.Errorf("the image %s cannot be fetched: %w", index, explain(index, err))
	}
	config := ConfigOf(file.Config)
	image.Config, image.platform = &config, platformOf(file)
	if !platformFits(image.platform, platform) {
		return nil, wrongPlatform(index, image.platform, platform)
	}
	manifest, err := remote.Digest()
	if ref := repo + "@" + manifest.String(); err == nil && platform != "" && ref != image.Ref {
		r.Pins.settle(pinKey{index, platform}, manifest.String())
		image.Ref = ref
		_, err = r.find(ctx, image)
	}
	return image, err
}
