package images

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// Borrower is a store that gets the images it lacks from another, before any registry is asked.
type Borrower interface {
	// Lender returns nil when there is none.
	Lender(ctx context.Context) Reader
}

// copyPrefix starts the tag that marks a copy, and ends with the ID that the lender has for it, since two stores may give one image two.
const copyPrefix = BuiltPrefix + "copy:"

// originsOf returns the IDs of the images that a stored one is a copy of.
func originsOf(stored Stored) (ids []string) {
	for _, tag := range stored.RepoTags {
		if hex, marks := strings.CutPrefix(tag, copyPrefix); marks {
			ids = append(ids, "sha256:"+hex)
		}
	}
	slices.Sort(ids)
	return ids
}

// resolveBorrowed settles a tag that the store lacks, or has only as the copy held. A copy follows its original, and serves without it.
func (r *Resolver) resolveBorrowed(ctx context.Context, repo, tag, platform string, held Stored) (*Resolved, error) {
	lender, original, err := r.findOriginal(ctx, tag)
	if err != nil {
		return nil, err
	}
	if lender == nil {
		return r.resolveElsewhere(ctx, repo, tag, platform, held, nil)
	}
	wanted, err := r.orNative(ctx, platform)
	if err != nil {
		return nil, err
	}
	if !platformFits(original.Platform, wanted) {
		return r.resolveElsewhere(ctx, repo, tag, platform, held, wrongPlatform(tag+" of the local engine", original.Platform, wanted))
	}

	image := &Resolved{Digest: original.ID, Ref: tag, Config: &original.Config, platform: original.Platform}
	image.is = func(stored Stored) bool { return slices.Contains(originsOf(stored), original.ID) }
	image.download = func(ctx context.Context, progress Progress) (*unpacked, error) {
		progress.Report("reading " + tag)
		return export(ctx, lender, original.ID)
	}
	image.put = func(ctx context.Context, store Writer, progress Progress) error {
		files, err := image.download(ctx, progress)
		if err != nil {
			return err
		}
		defer files.close()
		progress.Report("copying")
		mark := copyPrefix + strings.TrimPrefix(original.ID, "sha256:")
		if err := files.loadAs(ctx, store, mark); err != nil {
			return fmt.Errorf("copying %s from the local engine: %w", tag, err)
		}
		return store.TagImage(ctx, mark, tag)
	}
	_, err = r.find(ctx, image)
	return image, err
}

func (r *Resolver) findOriginal(ctx context.Context, tag string) (Reader, Stored, error) {
	borrower, borrows := r.Store.(Borrower)
	if !borrows {
		return nil, Stored{}, nil
	}
	lender := borrower.Lender(ctx)
	if lender == nil {
		return nil, Stored{}, nil
	}
	original, found, err := lender.LookupImage(ctx, tag)
	if !found {
		return nil, Stored{}, err
	}
	return lender, original, nil
}

// resolveElsewhere does without an original. unfit says why the lender's would not do.
func (r *Resolver) resolveElsewhere(ctx context.Context, repo, tag, platform string, held Stored, unfit error) (*Resolved, error) {
	if held.ID != "" {
		image, err := localImage(tag, held, platform)
		if err == nil {
			image.Digest = originsOf(held)[0]
		}
		return image, err
	}
	image, err := r.resolveTag(ctx, repo, tag, platform)
	if err != nil && unfit != nil {
		err = fmt.Errorf("%w; %w", err, unfit)
	}
	return image, err
}
