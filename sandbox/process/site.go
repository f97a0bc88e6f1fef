//go:build linux && (amd64 || arm64)

package process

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
	"sync"

	"github.com/gofrs/flock"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/images/local"
	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/internal/userdir"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/state"
)

// site is one project on this machine.
type site struct {
	*local.Store
	project, dir string
	limiter      func() limiter
}

func projectDir(project string) string {
	return filepath.Join(userdir.State(), "process", "projects", project)
}

// Open returns a project's runtime on this machine, and changes nothing. engine is as for local.Store.
func Open(project string, engine func() (images.Writer, error)) (sandbox.Runtime, error) {
	cache, err := userdir.Cache()
	if err != nil || userdir.State() == "" {
		return nil, errors.New("the process runtime needs a home folder; set HOME")
	}
	store := &local.Store{Dir: filepath.Join(cache, "images"), Engine: engine}
	return &site{Store: store, project: project, dir: projectDir(project), limiter: sync.OnceValue(findLimiter)}, nil
}

// Holds reports whether a project has anything on this machine.
func Holds(project string) bool {
	_, err := os.Stat(projectDir(project))
	return err == nil && userdir.State() != ""
}

func (*site) Close() error { return nil }

func (*site) Host() sandbox.Host {
	return sandbox.Host{Shared: true, AsCaller: true, Sockets: func() []string {
		socket, _ := strings.CutPrefix(os.Getenv("DOCKER_HOST"), "unix://")
		return slices.DeleteFunc([]string{socket}, func(path string) bool { return !filepath.IsAbs(path) })
	}}
}

// list returns the paths in one of the project's folders that start with prefix, in order.
func (s *site) list(folder, prefix string) (paths []string, err error) {
	entries, err := os.ReadDir(filepath.Join(s.dir, folder))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			paths = append(paths, filepath.Join(s.dir, folder, entry.Name()))
		}
	}
	return paths, unlessMissing(err)
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

const recordPrefix = "record-"

func (s *site) ReadRecord(context.Context) ([]byte, error) {
	records, err := s.list("", recordPrefix)
	if len(records) == 0 {
		return nil, err
	}
	return os.ReadFile(records[len(records)-1])
}

func (s *site) WriteRecord(_ context.Context, serial int, record []byte) error {
	if err := atomicfile.Write(filepath.Join(s.dir, fmt.Sprintf("%s%08d", recordPrefix, serial)), record, 0o600); err != nil {
		return err
	}
	return s.dropRecords(2)
}

func (s *site) DeleteRecords(context.Context) error { return s.dropRecords(0) }

func (s *site) dropRecords(keep int) error {
	records, err := s.list("", recordPrefix)
	for _, old := range records[:max(len(records)-keep, 0)] {
		err = errors.Join(err, os.Remove(old))
	}
	return err
}

// lease is a lock on a file, which the kernel frees when its holder dies.
type lease struct{ file *flock.Flock }

func (s *site) TryLock(_ context.Context, holder state.Holder) (state.Lease, error) {
	// Apart from the project's folder, which can then be deleted.
	file := flock.New(filepath.Join(userdir.State(), "process", "locks", s.project))
	if err := os.MkdirAll(filepath.Dir(file.Path()), 0o700); err != nil {
		return nil, err
	}
	held, err := file.TryLock()
	if err != nil {
		return nil, err
	}
	if !held {
		locked := &state.LockedError{}
		_ = readJSON(file.Path(), &locked.Holder) // the lock holds even if it cannot say whose it is
		return nil, locked
	}
	description, err := json.Marshal(holder)
	if err = errors.Join(err, os.WriteFile(file.Path(), description, 0o600)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return lease{file}, nil
}

func (lease) Lost() <-chan struct{}           { return nil }
func (l lease) Release(context.Context) error { return l.file.Close() }

func readJSON[T any](path string, into *T) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, into); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}

func writeJSON[T any](path string, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, text, 0o600)
}
