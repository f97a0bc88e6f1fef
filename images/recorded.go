package images

import (
	"context"
	"fmt"
)

// Recorded finds an image again in the store, as a record describes it. No file or registry is asked.
func Recorded(ctx context.Context, store Reader, was Resolved) (*Resolved, error) {
	gone := fmt.Errorf("the image %s is no longer at the site; check out the earlier commit, and apply that", was.Ref)
	was.is = func(stored Stored) bool { return stored.ID == was.ID }
	was.put = func(context.Context, Writer, Progress) error { return gone }
	for _, ref := range []string{was.Ref, was.ID} { // its tag may have moved on
		was.Ref = ref
		if stored, found, err := was.lookup(ctx, store); found || err != nil {
			was.Config = &stored.Config
			return &was, err
		}
		was.Built = false
	}
	return nil, gone
}
