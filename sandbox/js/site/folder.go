package site

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state/local"
)

// What a project's folder holds, besides its records.
const (
	sandboxesFolder = "sandboxes"
	keptFolder      = "snapshots"

	// A sandbox exists for as long as its heap does, so one rename makes it and one ends it.
	heapFile   = "heap"
	storedFile = "sandbox.json"
	lockFile   = "lock"

	unwrittenPrefix = ".tmp-" // of what atomicfile has not renamed yet
)

// storedVersion is the format of storedFile.
const storedVersion = 1

// stored is a sandbox as it was asked for.
type stored struct {
	Version    int            `json:"version"`
	Address    schema.Address `json:"address"`
	Spec       schema.Spec    `json:"spec"`
	Supersedes string         `json:"supersedes,omitempty"`
	Created    time.Time      `json:"created"`
	Aside      bool           `json:"aside,omitempty"`
	// Stem starts the names of its kept snapshots. It does not follow a move.
	Stem string `json:"stem"`
}

// folder is one sandbox's.
type folder string

func (s *Site) folder(id string) folder {
	return folder(filepath.Join(s.Folder(), sandboxesFolder, filepath.Base(id)))
}

func (f folder) path(name string) string { return filepath.Join(string(f), name) }

// keptAt returns where a heap is kept once it is no longer the sandbox's.
func (s *Site) keptAt(stem string) string {
	return filepath.Join(s.Folder(), keptFolder, filepath.Base(stem)+".snap")
}

var errGone = errors.New("it has been replaced or destroyed")

func (f folder) gone() bool {
	_, err := os.Stat(f.path(heapFile))
	return errors.Is(err, fs.ErrNotExist)
}

func (f folder) load() (asked stored, err error) {
	path := f.path(storedFile)
	err = local.ReadJSON(path, &asked)
	switch {
	case f.gone():
		return asked, errGone
	case asked.Version > storedVersion:
		return asked, fmt.Errorf("%s was written by a newer Sandform; upgrade this one", path)
	case err == nil && asked.Spec.Sandbox == nil:
		err = fmt.Errorf("%s is damaged", path)
	}
	if err != nil {
		err = fmt.Errorf("%w; move the heap beside it elsewhere, apply, and restore that as a snapshot", err)
	}
	return asked, err
}

// lock waits for the calls under way, and returns the sandbox as they left it. unlock may be called more than once.
func (f folder) lock(ctx context.Context) (asked stored, unlock func(), err error) {
	file := flock.New(f.path(lockFile))
	unlock = sync.OnceFunc(func() { file.Close() })
	// A blocking wait keeps its place in the kernel's queue, where polling would starve beside a busy host.
	locked := make(chan error, 1)
	go func() { locked <- file.Lock() }()
	select {
	case err = <-locked:
	case <-ctx.Done():
		go func() { <-locked; file.Close() }()
		return asked, nil, context.Cause(ctx)
	}
	if err == nil {
		asked, err = f.load()
	} else if f.gone() {
		err = errGone
	}
	if err != nil {
		unlock()
		return asked, nil, err
	}
	removeUnwritten(string(f))
	return asked, unlock, nil
}

// edit changes what is stored of the sandbox, between two calls.
func (f folder) edit(ctx context.Context, change func(*stored) error) error {
	asked, unlock, err := f.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if err := change(&asked); err != nil {
		return err
	}
	return local.WriteJSON(f.path(storedFile), asked)
}

// removeUnwritten deletes what a killed writer left. The caller holds the lock that writers there take.
func removeUnwritten(dir string) {
	entries, _ := os.ReadDir(dir) // what stays costs only space
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), unwrittenPrefix) {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}
