package site

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/sandbox/js"
	"github.com/sandform/sandform/schema"
)

// Sandbox is an applied sandbox. It holds nothing open, and may be used from any number of goroutines and processes.
//
// Calls take turns. Each is stored before it returns, or else returns an error and leaves the heap as it was.
// The error matches js.ErrLimit at any limit, and is a *js.GuestError for an exception.
type Sandbox struct {
	site    *Site
	folder  folder
	address schema.Address
	host    Host
}

// Sandbox returns the sandbox with an ID that the record has for the address.
func (s *Site) Sandbox(address schema.Address, id string) *Sandbox {
	return &Sandbox{site: s, folder: s.folder(id), address: address}
}

// With returns the same sandbox, with calls that reach host.
func (b *Sandbox) With(host Host) *Sandbox {
	other := *b
	other.host = host
	return &other
}

// Evaluate runs source in the global scope, and returns its value as JSON, or nil for undefined.
func (b *Sandbox) Evaluate(ctx context.Context, source string) (json.RawMessage, error) {
	return b.call(ctx, evaluate(source))
}

// Send passes a message to the guest's receiveMessage, and returns the answer as Evaluate would.
func (b *Sandbox) Send(ctx context.Context, message json.RawMessage) (json.RawMessage, error) {
	return b.call(ctx, func(ctx context.Context, guest *js.Sandbox) (json.RawMessage, error) { return guest.Send(ctx, message) })
}

func (b *Sandbox) call(ctx context.Context, do action) (result json.RawMessage, err error) {
	if b.folder.ifWaiting(ctx, func(guest *js.Sandbox) { result, err = do(ctx, guest) }) {
		return result, err
	}
	asked, unlock, err := b.take(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	heap, err := b.folder.heap()
	if err != nil {
		return nil, err
	}
	log := b.folder.openLog()
	defer log.close()
	var live *js.Sandbox
	host := b.folder.nesting(log.beside(b.host), func() *js.Sandbox { return live })
	result, heap, err = advance(ctx, heap, asked.Spec.Sandbox.Limits, host, unlock, func(ctx context.Context, guest *js.Sandbox) (json.RawMessage, error) {
		live = guest
		return do(ctx, guest)
	})
	if err != nil {
		return nil, err
	}
	if err := WriteSnapshot(b.folder.path(heapFile), heap); err != nil {
		return nil, fmt.Errorf("the call's heap could not be stored, so it has had no effect: %w", err)
	}
	return result, nil
}

// ErrReplaced refuses a call to a sandbox that an apply has set aside or removed. Opening it again finds its successor.
var ErrReplaced = errors.New("has been replaced or destroyed, or an apply is doing so; nothing was changed")

func (b *Sandbox) replaced() error {
	return fmt.Errorf("%s %w. Try again after sandform apply", b.address, ErrReplaced)
}

// take locks a sandbox that may be changed.
func (b *Sandbox) take(ctx context.Context) (asked stored, unlock func(), err error) {
	asked, unlock, err = b.folder.lock(ctx)
	switch {
	case errors.Is(err, errGone):
		return asked, nil, b.replaced()
	case err != nil:
		return asked, nil, err
	case asked.Aside:
		err = b.replaced()
	case asked.Spec.Sandbox.Status != schema.StatusOK:
		err = fmt.Errorf("%s is %s; sandform snapshot copies its heap, and sandform apply -replace starts it afresh", b.address, asked.Spec.Sandbox.Status)
	default:
		return asked, unlock, nil
	}
	unlock()
	return asked, nil, err
}

// Snapshot returns the last good heap. It does not wait for a call that is under way.
func (b *Sandbox) Snapshot() (*js.Snapshot, error) {
	heap, err := b.folder.heap()
	if errors.Is(err, errGone) {
		err = b.replaced()
	}
	return heap, err
}

// Restore makes a snapshot the sandbox's heap, and returns the file in which it has kept the one before.
func (b *Sandbox) Restore(ctx context.Context, heap *js.Snapshot) (kept string, err error) {
	if b.folder.ifWaiting(ctx, func(*js.Sandbox) {}) {
		return "", errors.New("the heap cannot be restored in the middle of a call")
	}
	asked, unlock, err := b.take(ctx)
	if err != nil {
		return "", err
	}
	defer unlock()
	limits := asked.Spec.Sandbox.Limits
	if err := fits(heap, limits); err != nil {
		return "", err
	}
	if _, _, err := advance(ctx, heap, limits, Host{}, func() {}, evaluate("")); err != nil {
		return "", fmt.Errorf("the snapshot does not work: %w", err)
	}
	kept = b.site.keptAt(asked.Stem + "-" + nonce())
	before, err := os.ReadFile(b.folder.path(heapFile)) // as it is, since it may be damaged
	if err == nil {
		err = atomicfile.Write(kept, before, 0o600)
	}
	if err != nil {
		return "", err
	}
	return kept, WriteSnapshot(b.folder.path(heapFile), heap)
}
