package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/distribution/reference"
	"github.com/docker/go-units"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/sandform/sandform/internal/printable"
)

var (
	errNoSuchImage = errors.New("has no such image")
	errDenied      = errors.New("denied access")
)

// Transferred words the progress of a pull or a push.
func Transferred(verb string, done, total int64) string {
	return fmt.Sprintf("%s %s/%s", verb, units.BytesSize(float64(done)), units.BytesSize(float64(total)))
}

func remoteOptions(ctx context.Context, more ...remote.Option) []remote.Option {
	return append(more, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain), remote.WithUserAgent("sandform"))
}

// explain words a registry's failure as a cause, with what to do about it.
func explain(ref string, err error) error {
	registry := "the registry"
	if named, err := parseReference(ref); err == nil {
		registry = reference.Domain(named)
	}
	var refusal *transport.Error
	var unreachable *net.OpError
	switch {
	case errors.Is(err, context.Canceled):
		return context.Canceled
	case errors.As(err, &refusal) && refusal.StatusCode == http.StatusNotFound:
		return fmt.Errorf("%s %w", registry, errNoSuchImage)
	case refusal != nil && (refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden):
		return fmt.Errorf("%s %w; check the name, or run docker login %[1]s", registry, errDenied)
	case errors.As(err, &unreachable):
		return fmt.Errorf("%s does not answer (%w)", registry, unreachable.Err)
	}
	return fmt.Errorf("%s: %s", registry, printable.Line(err.Error()))
}

func fetchManifest(ctx context.Context, ref string) (*remote.Descriptor, error) {
	parsed, err := name.ParseReference(ref)
	if err != nil {
		return nil, err
	}
	found, err := remote.Get(parsed, remoteOptions(ctx)...)
	if err != nil {
		return nil, explain(ref, err)
	}
	return found, nil
}

func (r *Resolver) fetchImage(ctx context.Context, ref, platform string) (image v1.Image, err error) {
	found, err := fetchManifest(ctx, ref)
	switch {
	case err != nil:
	case found.MediaType.IsIndex():
		var index v1.ImageIndex
		if index, err = found.ImageIndex(); err == nil {
			image, err = r.choose(ctx, index, platform)
		}
	default:
		image, err = found.Image()
	}
	if err != nil {
		return nil, fmt.Errorf("the image %s cannot be fetched: %w", ref, err)
	}
	return image, nil
}

// pull has the store fetch an image, with the credentials that Docker would use.
func pull(ctx context.Context, store Writer, ref, platform string, progress Progress) error {
	parsed, err := name.ParseReference(ref)
	if err != nil {
		return err
	}
	var login *authn.AuthConfig
	authenticator, err := authn.Resolve(ctx, authn.DefaultKeychain, parsed.Context())
	if err == nil {
		login, err = authn.Authorization(ctx, authenticator)
	}
	if err != nil {
		return fmt.Errorf("getting the credentials for %s: %w", parsed.Context().RegistryStr(), err)
	}
	return store.PullImage(ctx, Pull{
		Ref: ref, Platform: platform,
		Username: login.Username, Password: login.Password, IdentityToken: login.IdentityToken, RegistryToken: login.RegistryToken,
	}, progress)
}

// download keeps a registry's layers in temporary files, because a build reads each of them twice.
func download(source v1.Image, progress Progress) (*unpacked, error) {
	image := &unpacked{}
	manifest, err := source.Manifest()
	if err == nil {
		image.config, err = source.RawConfigFile()
	}
	if err != nil {
		return nil, fmt.Errorf("downloading the base image: %w", err)
	}
	meter := &meter{progress: progress}
	for _, layer := range manifest.Layers {
		meter.total += layer.Size
	}
	for _, layer := range manifest.Layers {
		file, err := spool(func(w io.Writer) error { return copyBlob(io.MultiWriter(w, meter), source, layer.Digest) })
		if err != nil {
			image.close()
			return nil, fmt.Errorf("downloading the base image: %w", err)
		}
		image.files, image.layers = append(image.files, file), append(image.layers, layerIn(file.SectionReader))
	}
	return image, nil
}

func copyBlob(w io.Writer, source v1.Image, digest v1.Hash) error {
	layer, err := source.LayerByDigest(digest)
	if err != nil {
		return err
	}
	return copyFrom(w, layer.Compressed)
}

// meter reports a download as it starts and ends, and at each MiB.
type meter struct {
	progress    Progress
	done, total int64
}

func (m *meter) Write(p []byte) (int, error) {
	before := m.done
	m.done += int64(len(p))
	if before == 0 || m.done == m.total || before>>20 != m.done>>20 {
		m.progress.Report(Transferred("pulling", m.done, m.total))
	}
	return len(p), nil
}
