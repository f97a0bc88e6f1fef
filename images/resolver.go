package images

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sandform/sandform/schema"
)

// Resolver gives images their identities. It changes nothing but Pins, runs
// nothing that a configuration names, and is safe for concurrent use.
type Resolver struct {
	Project string
	Anchors schema.Anchors
	Store   Reader // with none, no image is local
	Pins    *Pins
	Upgrade bool // ask the registry again about every tag that came from one
}

// Resolve identifies the image that spec asks for. name is its address's LocalName, and base is
// the resolved image block that spec.From names, if it names one.
func (r *Resolver) Resolve(ctx context.Context, name string, spec *schema.Image, base *Resolved) (*Resolved, error) {
	platform, err := canonicalPlatform(spec.Platform)
	if err != nil {
		return nil, err
	}
	if spec.Push != "" {
		if _, err := parsePushTarget(spec.Push); err != nil {
			return nil, err
		}
	}
	switch {
	case (spec.From == "") == (spec.Build == nil):
		return nil, errors.New("an image needs exactly one of from and build")
	case claimsOwnership(spec.Labels):
		return nil, fmt.Errorf("an image cannot have the labels %q, which mark a project's own objects", ownershipLabels)
	case base == nil && schema.IsImageAddress(spec.From):
		return nil, fmt.Errorf("%s has not been resolved", spec.From)
	case base != nil && !platformFits(base.platform, platform):
		return nil, wrongPlatform(spec.From, base.platform, platform)
	case isBuilt(spec):
		return r.resolveBuilt(ctx, name, spec, base, platform)
	case base != nil:
		alias := *base
		alias.Built, alias.Inputs, alias.put = false, nil, base.ensure
		return &alias, nil
	}
	return r.resolveReference(ctx, spec.From, platform)
}

func isBuilt(spec *schema.Image) bool {
	return spec.Build != nil || len(spec.Copy) > 0 || !settingsOf(spec).isZero() || spec.From == schema.FromScratch ||
		strings.HasPrefix(spec.From, schema.FromOCIPrefix) || strings.HasPrefix(spec.From, schema.FromArchivePrefix)
}

// find fills in what the store knows of the image, and reports whether it is there.
func (r *Resolver) find(ctx context.Context, image *Resolved) (bool, error) {
	if r.Store == nil {
		return false, nil
	}
	stored, found, err := image.lookup(ctx, r.Store)
	if found {
		image.ID, image.Config, image.platform = stored.ID, &stored.Config, stored.Platform
	}
	return found, err
}
