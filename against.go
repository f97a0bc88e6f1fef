package sandform

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandform/sandform/internal/gittree"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/schema"
)

// Against compares the configuration at a git ref with the one at HEAD, and asks no engine.
// It reads the two commits and the caller's own variables, and nothing else, so HEAD need not be trusted.
// What that leaves open is in the document's Unchecked, and whatever depends on it counts as widening access.
func Against(ctx context.Context, source Source, ref string) (*plan.Document, error) {
	here, err := os.Getwd()
	if err == nil {
		here, err = filepath.EvalSymlinks(here)
	}
	if err != nil {
		return nil, err
	}
	start := under(here, source.Dir)
	top, err := gittree.Top(start)
	if err != nil {
		return nil, err
	}
	repository, err := gittree.Open(ctx, top)
	if err != nil {
		return nil, err
	}
	defer repository.Close()

	c := commits{source: source, top: top, start: start, root: repository.Root}
	c.before, c.after = &schema.Commit{Root: c.root, Earlier: true}, &schema.Commit{Root: c.root}
	if c.before.Tree, err = repository.Commit(ctx, ref); err != nil {
		return nil, err
	}
	if c.after.Tree, err = repository.Commit(ctx, "HEAD"); err != nil {
		return nil, err
	}
	document, err := c.compare(ref)
	if err := cmp.Or(ctx.Err(), repository.Err(), err); err != nil {
		return nil, err
	}
	return document, nil
}

func under(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

type commits struct {
	source        Source
	before, after *schema.Commit
	start         string // the source's folder
	top, root     string // the working tree, as start spells it and with no link
}

// locate returns a path of the caller's as the commits know it.
func (c commits) locate(path string) string {
	if path = under(c.start, path); schema.Within(path, c.top) {
		return filepath.Join(c.root, path[len(c.top):])
	}
	return path
}

func (c commits) compare(ref string) (*plan.Document, error) {
	var varFiles, given []string
	for _, file := range c.source.VarFiles {
		path := c.locate(file)
		// One that is committed is part of the change.
		if varFiles = append(varFiles, path); !c.before.Has(path) && !c.after.Has(path) {
			given = append(given, path)
		}
	}
	c.before.Given, c.after.Given = given, given

	before, after := c.load(c.before, varFiles, nil), c.load(c.after, varFiles, nil)
	absent := func(v plan.Version) bool { return errors.Is(v.Err, schema.ErrNoConfiguration) }
	switch {
	case absent(after) && before.Config == nil:
		return nil, fmt.Errorf("%w in %s at HEAD; only what is committed is compared", schema.ErrNoConfiguration, c.start)
	case absent(before):
		before.Err = nil
	}
	if after.Err != nil && !absent(after) {
		return nil, after.Err
	}
	if is := after.Config; is != nil && is.HasDefaultProfile() && !slices.ContainsFunc(is.Resources, isDefault) {
		before.Bare, after.Bare = c.bare(c.before, varFiles), c.bare(c.after, varFiles)
	}
	before.Name, after.Name, after.Err = ref, "HEAD", nil
	return plan.Against(before, after)
}

func isDefault(r *schema.Resource) bool { return r.Address == schema.DefaultSandbox }

// bare returns what a run gets that names no sandbox, or nil if that cannot be told. Some rules need the run to name an image.
func (c commits) bare(commit *schema.Commit, varFiles []string) *schema.Resource {
	for _, image := range []string{"", "any"} {
		if v := c.load(commit, varFiles, &schema.Run{Address: schema.DefaultSandbox, Image: image}); v.Err == nil {
			return v.Config.OneShot
		}
	}
	return nil
}

func (c commits) load(commit *schema.Commit, varFiles []string, run *schema.Run) plan.Version {
	file := c.source.File
	if file != "" {
		file = c.locate(file)
	}
	location, err := commit.Find(c.locate("."), c.source.Dir != "", file)
	if err != nil {
		if gaps := commit.Gaps(); len(gaps) > 0 {
			err = fmt.Errorf("the search for the configuration cannot follow %s", gaps[0])
		}
		return plan.Version{Commit: commit, Err: err}
	}
	config, err := c.source.evaluate(location, schema.Options{Commit: commit, AllowUnset: true, VarFiles: varFiles, Run: run})
	return plan.Version{Commit: commit, Config: config, Err: err}
}
