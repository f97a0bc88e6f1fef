// Package local keeps a site's records, gate and lock in files, for the runtimes that live on this machine.
package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gofrs/flock"

	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/internal/userdir"
	"github.com/sandform/sandform/state"
)

// State is one project's state at one site. It implements state.Source, state.Sink and state.Locker.
type State struct{ Site, Project string }

// Folder holds the records, and whatever else the runtime keeps for the project.
func (s State) Folder() string { return filepath.Join(userdir.State(), s.Site, "projects", s.Project) }

// The lock and the gate are apart from the project's folder, which can then be deleted.
func (s State) apart(kind string) string {
	return filepath.Join(userdir.State(), s.Site, kind, s.Project)
}

// Holds reports whether the project has anything at the site.
func (s State) Holds() bool {
	exists := func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	}
	return userdir.State() != "" && (exists(s.Folder()) || exists(s.apart("gates")))
}

// List returns, in order, the paths in one of the project's folders whose names start with prefix.
func (s State) List(folder, prefix string) (paths []string, err error) {
	dir := filepath.Join(s.Folder(), folder)
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, UnlessMissing(err)
}

// UnlessMissing drops the error for a file that does not exist.
func UnlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// RecordPrefix starts the name of each record in Folder.
const RecordPrefix = "record-"

// ReadRecord implements state.Source.
func (s State) ReadRecord(context.Context) ([]byte, error) {
	records, err := s.List("", RecordPrefix)
	if len(records) == 0 {
		return nil, err
	}
	return os.ReadFile(records[len(records)-1])
}

// LocateRecord implements state.Locator.
func (s State) LocateRecord(context.Context) string {
	records, _ := s.List("", RecordPrefix) // it has just been read
	return "the file " + slices.Max(append(records, s.Folder()))
}

// LocateGate implements state.Locator.
func (s State) LocateGate(context.Context) string { return "the file " + s.apart("gates") }

// WriteRecord implements state.Sink.
func (s State) WriteRecord(_ context.Context, serial int, record []byte) error {
	if err := atomicfile.Write(filepath.Join(s.Folder(), fmt.Sprintf("%s%08d", RecordPrefix, serial)), record, 0o600); err != nil {
		return err
	}
	return s.dropRecords(2)
}

// DeleteRecords implements state.Sink.
func (s State) DeleteRecords(context.Context) error { return s.dropRecords(0) }

func (s State) dropRecords(keep int) error {
	records, err := s.List("", RecordPrefix)
	for _, old := range records[:max(len(records)-keep, 0)] {
		err = errors.Join(err, os.Remove(old))
	}
	return err
}

// ReadGate implements state.Source.
func (s State) ReadGate(context.Context) ([]byte, error) {
	gate, err := os.ReadFile(s.apart("gates"))
	return gate, UnlessMissing(err)
}

// WriteGate implements state.Sink.
func (s State) WriteGate(_ context.Context, gate []byte) error {
	if gate == nil {
		return UnlessMissing(os.Remove(s.apart("gates")))
	}
	return atomicfile.Write(s.apart("gates"), gate, 0o600)
}

// lease is a lock on a file, which the kernel frees when its holder dies.
type lease struct{ file *flock.Flock }

// TryLock implements state.Locker.
func (s State) TryLock(_ context.Context, holder state.Holder) (state.Lease, error) {
	file := flock.New(s.apart("locks"))
	if err := os.MkdirAll(filepath.Dir(file.Path()), 0o700); err != nil {
		return nil, err
	}
	held, err := file.TryLock()
	if err != nil {
		return nil, err
	}
	description := file.Path() + ".holder" // Windows lets nobody else read a locked file
	if !held {
		locked := &state.LockedError{}
		_ = ReadJSON(description, &locked.Holder) // the lock holds even if it cannot say whose it is
		return nil, locked
	}
	text, _ := json.Marshal(holder)            // plain data
	_ = os.WriteFile(description, text, 0o600) // a full disk must not keep destroy from freeing it
	return lease{file}, nil
}

func (lease) Lost() <-chan struct{}           { return nil }
func (l lease) Release(context.Context) error { return l.file.Close() }

// ReadJSON reads a file of WriteJSON's.
func ReadJSON[T any](path string, into *T) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, into); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}

// WriteJSON replaces a private file, whole or not at all.
func WriteJSON[T any](path string, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, text, 0o600)
}
