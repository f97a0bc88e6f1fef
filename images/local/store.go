// Package local is an image store in a folder, for runtimes with no daemon.
// Any number of processes may share one, and a kill leaves it whole.
//
//	refs/HASH             a reference, and the ID that it names
//	ID/image.tar          the image as a docker-archive
//	ID/stored.json        its configuration; written last
//	ID/root               its files, unpacked when first needed
//	locks/ID, .unpack     shared by those who use an image; held by who unpacks it
package local

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/gofrs/flock"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/internal/atomicfile"
)

// Store implements images.Writer.
type Store struct {
	Dir string
	// Engine reaches a Docker engine, whose local images count as this store's, and which runs Dockerfiles.
	Engine func() (images.Writer, error)
}

type reference struct {
	Ref string `json:"ref"`
	ID  string `json:"id"`
}

func (s *Store) refPath(ref string) string {
	return filepath.Join(s.Dir, "refs", fmt.Sprintf("%x", sha256.Sum256([]byte(ref))))
}

// imageDir returns "" for what is not an ID.
func (s *Store) imageDir(id string) string {
	hash, err := v1.NewHash(id)
	if err != nil {
		return ""
	}
	return filepath.Join(s.Dir, hash.Hex)
}

func readJSON[T any](path string) (value T, found bool, err error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return value, false, nil
	} else if err != nil {
		return value, false, err
	}
	found = json.Unmarshal(text, &value) == nil // what is damaged is fetched again
	return value, found, nil
}

func writeJSON[T any](path string, value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, text, 0o600)
}

func (s *Store) own(ref string) (images.Stored, bool, error) {
	named, _, err := readJSON[reference](s.refPath(ref))
	if named.ID != "" {
		ref = named.ID
	}
	if dir := s.imageDir(ref); err == nil && dir != "" {
		return readJSON[images.Stored](filepath.Join(dir, "stored.json"))
	}
	return images.Stored{}, false, err
}

// LookupImage implements images.Reader. It asks the engine only for what no registry or build could supply.
func (s *Store) LookupImage(ctx context.Context, ref string) (images.Stored, bool, error) {
	stored, found, err := s.own(ref)
	if found || err != nil || strings.Contains(ref, "@") || strings.HasPrefix(ref, images.BuiltPrefix) {
		return stored, found, err
	}
	engine, err := s.Engine()
	if err != nil {
		return images.Stored{}, false, nil
	}
	return engine.LookupImage(ctx, ref)
}

// ExportImage implements images.Reader.
func (s *Store) ExportImage(ctx context.Context, id string) (io.ReadCloser, error) {
	if _, found, _ := s.own(id); found {
		return os.Open(filepath.Join(s.imageDir(id), "image.tar"))
	}
	engine, err := s.Engine()
	if err != nil {
		return nil, fmt.Errorf("the image %s is not in the cache, and %w", id, err)
	}
	return engine.ExportImage(ctx, id)
}

// Platform implements images.Reader.
func (*Store) Platform(context.Context) (string, error) { return "linux/" + runtime.GOARCH, nil }

// TagImage implements images.Writer.
func (s *Store) TagImage(_ context.Context, id, tag string) error {
	return writeJSON(s.refPath(tag), reference{Ref: tag, ID: id})
}

func (s *Store) references() ([]reference, error) {
	paths, err := filepath.Glob(filepath.Join(s.Dir, "refs", "[0-9a-f]*"))
	var all []reference
	for _, path := range paths {
		named, found, failure := readJSON[reference](path)
		if err = errors.Join(err, failure); found {
			all = append(all, named)
		}
	}
	return all, err
}

// ImageTags implements images.Writer.
func (s *Store) ImageTags(_ context.Context, prefix string) (tags []string, err error) {
	all, err := s.references()
	for _, named := range all {
		if rest, under := strings.CutPrefix(named.Ref, prefix); under && !strings.Contains(rest, "/") {
			tags = append(tags, named.Ref)
		}
	}
	return tags, err
}

// UntagImage implements images.Writer.
func (s *Store) UntagImage(_ context.Context, tag string) error {
	named, found, err := readJSON[reference](s.refPath(tag))
	if !found || s.imageDir(named.ID) == "" {
		return err
	}
	all, err := s.references()
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(all, func(other reference) bool { return other.ID == named.ID && other.Ref != tag }) {
		lock, err := s.lock(named.ID, "")
		if err != nil {
			return err
		}
		defer lock.Close()
		if free, err := lock.TryLock(); !free {
			return err
		}
		// The name goes first, so that a kill cannot leave half a root that passes for a whole one.
		doomed := s.imageDir(named.ID) + ".removed"
		err = errors.Join(os.RemoveAll(doomed), os.Rename(s.imageDir(named.ID), doomed))
		if err = errors.Join(err, os.RemoveAll(doomed)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return os.Remove(s.refPath(tag))
}

func (s *Store) lock(id, suffix string) (*flock.Flock, error) {
	dir := filepath.Join(s.Dir, "locks")
	return flock.New(filepath.Join(dir, filepath.Base(s.imageDir(id))+suffix)), os.MkdirAll(dir, 0o700)
}
