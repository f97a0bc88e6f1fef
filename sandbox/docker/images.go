package docker

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/registry"
	"github.com/docker/docker/client"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/internal/printable"
)

var _ images.Writer = (*Engine)(nil)

// LookupImage finds an image by tag, by repo@digest or by ID.
func (e *Engine) LookupImage(ctx context.Context, ref string) (images.Stored, bool, error) {
	var raw bytes.Buffer
	found, err := e.client.ImageInspect(ctx, ref, client.ImageInspectWithRawResponse(&raw))
	if errdefs.IsNotFound(err) {
		return images.Stored{}, false, nil
	}
	// Read as an image's own file is, it equals the configuration that a plan foretold.
	var file struct{ Config v1.Config }
	if err == nil {
		err = json.Unmarshal(raw.Bytes(), &file)
	}
	if err != nil {
		return images.Stored{}, false, fmt.Errorf("inspecting the image %s: %w", ref, err)
	}
	return images.Stored{
		ID: found.ID, Config: images.ConfigOf(file.Config), RepoDigests: found.RepoDigests, RepoTags: found.RepoTags,
		Platform: path.Join(found.Os, found.Architecture, found.Variant),
	}, true, nil
}

// ExportImage returns an image as a docker-archive stream.
func (e *Engine) ExportImage(ctx context.Context, id string) (io.ReadCloser, error) {
	return e.client.ImageSave(ctx, []string{id})
}

// Platform returns the engine's own, such as linux/amd64.
func (e *Engine) Platform(context.Context) (string, error) {
	version, err := e.version()
	if err != nil {
		return "", fmt.Errorf("asking the engine for its platform: %w", err)
	}
	return version.Os + "/" + version.Arch, nil
}

// LoadImage adds the images and tags of a docker-archive stream.
func (e *Engine) LoadImage(ctx context.Context, archive io.Reader) error {
	response, err := e.client.ImageLoad(ctx, archive, client.ImageLoadWithQuiet(true))
	if err == nil {
		err = followImageEvents(response.Body, func(imageEvent) {})
	}
	if err != nil {
		return fmt.Errorf("loading the image: %w", err)
	}
	return nil
}

// PullImage fetches an image from its registry.
func (e *Engine) PullImage(ctx context.Context, pull images.Pull, progress images.Progress) error {
	login, err := registry.EncodeAuthConfig(registry.AuthConfig{
		Username: pull.Username, Password: pull.Password, IdentityToken: pull.IdentityToken, RegistryToken: pull.RegistryToken,
	})
	if err != nil {
		return err
	}
	progress.Report("pulling")
	stream, err := e.client.ImagePull(ctx, pull.Ref, image.PullOptions{RegistryAuth: login, Platform: pull.Platform})
	if err == nil {
		layers := pulledLayers{}
		err = followImageEvents(stream, func(event imageEvent) { layers.note(event, progress) })
	}
	if err != nil {
		return fmt.Errorf("the engine could not pull %s: %w", pull.Ref, err)
	}
	return nil
}

// TagImage gives an image one more tag.
func (e *Engine) TagImage(ctx context.Context, id, tag string) error {
	return e.client.ImageTag(ctx, id, tag)
}

// ImageTags lists the tags of the repositories directly under prefix.
func (e *Engine) ImageTags(ctx context.Context, prefix string) ([]string, error) {
	found, err := e.client.ImageList(ctx, image.ListOptions{Filters: filters.NewArgs(filters.Arg("reference", prefix+"*"))})
	if err != nil {
		return nil, fmt.Errorf("listing images: %w", err)
	}
	var tags []string
	for _, summary := range found {
		tags = append(tags, summary.RepoTags...)
	}
	return slices.DeleteFunc(tags, func(tag string) bool { return !strings.HasPrefix(tag, prefix) }), nil
}

// UntagImage removes a tag, and the image with its last one unless a container uses it. Parents stay.
func (e *Engine) UntagImage(ctx context.Context, tag string) error {
	_, err := e.client.ImageRemove(ctx, tag, image.RemoveOptions{})
	if err != nil && !errdefs.IsNotFound(err) && !errdefs.IsConflict(err) {
		return fmt.Errorf("removing the image %s: %w", tag, err)
	}
	return nil
}

// imageEvent is one message in the answer to a pull, a load or a build.
type imageEvent struct {
	ID             string
	Status         string
	ProgressDetail byteCount
	Aux            json.RawMessage
	ErrorDetail    *struct{ Message string }
	Error          string // the older form, which some engines send alone
}

type byteCount struct{ Current, Total int64 }

// followImageEvents reads a stream to its end and closes it. The engine reports failure there, after a status of 200.
func followImageEvents(stream io.ReadCloser, visit func(imageEvent)) error {
	defer stream.Close()
	for decoder := json.NewDecoder(stream); ; {
		var event imageEvent
		switch err := decoder.Decode(&event); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case event.ErrorDetail != nil:
			return errors.New(printable.Line(cmp.Or(event.ErrorDetail.Message, event.Error)))
		case event.Error != "":
			return errors.New(printable.Line(event.Error))
		}
		visit(event)
	}
}

// pulledLayers adds up the progress of a pull's layers.
type pulledLayers map[string]byteCount

func (p pulledLayers) note(event imageEvent, progress images.Progress) {
	switch event.Status {
	case "Downloading":
		p[event.ID] = event.ProgressDetail
	case "Download complete":
		p[event.ID] = byteCount{p[event.ID].Total, p[event.ID].Total}
	case "Extracting":
	default:
		return
	}
	var all byteCount
	for _, layer := range p {
		all = byteCount{all.Current + layer.Current, all.Total + layer.Total}
	}
	if all.Current < all.Total {
		progress.Report(images.Transferred("pulling", all.Current, all.Total))
	} else {
		progress.Report("extracting")
	}
}
