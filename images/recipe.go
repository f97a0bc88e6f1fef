package images

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandform/sandform/schema"
)

// recipe is all that a built image is made from: a base or a Dockerfile, then copies and settings.
type recipe struct {
	base       *base
	dockerfile *dockerBuild
	copies     []copyStep
	settings   settings
	platform   string
	configDir  string

	digest, tag string
}

// copyStep is a copy block and the files that it held when it was resolved.
type copyStep struct {
	source, target string
	isFolder       bool
	files          []hostFile
}

func (r *Resolver) resolveBuilt(ctx context.Context, name string, spec *schema.Image, from *Resolved, platform string) (*Resolved, error) {
	made := &recipe{settings: settingsOf(spec), platform: platform, configDir: r.Anchors.Dir}
	for _, block := range spec.Copy {
		step := copyStep{source: r.Anchors.Abs(block.Source), target: block.Target}
		if !path.IsAbs(step.target) || strings.Contains(step.target, "/"+whiteoutPrefix) {
			return nil, fmt.Errorf("cannot copy to %q: it must start with a slash, and have no %s name", step.target, whiteoutPrefix)
		}
		var err error
		if step.files, step.isFolder, err = scan(ctx, step.source, made.configDir, nil); err != nil {
			return nil, fmt.Errorf("cannot copy %s: %w", block, err)
		}
		made.copies = append(made.copies, step)
	}
	var err error
	if spec.Build != nil {
		made.dockerfile, err = r.resolveDockerfile(ctx, spec.Build, platform)
	} else {
		made.base, err = r.resolveBase(ctx, spec.From, from, platform)
	}
	if err != nil {
		return nil, err
	}
	in, err := made.inputs()
	if err != nil {
		return nil, err
	}
	made.digest = in.digest()
	made.tag = builtTag(r.Project, name, made.digest)
	image := &Resolved{
		Digest: made.digest, Inputs: in.listed(), Ref: made.tag, Built: true, platform: platform, put: made.build,
		is: func(stored Stored) bool { return stored.Config.Labels[InputsLabel] == made.digest },
	}
	if found, err := r.find(ctx, image); found || err != nil || made.base == nil {
		return image, err
	}
	inherited, err := made.base.config(ctx)
	if inherited != nil {
		image.Config = new(made.settings.over(*inherited, made.digest))
	}
	return image, err
}

func (r *recipe) inputs() (*inputs, error) {
	in := newInputs()
	settings, err := json.Marshal(r.settings)
	in.add("settings", string(settings))
	in.add("platform", r.platform)
	if r.base != nil {
		in.addPart("base", r.base.digest)
	} else {
		r.dockerfile.addTo(in)
	}
	for _, step := range r.copies {
		in.add("copy", fmt.Sprint(step.isFolder, step.intoFolder(), path.Clean(step.target)))
		if step.isFolder || step.intoFolder() {
			in.addFiles(path.Clean(step.target), step.files)
		} else {
			in.addPart(path.Clean(step.target), step.files[0].fingerprint())
		}
	}
	return in, err
}

func (s copyStep) intoFolder() bool { return s.isFolder || strings.HasSuffix(s.target, "/") }

func (r *recipe) build(ctx context.Context, store Writer, progress Progress) error {
	for _, step := range r.copies {
		now, _, err := scan(ctx, step.source, r.configDir, nil)
		if err != nil {
			return err
		}
		if !slices.Equal(now, step.files) {
			return changedSincePlan(step.source)
		}
	}
	if r.dockerfile != nil {
		return r.buildDockerfile(ctx, store, progress)
	}
	return r.buildOnBase(ctx, store, progress)
}

func (r *recipe) buildOnBase(ctx context.Context, store Writer, progress Progress) error {
	cache, held := r.base.image.outlineCache(ctx, store)
	// Only the store knows which layers it has. If it lacks one, or the cause is another, the long way follows.
	if thin, err := outline(cache.read()).open(); err == nil && r.assembleAndLoad(ctx, store, thin, progress) == nil {
		return nil
	}
	image, err := r.base.unpack(ctx, store, progress)
	if err != nil {
		return err
	}
	if thin := cache.keepOutline(ctx, image); thin != nil {
		if image.root = thin.root; held && r.assembleAndLoad(ctx, store, thin, progress) == nil {
			image.close()
			return nil
		}
	}
	return r.assembleAndLoad(ctx, store, image, progress)
}

func (r *recipe) buildDockerfile(ctx context.Context, store Writer, progress Progress) error {
	stage := r.tag + stageSuffix
	// If this fails, Collect removes the tag.
	defer func() { _ = store.UntagImage(context.WithoutCancel(ctx), stage) }()
	if err := r.dockerfile.run(ctx, store, stage, r.digest, progress); err != nil {
		return err
	}
	built, found, err := store.LookupImage(ctx, stage)
	switch {
	case err != nil:
		return err
	case !found:
		return fmt.Errorf("the build of %s made no image", r.dockerfile.path)
	case len(r.copies) == 0 && r.settings.isZero() && !claimsOwnership(built.Config.Labels):
		return store.TagImage(ctx, built.ID, r.tag)
	}
	image, err := export(ctx, store, built.ID)
	if err != nil {
		return err
	}
	return r.assembleAndLoad(ctx, store, image, progress)
}

// assembleAndLoad puts the copies and settings on top of image, and closes it.
func (r *recipe) assembleAndLoad(ctx context.Context, store Writer, image *unpacked, progress Progress) error {
	defer image.close()
	progress.Report("assembling")
	file, err := image.configFile()
	if err != nil {
		return err
	}
	if !platformFits(platformOf(file), r.platform) {
		return wrongPlatform("that it is built on", platformOf(file), r.platform)
	}
	// An engine cannot run an image with no layer at all.
	needsLayer := len(r.copies) > 0 || r.settings.Workdir != "" || len(image.layers) == 0
	if needsLayer {
		hash, below := sha256.New(), image.layers
		if image.root != nil {
			below = []opener{image.root}
		}
		layer, err := spool(func(w io.Writer) error { return r.writeLayer(ctx, io.MultiWriter(w, hash), below) })
		if err != nil {
			return err
		}
		image.files, image.layers = append(image.files, layer), append(image.layers, layerIn(layer.SectionReader))
		image.own++
		file.RootFS.DiffIDs = append(file.RootFS.DiffIDs, v1.Hash{Algorithm: "sha256", Hex: fmt.Sprintf("%x", hash.Sum(nil))})
	}
	r.settings.apply(&file.Config, r.digest)
	file.Created = v1.Time{Time: fixedTime()}
	file.History = append(file.History, v1.History{Created: file.Created, CreatedBy: "sandform", EmptyLayer: !needsLayer})
	if image.config, err = json.Marshal(file); err != nil {
		return err
	}
	progress.Report("loading")
	return image.loadAs(ctx, store, r.tag)
}
