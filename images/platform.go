package images

import (
	"context"
	"errors"
	"fmt"
	"path"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// canonicalPlatform gives every spelling of a platform one form. Empty stays empty.
func canonicalPlatform(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	parts := strings.Split(strings.ToLower(text), "/")
	plain := func(part string) bool {
		return part != "" && strings.Trim(part, "abcdefghijklmnopqrstuvwxyz0123456789_.") == ""
	}
	if len(parts) < 2 || len(parts) > 3 || parts[0] != "linux" || !plain(parts[1]) || !plain(parts[len(parts)-1]) {
		return "", fmt.Errorf(`%q is not a platform; write one such as "linux/amd64" or "linux/arm/v7"`, text)
	}
	parts[1] = strings.NewReplacer("x86_64", "amd64", "aarch64", "arm64", "i386", "386").Replace(parts[1])
	return strings.Replace(path.Join(parts...), "arm64/v8", "arm64", 1), nil
}

func splitPlatform(platform string) (os, arch, variant string) {
	os, arch, _ = strings.Cut(platform, "/")
	arch, variant, _ = strings.Cut(arch, "/")
	return os, arch, variant
}

// platformFits takes whatever either side leaves unsaid as agreed.
func platformFits(have, want string) bool {
	haveOS, haveArch, haveVariant := splitPlatform(have)
	wantOS, wantArch, wantVariant := splitPlatform(want)
	agree := func(a, b string) bool { return a == b || a == "" || b == "" }
	return agree(haveOS, wantOS) && agree(haveArch, wantArch) && agree(haveVariant, wantVariant)
}

func platformOf(file *v1.ConfigFile) string {
	return path.Join(file.OS, file.Architecture, file.Variant)
}

func wrongPlatform(image, have, want string) error {
	return fmt.Errorf("the image %s is for %q, not %s", image, have, want)
}

// orNative returns platform, or the store's own for none.
func (r *Resolver) orNative(ctx context.Context, platform string) (string, error) {
	switch {
	case platform != "":
		return platform, nil
	case r.Store == nil:
		return "linux/" + runtime.GOARCH, nil
	}
	return r.Store.Platform(ctx)
}

// withVariant spells out the variant that a platform stands for when it names none.
func withVariant(platform string) string {
	return platform + map[string]string{"linux/amd64": "/v1", "linux/arm64": "/v8", "linux/arm": "/v7"}[platform]
}

func (r *Resolver) choose(ctx context.Context, index v1.ImageIndex, platform string) (v1.Image, error) {
	platform, err := r.orNative(ctx, platform)
	if err != nil {
		return nil, err
	}
	return Choose(index, platform)
}

// Choose returns the image of an index that suits a platform.
func Choose(index v1.ImageIndex, platform string) (v1.Image, error) {
	manifest, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	var offered []string
	var fitting []v1.Descriptor
	for _, entry := range manifest.Manifests {
		if !entry.MediaType.IsImage() && !entry.MediaType.IsIndex() { // an index may hold anything
			continue
		}
		have := ""
		if entry.Platform != nil {
			have = path.Join(entry.Platform.OS, entry.Platform.Architecture, entry.Platform.Variant)
		}
		if withVariant(have) == withVariant(platform) {
			fitting = []v1.Descriptor{entry}
			break
		}
		retagged := slices.ContainsFunc(fitting, func(seen v1.Descriptor) bool { return seen.Digest == entry.Digest })
		if platformFits(have, platform) && !retagged {
			fitting = append(fitting, entry)
		}
		if have != "unknown/unknown" { // an attestation
			offered = append(offered, have)
		}
	}
	switch {
	case len(fitting) == 0:
		return nil, fmt.Errorf("it has nothing for %s, only for %q", platform, offered)
	case len(fitting) > 1 && fitting[0].Platform == nil:
		return nil, errors.New("it holds several images; keep just one")
	case fitting[0].MediaType.IsIndex():
		nested, err := index.ImageIndex(fitting[0].Digest)
		if err != nil {
			return nil, err
		}
		return Choose(nested, platform)
	}
	return index.Image(fitting[0].Digest)
}
