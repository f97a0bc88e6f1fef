package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"sync"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/images/local"
	"github.com/sandform/sandform/internal/userdir"
)

// A cluster has no image store: its nodes pull. The catalog stands in for one, with a ConfigMap
// for each image, so that any checkout knows what was pushed. Layers pass through this machine's cache.

// listing is one image of the catalog.
type listing struct {
	Ref    string        `json:"ref"`
	Pull   string        `json:"pull"` // repo@digest
	Stored images.Stored `json:"stored"`
}

func (l listing) arch() string {
	_, arch, _ := strings.Cut(l.Stored.Platform, "/")
	arch, _, _ = strings.Cut(arch, "/")
	return arch
}

type catalog struct {
	mutex    sync.Mutex
	listings map[string]listing // by Ref; nil until it is read
	// building is set once this process has built an image. Until then the cache answers for none.
	building bool
}

var _ images.Publisher = (*cluster)(nil)

// listings returns the catalog's entries that match.
func (c *cluster) listings(ctx context.Context, match func(listing) bool) (found []listing, err error) {
	c.catalog.mutex.Lock()
	defer c.catalog.mutex.Unlock()
	if c.catalog.listings == nil {
		maps, err := list[configMap](ctx, c, configMaps, c.ours(roleImage))
		if err != nil {
			return nil, err
		}
		c.catalog.listings = map[string]listing{}
		for _, m := range maps {
			var l listing
			if json.Unmarshal(m.BinaryData[dataKey], &l) == nil && m.Metadata.Name == c.listingName(l.Ref) {
				c.catalog.listings[l.Ref] = l
			}
		}
	}
	for _, l := range c.catalog.listings {
		if match(l) {
			found = append(found, l)
		}
	}
	return found, nil
}

// listed finds an image by its reference or its ID.
func (c *cluster) listed(ctx context.Context, ref string) (first listing, found bool, err error) {
	all, err := c.listings(ctx, func(l listing) bool { return l.Ref == ref || l.Stored.ID == ref })
	for _, l := range all {
		if !found || l.Ref < first.Ref {
			first, found = l, true
		}
	}
	return first, found, err
}

func (c *cluster) listingName(ref string) string {
	return c.supportName(roleImage, shortHash([]byte(ref)))
}

func (c *cluster) enlist(ctx context.Context, l listing) error {
	if _, _, err := c.listed(ctx, l.Ref); err != nil {
		return err
	}
	text, _ := json.Marshal(l) // plain data
	_, err := c.apply(ctx, configMap{header: c.header(configMaps, roleImage, c.listingName(l.Ref)), BinaryData: map[string][]byte{dataKey: text}})
	if err == nil {
		c.catalog.mutex.Lock()
		defer c.catalog.mutex.Unlock()
		c.catalog.listings[l.Ref] = l
	}
	return err
}

func (c *cluster) cache() (*local.Store, error) {
	dir, err := userdir.Cache()
	return &local.Store{Dir: filepath.Join(dir, "cluster-images"), Engine: c.tools.Engine}, err
}

// workbench returns the cache, to build in.
func (c *cluster) workbench() (*local.Store, error) {
	c.catalog.mutex.Lock()
	defer c.catalog.mutex.Unlock()
	c.catalog.building = true
	return c.cache()
}

func (c *cluster) LookupImage(ctx context.Context, ref string) (images.Stored, bool, error) {
	c.catalog.mutex.Lock()
	building := c.catalog.building
	c.catalog.mutex.Unlock()
	if cache, err := c.cache(); err == nil && building && strings.HasPrefix(ref, images.BuiltPrefix) {
		if stored, found, err := cache.LookupImage(ctx, ref); found || err != nil {
			return stored, found, err
		}
	}
	l, found, err := c.listed(ctx, ref)
	return l.Stored, found, err
}

func (c *cluster) ExportImage(ctx context.Context, id string) (io.ReadCloser, error) {
	cache, err := c.cache()
	if err != nil {
		return nil, err
	}
	cache.Engine = func() (images.Writer, error) { return nil, errors.New("the project has not pushed it") }
	archive, missing := cache.ExportImage(ctx, id)
	if missing == nil {
		return archive, nil
	}
	l, found, err := c.listed(ctx, id)
	if err != nil || !found {
		return nil, errors.Join(missing, err)
	}
	if err := images.Fetch(ctx, cache, l.Pull, l.Stored.Platform); err != nil {
		return nil, err
	}
	return cache.ExportImage(ctx, id)
}

// Platform is the API server's, since the nodes' would take a right to the whole cluster.
func (c *cluster) Platform(context.Context) (string, error) {
	version, err := c.version()
	return version.Platform, err
}

// PullImage reads only the image's configuration. The node pulls the rest.
func (c *cluster) PullImage(ctx context.Context, pull images.Pull, _ images.Progress) error {
	stored, err := images.Describe(ctx, c, pull.Ref, pull.Platform)
	if err != nil {
		return err
	}
	return c.enlist(ctx, listing{Ref: pull.Ref, Pull: pull.Ref, Stored: stored})
}

// Published implements images.Publisher.
func (c *cluster) Published(ctx context.Context, ref, pull string) error {
	stored, found, err := c.LookupImage(ctx, ref)
	if err != nil || !found {
		return errors.Join(fmt.Errorf("the image %s was removed while it was pushed", ref), err)
	}
	return c.enlist(ctx, listing{Ref: ref, Pull: pull, Stored: stored})
}

func (c *cluster) LoadImage(ctx context.Context, archive io.Reader) error {
	cache, err := c.workbench()
	if err != nil {
		return err
	}
	return cache.LoadImage(ctx, archive)
}

func (c *cluster) BuildImage(ctx context.Context, build images.Build, progress images.Progress) error {
	cache, err := c.workbench()
	if err != nil {
		return err
	}
	return cache.BuildImage(ctx, build, progress)
}

func (c *cluster) TagImage(ctx context.Context, id, tag string) error {
	cache, err := c.workbench()
	if err != nil {
		return err
	}
	return cache.TagImage(ctx, id, tag)
}

func (c *cluster) ImageTags(ctx context.Context, prefix string) (tags []string, err error) {
	found, err := c.listings(ctx, func(l listing) bool {
		rest, under := strings.CutPrefix(l.Ref, prefix)
		return under && !strings.Contains(rest, "/")
	})
	for _, l := range found {
		tags = append(tags, l.Ref)
	}
	return tags, err
}

// UntagImage leaves the registry as it is. A workload names its image by digest, and needs no listing.
func (c *cluster) UntagImage(ctx context.Context, tag string) error {
	if err := c.remove(ctx, configMaps, c.listingName(tag)); err != nil {
		return err
	}
	c.catalog.mutex.Lock()
	delete(c.catalog.listings, tag)
	c.catalog.mutex.Unlock()
	cache, err := c.cache()
	if err != nil {
		return err
	}
	return cache.UntagImage(ctx, tag)
}
