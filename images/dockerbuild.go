package images

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandform/sandform/images/dockerfile"
	"github.com/sandform/sandform/internal/textfile"
	"github.com/sandform/sandform/schema"
)

// outsideDockerfile is the name in the context of a Dockerfile that lies outside it.
const outsideDockerfile = ".sandform.Dockerfile"

// dockerBuild is a Dockerfile build whose bases are pinned.
type dockerBuild struct {
	spec             schema.Build
	contextDir, path string
	configDir        string
	platform         string

	text   []byte // as it was read
	pinned []byte // naming each base by its Ref
	files  []hostFile
	bases  map[dockerfile.Image]*Resolved
}

func (r *Resolver) resolveDockerfile(ctx context.Context, spec *schema.Build, platform string) (*dockerBuild, error) {
	build := &dockerBuild{
		spec: *spec, contextDir: r.Anchors.Abs(spec.Context), configDir: r.Anchors.Dir, platform: platform,
		bases: map[dockerfile.Image]*Resolved{},
	}
	if build.path = filepath.FromSlash(cmp.Or(spec.Dockerfile, "Dockerfile")); !filepath.IsAbs(build.path) {
		build.path = filepath.Join(build.contextDir, build.path)
	}
	var err error
	if build.text, build.files, err = build.read(ctx); err != nil {
		return nil, err
	}
	build.pinned, err = dockerfile.Pin(build.path, build.text, dockerfile.Options{
		Args: spec.Args, Target: spec.Target, Network: spec.Network, Platform: platform,
		NativePlatform: func() (string, error) { return r.orNative(ctx, "") },
		Resolve: func(image dockerfile.Image) (string, error) {
			if build.bases[image] == nil {
				base, err := r.resolveDockerfileBase(ctx, image)
				if err != nil {
					return "", err
				}
				build.bases[image] = base
			}
			return build.bases[image].Ref, nil
		},
	})
	return build, err
}

func (r *Resolver) resolveDockerfileBase(ctx context.Context, image dockerfile.Image) (*Resolved, error) {
	if isImageID(image.Ref) {
		return nil, fmt.Errorf("a Dockerfile cannot name the image ID %s; give the image a tag", image.Ref)
	}
	platform, err := canonicalPlatform(image.Platform)
	if err != nil {
		return nil, err
	}
	return r.resolveReference(ctx, image.Ref, platform)
}

// name returns what the Dockerfile is called in the context.
func (b *dockerBuild) name() string {
	if name, err := filepath.Rel(b.contextDir, b.path); err == nil && filepath.IsLocal(name) {
		return filepath.ToSlash(name)
	}
	return outsideDockerfile
}

// read returns the Dockerfile, and the rest of the context.
func (b *dockerBuild) read(ctx context.Context) (text []byte, files []hostFile, err error) {
	if info, err := os.Stat(b.contextDir); errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir() {
		return nil, nil, fmt.Errorf("there is no folder %s to build from", b.contextDir)
	}
	if info, err := os.Stat(b.path); errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular() {
		return nil, nil, fmt.Errorf("there is no file %s; dockerfile is relative to the context", b.path)
	}
	if text, err = textfile.Read(b.path); err != nil {
		return nil, nil, err
	}
	ignore, err := readIgnoreRules(b.contextDir, b.path)
	if err != nil {
		return nil, nil, err
	}
	files, _, err = scan(ctx, b.contextDir, b.configDir, ignore)
	name := b.name()
	return text, slices.DeleteFunc(files, func(file hostFile) bool { return file.name == name }), err
}

func (b *dockerBuild) addTo(in *inputs) {
	in.addPart("dockerfile", string(b.text))
	in.add("build", fmt.Sprintf("%q %q %q %t", b.name(), b.spec.Args, b.spec.Target, b.spec.Network))
	for _, image := range b.baseOrder() {
		in.addPart("base "+image.Ref, b.bases[image].identity())
	}
	in.addFiles("context", b.files)
}

func (b *dockerBuild) baseOrder() []dockerfile.Image {
	return slices.SortedFunc(maps.Keys(b.bases), func(a, b dockerfile.Image) int {
		return cmp.Or(cmp.Compare(a.Ref, b.Ref), cmp.Compare(a.Platform, b.Platform))
	})
}

func (b *dockerBuild) run(ctx context.Context, store Writer, tag, digest string, progress Progress) error {
	text, files, err := b.read(ctx)
	switch {
	case err != nil:
		return err
	case !bytes.Equal(text, b.text):
		return changedSincePlan(b.path)
	case !slices.Equal(files, b.files):
		return changedSincePlan(b.contextDir)
	}
	for _, image := range b.baseOrder() {
		if err := b.bases[image].ensure(ctx, store, progress); err != nil {
			return err
		}
	}
	progress.Report("sending the context")
	err = feed(b.writeContext, func(archive io.Reader) error {
		return store.BuildImage(ctx, Build{
			Tag: tag, Context: archive, Dockerfile: b.name(), Labels: map[string]string{InputsLabel: digest},
			Args: b.spec.Args, Target: b.spec.Target, Platform: b.platform, Network: b.spec.Network,
		}, progress)
	})
	if err != nil {
		return err
	}
	// A local base is named by its tag, which could have moved during the build.
	for _, base := range b.bases {
		if _, err := base.require(ctx, store); err != nil {
			return err
		}
	}
	return nil
}

func (b *dockerBuild) writeContext(w io.Writer) error {
	archive, buffer := tar.NewWriter(w), make([]byte, bufferSize)
	// The engine knows an archive by its first KiB, which a file with a long name would fill with extended headers.
	if err := archive.WriteHeader(newFolder(0).headerAs(".")); err != nil {
		return err
	}
	for i := range b.files {
		if err := b.files[i].writeTo(archive, b.files[i].name, buffer); err != nil {
			return err
		}
	}
	if err := writeBytes(archive, b.name(), b.pinned); err != nil {
		return err
	}
	return archive.Close()
}
