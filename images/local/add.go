package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/sandform/sandform/images"
)

// LoadImage implements images.Writer.
func (s *Store) LoadImage(ctx context.Context, archive io.Reader) error {
	return s.add(ctx, copyOf(archive))
}

func copyOf(archive io.Reader) func(*os.File) error {
	return func(file *os.File) error {
		_, err := io.Copy(file, archive)
		return err
	}
}

// add stores the archive that write produces, under its own tags and refs.
func (s *Store) add(ctx context.Context, write func(*os.File) error, refs ...string) error {
	file, wanted, err := s.incoming()
	if err != nil {
		return err
	}
	defer wanted.Close()
	defer os.Remove(file.Name())
	if err := errors.Join(write(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	open := func() (io.ReadCloser, error) { return os.Open(file.Name()) }
	manifest, err := tarball.LoadManifest(open)
	if err != nil {
		return err
	}
	image, err := tarball.Image(open, nil)
	if err != nil {
		return err
	}
	id, err := image.ConfigName()
	config, configErr := image.ConfigFile()
	if err = errors.Join(err, configErr); err != nil {
		return err
	}
	stored := images.Stored{ID: id.String(), Config: images.ConfigOf(config.Config)}
	if platform := config.Platform(); platform != nil {
		stored.Platform = platform.String()
	}

	lock, err := s.lock(stored.ID, "")
	if err != nil {
		return err
	}
	defer lock.Close()
	// The tags go first, so that a kill cannot leave an image that nothing names.
	err = lock.RLock()
	for _, ref := range append(refs, manifest[0].RepoTags...) {
		err = errors.Join(err, s.TagImage(ctx, stored.ID, ref))
	}
	if err != nil {
		return err
	}
	dir := s.imageDir(stored.ID)
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.Rename(file.Name(), filepath.Join(dir, "image.tar"))); err != nil {
		return err
	}
	return writeJSON(filepath.Join(dir, "stored.json"), stored)
}

// incoming makes a file to download into, and a lock that says it is still wanted.
func (s *Store) incoming() (*os.File, *flock.Flock, error) {
	s.Tidy()
	dir := filepath.Join(s.Dir, "incoming")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, nil, err
	}
	making := flock.New(dir, flock.SetFlag(os.O_RDONLY)) // keeps Tidy from a file that is not locked yet
	defer making.Close()
	if err := making.RLock(); err != nil {
		return nil, nil, err
	}
	file, err := os.CreateTemp(dir, "")
	if err != nil {
		return nil, nil, err
	}
	wanted := flock.New(file.Name())
	return file, wanted, wanted.RLock()
}

// Tidy deletes the downloads that killed processes left.
func (s *Store) Tidy() {
	dir := filepath.Join(s.Dir, "incoming")
	entries, _ := os.ReadDir(dir)
	if len(entries) == 0 {
		return
	}
	making := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	defer making.Close()
	if making.Lock() != nil {
		return
	}
	for _, entry := range entries {
		wanted := flock.New(filepath.Join(dir, entry.Name()), flock.SetFlag(os.O_RDONLY))
		if free, _ := wanted.TryLock(); free {
			os.Remove(wanted.Path())
		}
		wanted.Close()
	}
}

// PullImage implements images.Writer.
func (s *Store) PullImage(ctx context.Context, pull images.Pull, progress images.Progress) error {
	ref, err := name.ParseReference(pull.Ref)
	if err != nil {
		return err
	}
	if pull.Platform == "" {
		pull.Platform, _ = s.Platform(ctx)
	}
	auth, login := authn.Anonymous, authn.AuthConfig{
		Username: pull.Username, Password: pull.Password, IdentityToken: pull.IdentityToken, RegistryToken: pull.RegistryToken,
	}
	if login != (authn.AuthConfig{}) {
		auth = authn.FromConfig(login)
	}
	found, err := remote.Get(ref, remote.WithContext(ctx), remote.WithAuth(auth))
	if err != nil {
		return err
	}
	image, err := imageFor(found, pull.Platform)
	if err != nil {
		return err
	}
	return s.add(ctx, func(file *os.File) error {
		total, err := tarball.CalculateSize(map[name.Reference]v1.Image{ref: image})
		if err != nil {
			return err
		}
		written := &counter{to: file, report: func(done int64) { progress.Report(images.Transferred("pulling", done, total)) }}
		if err := tarball.Write(ref, image, written); err != nil {
			return err
		}
		// Images are kept by ID, so one with another's configuration would otherwise take its place.
		return images.CheckLayers(ctx, io.NewSectionReader(file, 0, written.done))
	}, pull.Ref)
}

// imageFor chooses as the plan did. go-containerregistry would take the first of any variant.
func imageFor(found *remote.Descriptor, platform string) (v1.Image, error) {
	if !found.MediaType.IsIndex() {
		return found.Image()
	}
	index, err := found.ImageIndex()
	if err != nil {
		return nil, err
	}
	return images.Choose(index, platform)
}

type counter struct {
	to     io.Writer
	done   int64
	report func(int64)
}

func (c *counter) Write(p []byte) (int, error) {
	c.done += int64(len(p))
	c.report(c.done)
	return c.to.Write(p)
}

// BuildImage implements images.Writer. The engine builds, and the result moves here.
func (s *Store) BuildImage(ctx context.Context, build images.Build, progress images.Progress) error {
	engine, err := s.Engine()
	if err != nil {
		return fmt.Errorf("a Dockerfile needs Docker to build it, and %w", err)
	}
	tag := build.Tag
	build.Tag = strings.Replace(tag, images.BuiltPrefix, images.BuiltPrefix+"export/", 1) // apart from what the engine's own sandboxes use
	if err := engine.BuildImage(ctx, build, progress); err != nil {
		return err
	}
	defer engine.UntagImage(context.WithoutCancel(ctx), build.Tag) //nolint:errcheck // the next build reuses what is left
	built, _, err := engine.LookupImage(ctx, build.Tag)
	if err != nil {
		return err
	}
	archive, err := engine.ExportImage(ctx, built.ID)
	if err != nil {
		return err
	}
	defer archive.Close()
	return s.add(ctx, copyOf(archive), tag)
}
