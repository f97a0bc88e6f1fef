package hostfs

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sandform/sandform/schema"
)

// mostMasks bounds the mounts that one sandbox's hide patterns may need.
const mostMasks = 2000

// walked is what some patterns match under one folder, as real paths.
type walked struct {
	paths []string
	err   error
}

// hide fills in Hidden, and drops the grants that are hidden whole.
func (r *Resolver) hide(l *Layout, patterns []schema.Pattern) {
	if len(patterns) == 0 {
		return
	}
	// A plain path from the root or the home needs no search.
	needsWalk := slices.ContainsFunc(patterns, func(pattern schema.Pattern) bool {
		return pattern[0] != '/' && !strings.HasPrefix(string(pattern), "~/") || strings.ContainsAny(string(pattern), wildcards)
	})
	var matched []string
	hider, all := r.newHider(patterns), fmt.Sprintf("%q", patterns)
	if r.matches[all] == nil {
		r.matches[all] = map[string]walked{}
	}
	matches := r.matches[all]
	for _, g := range l.grants {
		found, known := matches[g.real]
		if !known && g.info != nil && needsWalk && !g.ListOnly {
			found = hider.walk(g.real)
			matches[g.real] = found
		}
		if found.err != nil {
			l.refuse(g, "It cannot be searched for what to hide: %s.", found.err)
		}
		matched = append(matched, found.paths...)
		if hider.hides(g.target, filepath.Base(g.target)) {
			matched = append(matched, g.real)
		}
	}
	for _, pattern := range patterns { // a plain path may lead through links, or lie above a grant
		if strings.Contains(string(pattern), "/") {
			matched = append(matched, Real(r.anchors.Abs(schema.HostPath(pattern))))
		}
	}
	hidden := map[string]bool{}
	for _, path := range matched {
		hidden[path] = true
	}
	isHidden := func(path string) bool { return hidden[path] }
	l.grants = slices.DeleteFunc(l.grants, func(g grant) bool {
		if atOrAbove(g.real, isHidden) {
			delete(l.targets, g.target)
			return true
		}
		return false
	})

	byReal := l.byReal()
	for path := range hidden {
		info, err := os.Stat(path)
		if err != nil || path != filepath.Dir(path) && atOrAbove(filepath.Dir(path), isHidden) {
			continue
		}
		for dir := range upward(path) {
			for _, g := range byReal[dir] {
				if !g.ListOnly {
					mask := schema.Mask{Target: r.below(g, path, false).Target, Folder: info.IsDir()}
					l.Hidden, l.masked[r.anchors.Abs(mask.Target)] = append(l.Hidden, mask), true
				}
			}
		}
	}
	if l.Hidden = schema.SortSet(l.Hidden); len(l.Hidden) > mostMasks {
		l.refuse(grant{field: "filesystem.hide"}, "It matches %d paths, and the limit is %d. Hide their folders instead.", len(l.Hidden), mostMasks)
	}
}

func (l *Layout) byReal() map[string][]grant {
	byReal := make(map[string][]grant, len(l.grants))
	for _, g := range l.grants {
		byReal[g.real] = append(byReal[g.real], g)
	}
	return byReal
}

// hider is hide patterns, with those that have no wildcard in sets, as there may be thousands.
type hider struct {
	anchors                   schema.Anchors
	names, absolute, relative map[string]bool
	wild                      []schema.Pattern
}

const wildcards = `*?[{\`

func (r *Resolver) newHider(patterns []schema.Pattern) *hider {
	h := &hider{anchors: r.anchors, names: map[string]bool{}, absolute: map[string]bool{}, relative: map[string]bool{}}
	for _, pattern := range patterns {
		switch text := string(pattern); {
		case strings.ContainsAny(text, wildcards):
			h.wild = append(h.wild, pattern)
		case strings.Contains(text, "/"):
			h.absolute[filepath.Clean(r.anchors.Abs(schema.HostPath(text)))], h.relative[strings.TrimPrefix(text, "./")] = true, true
		default:
			h.names[text] = true
		}
	}
	return h
}

func (h *hider) walk(root string) (found walked) {
	found.err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if os.IsNotExist(err) {
			return nil
		}
		if err != nil || !h.hides(path, strings.TrimPrefix(path[len(root):], string(filepath.Separator))) {
			return err
		}
		found.paths = append(found.paths, Real(path))
		if entry.IsDir() {
			return filepath.SkipDir
		}
		return nil
	})
	return found
}

// hides matches a pattern with no slash against the name. One with a slash may
// be a host path, or be relative to the grant; it hides what either would.
func (h *hider) hides(path, inGrant string) bool {
	if h.names[filepath.Base(path)] || h.absolute[path] || h.relative[filepath.ToSlash(inGrant)] {
		return true
	}
	return slices.ContainsFunc(h.wild, func(pattern schema.Pattern) bool {
		text := string(pattern)
		if !strings.Contains(text, "/") {
			return doublestar.MatchUnvalidated(text, filepath.Base(path))
		}
		asWritten := h.anchors.Like(schema.HostPath(text), path)
		return doublestar.MatchUnvalidated(filepath.ToSlash(filepath.Clean(text)), filepath.ToSlash(filepath.Clean(string(asWritten)))) ||
			doublestar.MatchUnvalidated(strings.TrimPrefix(text, "./"), filepath.ToSlash(inGrant))
	})
}
