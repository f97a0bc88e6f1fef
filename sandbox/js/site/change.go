package site

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/js"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state/local"
)

func nonce() string {
	var random [6]byte
	rand.Read(random[:])
	return hex.EncodeToString(random[:])
}

// Create runs the script and stores the heap. The object that it returns has no Retired: no call reaches
// a sandbox before it is recorded, so one that is taken back holds nothing that its script could not make again.
func (s *Site) Create(ctx context.Context, request sandbox.Request) (*sandbox.Object, error) {
	id, spec := nonce(), request.Spec.Sandbox
	asked := stored{
		Version: storedVersion, Address: request.Address, Spec: request.Spec, Supersedes: request.Supersedes,
		Created: time.Now(), Stem: request.Address.Name() + "-" + id,
	}
	f := s.folder(id)
	err := local.WriteJSON(f.path(storedFile), asked)
	if err == nil {
		err = f.initialise(ctx, request.Address, spec, request.Anchors)
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(string(f)))
	}
	object := s.describe(id, asked)
	object.Retired = ""
	return object, nil
}

func (f folder) initialise(ctx context.Context, address schema.Address, spec *schema.Sandbox, anchors schema.Anchors) error {
	heap, err := seedOf(spec, anchors)
	if err != nil {
		return err
	}
	log := f.openLog()
	_, heap, err = advance(ctx, heap, spec.Limits, log.beside(Host{}), func() {}, runScript(address, spec))
	if log.close(); err != nil {
		return f.withLastWords(Explain(err))
	}
	return WriteSnapshot(f.path(heapFile), heap)
}

// Update changes the limits, and stops the sandbox or lets it take calls again.
func (s *Site) Update(ctx context.Context, object *sandbox.Object, request sandbox.Request) error {
	f := s.folder(object.ID)
	return f.edit(ctx, func(asked *stored) (err error) {
		if want := request.Spec.Sandbox.Limits; want.Memory < asked.Spec.Sandbox.Limits.Memory {
			var heap *js.Snapshot
			if heap, err = f.heap(); err == nil { // it may have grown since the plan
				err = fits(heap, want)
			}
		}
		asked.Spec, asked.Aside = request.Spec, false
		return err
	})
}

// SetAside waits for the call under way, and has the later ones refused.
func (s *Site) SetAside(ctx context.Context, object *sandbox.Object) error {
	return s.folder(object.ID).edit(ctx, func(asked *stored) error { asked.Aside = true; return nil })
}

// Restore undoes SetAside.
func (s *Site) Restore(ctx context.Context, object *sandbox.Object) error {
	return s.folder(object.ID).edit(ctx, func(asked *stored) error { asked.Aside = false; return nil })
}

// Move rewrites the address, and leaves the heap where it is.
func (s *Site) Move(ctx context.Context, object *sandbox.Object, request sandbox.Request) (*sandbox.Object, error) {
	if err := s.folder(object.ID).edit(ctx, func(asked *stored) error { asked.Address = request.Address; return nil }); err != nil {
		return nil, err
	}
	return s.Inspect(ctx, object)
}

// Remove waits for the call under way, and then keeps the heap at object.Retired, or deletes it if that is empty.
func (s *Site) Remove(ctx context.Context, object *sandbox.Object) error {
	f := s.folder(object.ID)
	_, unlock, err := f.lock(ctx)
	if errors.Is(err, errGone) {
		return nil
	} else if err != nil {
		return err
	}
	if object.Retired == "" {
		err = os.Remove(f.path(heapFile))
	} else if err = os.MkdirAll(filepath.Dir(object.Retired), 0o700); err == nil {
		err = os.Rename(f.path(heapFile), object.Retired)
	}
	if unlock(); err == nil {
		f.discard()
	}
	return err
}

// discard deletes the folder of a sandbox that is gone. A late caller may have a file open there, and then a later Sweep does it.
func (f folder) discard() { _ = os.RemoveAll(string(f)) }

// DeleteRecords also deletes the heaps that were kept.
func (s *Site) DeleteRecords(ctx context.Context) error {
	if err := os.RemoveAll(filepath.Join(s.Folder(), keptFolder)); err != nil {
		return err
	}
	return s.State.DeleteRecords(ctx)
}

// Sweep deletes what a killed apply left half made or half removed.
func (s *Site) Sweep(context.Context) error {
	dirs, err := s.List(sandboxesFolder, "")
	for _, dir := range dirs {
		if f := folder(dir); f.gone() {
			f.discard()
		}
	}
	removeUnwritten(s.Folder())
	for _, dir := range []string{sandboxesFolder, ""} {
		_ = os.Remove(filepath.Join(s.Folder(), dir)) // if it is empty
	}
	return err
}
