package plan

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/hashicorp/hcl/v2"
	"golang.org/x/sync/errgroup"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/schema"
)

// Pin resolves every image, and returns the pins, unsaved. With upgrade, pinned references are
// looked up again. A site with no observer has no local images.
func Pin(ctx context.Context, config *schema.Config, sites []*Site, upgrade bool) (*images.Pins, error) {
	p, err := newPlanner(config, sites, Options{Parallelism: DefaultParallelism})
	if err != nil {
		return nil, err
	}
	p.upgrade = upgrade
	_, err = p.resolveImages(ctx)
	return p.Pins, err
}

func (p *planner) planImages(ctx context.Context) error {
	planned, err := p.resolveImages(ctx)
	if err != nil {
		return err
	}
	for _, site := range p.Sites {
		for _, address := range slices.SortedFunc(maps.Keys(site.Record.Resources), schema.Address.Compare) {
			if address.Kind() == schema.KindImage && p.selected(address) && planned[key{site.Name, address}] == nil {
				p.images = append(p.images, p.newChange(site, address))
			}
		}
	}
	for _, change := range p.images {
		if err := p.observeImage(ctx, change); err != nil {
			return err
		}
		p.decideImage(change)
	}
	return nil
}

// errBase stands for a failure that is reported at the base image.
var errBase = errors.New("its base could not be resolved")

func (p *planner) resolveImages(ctx context.Context) (planned map[key]*Change, err error) {
	if p.Options.Destroy || p.Options.DriftOnly {
		return nil, nil
	}
	if p.Pins, err = images.LoadPins(p.Config.Anchors.Dir); err != nil {
		return nil, err
	}
	// A tag that one site had to ask a registry for is now pinned, for the sites that have their own too.
	if planned, err = p.resolveWithPins(ctx); err == nil && len(p.Sites) > 1 && p.Pins.Changed() {
		return p.resolveWithPins(ctx)
	}
	return planned, err
}

func (p *planner) resolveWithPins(ctx context.Context) (map[key]*Change, error) {
	planned := map[key]*Change{}
	p.images = nil
	for _, resource := range p.desired {
		if resource.Spec.Image != nil {
			change := p.newChange(p.sites[resource.Site], resource.Address)
			planned[key{resource.Site, resource.Address}] = change
			p.images = append(p.images, change)
		}
	}
	resolve := map[key]func() error{}
	for at, change := range planned {
		resolve[at] = sync.OnceValue(func() (err error) {
			if p.Options.Rollback {
				change.Image, err = p.earlierImage(ctx, change)
				return err
			}
			var base *images.Resolved
			spec := change.Resource.Spec.Image
			if from := (key{at.site, schema.Address(spec.From)}); schema.IsImageAddress(spec.From) {
				if resolve[from]() != nil {
					return errBase
				}
				base = planned[from].Image
			}
			name := ""
			if at.address.Name() != "" {
				name = at.address.LocalName()
			}
			resolver := images.Resolver{
				Project: p.Config.Project.Name, Anchors: p.Config.Anchors, Store: change.Site.Observer, Pins: p.Pins, Upgrade: p.upgrade,
			}
			change.Image, err = resolver.Resolve(ctx, name, spec, base)
			return err
		})
	}
	var group errgroup.Group
	group.SetLimit(p.Options.Parallelism)
	for _, do := range resolve {
		group.Go(do)
	}
	if group.Wait() == nil {
		return planned, nil
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	var report schema.Report
	for _, change := range p.images {
		if err := resolve[key{change.Site.Name, change.Address}](); err != nil && !errors.Is(err, errBase) {
			report.Fail(whereImage(change.Resource), "Cannot resolve "+string(change.Address), "%s", schema.Sentence(err))
		}
	}
	return nil, &schema.Mistakes{Diagnostics: report.Diagnostics, Sources: p.Config.Sources}
}

func whereImage(r *schema.Resource) *hcl.Range {
	if r.Address.Name() == "" {
		return r.Where("image", "")
	}
	return r.Where("", "")
}

// observeImage compares the store with the record.
func (p *planner) observeImage(ctx context.Context, c *Change) error {
	if c.Entry == nil {
		return nil
	}
	var id string
	if c.Image != nil && c.Image.Ref == c.Entry.Image.Ref && (c.Image.ID != "" || c.Image.Built) { // an older copy may have the tag
		id = c.Image.ID
	} else {
		stored, _, err := c.Site.Observer.LookupImage(ctx, c.Entry.Image.Ref)
		if id = stored.ID; err != nil {
			return err
		}
	}
	switch {
	case id == "":
		c.Drift = &Drift{Gone: true}
		return nil
	case id != c.Entry.ID:
		c.Drift = &Drift{Notes: []string{"the tag " + c.Entry.Image.Ref + " now names another image"}}
	}
	c.Actual = c.Entry.Spec
	return nil
}

func (p *planner) decideImage(c *Change) {
	declared := c.Address.Name() != ""
	if c.Image == nil {
		if !p.Options.DriftOnly && declared && c.Actual.Exists() {
			c.Action, c.Causes = Delete, p.removalCause()
			if !c.Entry.Image.Built {
				c.Notes = []string{"the project did not build it, so it is only forgotten"}
			}
		}
		return
	}

	c.Desired = c.Resource.Spec.Clone()
	c.Desired.Image.Digest, c.Desired.Image.Inputs = c.Image.Digest, c.Image.Inputs
	if c.Entry == nil && c.Image.ID != "" { // already in the store, though perhaps not pushed
		c.Actual = c.Desired.Clone()
		c.Actual.Image.Push = ""
	}
	c.Differences = schema.Diff(c.Actual, c.Desired)
	tampered := c.Drift != nil && c.Image.Built && c.Image.Ref == c.Entry.Image.Ref
	switch requested := p.requested(c); {
	case !c.Actual.Exists():
		c.Action = Create
	case requested || tampered || c.Image.ID == "" || replaces(c.Differences):
		c.Action = Replace
		if requested {
			c.Causes = []Cause{ByRequest}
		}
	case len(c.Differences) > 0:
		c.Action = Update
	}
	if c.Image.ID == "" || c.Image.Built && (tampered || p.requested(c)) {
		c.Unknown = []string{"id"}
	}
	p.explain(c)
	if c.Drift != nil && !c.Image.Built && c.Entry.Spec.Image.From == c.Desired.Image.From && c.Image.Ref == c.Entry.Image.Ref {
		c.Causes = []Cause{ByDrift} // the digest followed the tag
	}
}

// MustRealize reports whether apply has to pull or build the image.
func (c *Change) MustRealize() bool {
	return c.Desired.Image != nil && slices.Contains(c.Unknown, "id")
}
