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
		return pattern[0] != '/' && !strings.HasPrefix(string(pattern), "~/") || strings.ContainsAny(string(pattern), `*?[{\`)
	})
	var matched []string
	for _, g := range l.grants {
		key := fmt.Sprintf("%q%q", g.real, patterns)
		found, known := r.matches[key]
		if !known && g.info != nil && needsWalk && !g.ListOnly {
			found = r.walk(g.real, patterns)
			r.matches[key] = found
		}
		if found.err != nil {
			l.refuse(g, "It cannot be searched for what to hide: %s.", found.err)
		}
		matched = append(matched, found.paths...)
		if r.hides(patterns, g.target, filepath.Base(g.target)) {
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
	under := func(path string) bool {
		for dir := filepath.Dir(path); dir != path; path, dir = dir, filepath.Dir(dir) {
			if hidden[dir] {
				return true
			}
		}
		return false
	}
	l.grants = slices.DeleteFunc(l.grants, func(g grant) bool { return hidden[g.real] || under(g.real) })

	for path := range hidden {
		info, err := os.Stat(path)
		for _, g := range l.grants {
			if err == nil && !g.ListOnly && !under(path) && schema.Within(path, g.real) {
				l.Hidden = append(l.Hidden, schema.Mask{Target: r.below(g, path, false).Target, Folder: info.IsDir()})
			}
		}
	}
	if l.Hidden = schema.SortSet(l.Hidden); len(l.Hidden) > mostMasks {
		l.refuse(grant{field: "filesystem.hide"}, "It matches %d paths, and the limit is %d. Hide their folders instead.", len(l.Hidden), mostMasks)
	}
}

func (r *Resolver) walk(root string, patterns []schema.Pattern) (found walked) {
	found.err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if os.IsNotExist(err) {
			return nil
		}
		if err != nil || !r.hides(patterns, path, strings.TrimPrefix(path[len(root):], string(filepath.Separator))) {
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
func (r *Resolver) hides(patterns []schema.Pattern, path, inGrant string) bool {
	return slices.ContainsFunc(patterns, func(pattern schema.Pattern) bool {
		text := string(pattern)
		if !strings.Contains(text, "/") {
			return doublestar.MatchUnvalidated(text, filepath.Base(path))
		}
		asWritten := r.anchors.Like(schema.HostPath(text), path)
		return doublestar.MatchUnvalidated(filepath.ToSlash(filepath.Clean(text)), filepath.ToSlash(filepath.Clean(string(asWritten)))) ||
			doublestar.MatchUnvalidated(strings.TrimPrefix(text, "./"), filepath.ToSlash(inGrant))
	})
}
