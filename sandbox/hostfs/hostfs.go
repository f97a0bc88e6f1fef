// Package hostfs works out what a sandbox's host paths really come to: the
// mounts with their links resolved, what hide covers, and what keeps the
// sandbox from its own rules. Resolving only reads. It imports only schema.
package hostfs

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sandform/sandform/schema"
)

// Resolver resolves the host paths of one configuration. It is not safe for concurrent use.
type Resolver struct {
	anchors  schema.Anchors
	rules    []string
	private  []string
	sources  []string // sorted
	writes   map[string]bool
	matches  map[string]map[string]walked // by patterns, and by folder
	gitFiles map[string][]string
}

// Paths are the absolute host paths of a whole project.
type Paths struct {
	Rules   []string // what the configuration is made of; no sandbox may write them
	Private []string // Sandform's own folders; nor these
	Sources []string // what is mounted or copied; no sandbox may put something else in their place
	Writes  []string // those of Sources that some sandbox may write
}

// NewResolver returns a resolver.
func NewResolver(anchors schema.Anchors, paths Paths) *Resolver {
	r := &Resolver{anchors: anchors, matches: map[string]map[string]walked{}, writes: map[string]bool{}, gitFiles: map[string][]string{}}
	for _, path := range schema.SortSet(paths.Rules) {
		// A link can be pointed elsewhere, so those on the way are rules too.
		r.rules = append(append(r.rules, Real(path)), LinksOn(path)...)
	}
	for _, path := range schema.SortSet(paths.Sources) {
		r.sources = append(r.sources, Real(path))
	}
	r.sources = schema.SortSet(r.sources)
	for _, path := range schema.SortSet(paths.Writes) {
		r.writes[Real(path)] = true
	}
	for _, path := range paths.Private {
		if path != "" {
			r.private = append(r.private, Real(path))
		}
	}
	return r
}

// Real resolves the links in as much of an absolute path as exists.
func Real(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(Real(parent), filepath.Base(path))
	}
	return path
}

// LinksOn returns where the links that lead to a path really lie.
func LinksOn(path string) (links []string) {
	const mostLinks = 40
	for pending := []string{path}; len(pending) > 0 && len(links) < mostLinks; pending = pending[1:] {
		for step := pending[0]; step != filepath.Dir(step); step = filepath.Dir(step) {
			if target, err := os.Readlink(step); err == nil {
				folder := Real(filepath.Dir(step))
				if links = append(links, filepath.Join(folder, filepath.Base(step))); !filepath.IsAbs(target) {
					target = filepath.Join(folder, target)
				}
				pending = append(pending, target)
			}
		}
	}
	return links
}

// Problem is a host path that cannot be granted as written.
type Problem struct {
	Field, Item string // where it is written
	Reason      string
}

// grant is one host path that a sandbox asks for.
type grant struct {
	schema.Bind
	field, item string
	real        string
	target      string      // absolute
	info        fs.FileInfo // nil if it does not exist
	output      bool        // run makes it if need be
}

// Layout is the outcome for one sandbox.
type Layout struct {
	Binds    []schema.Bind
	Hidden   []schema.Mask
	Problems []Problem

	grants  []grant
	targets map[string]grant // grants, by target
	masked  map[string]bool  // the targets of Hidden, absolute
}

// upward yields a path and each folder above it. With a map, that finds what holds a path however many rules there are.
func upward(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for yield(path) && path != filepath.Dir(path) {
			path = filepath.Dir(path)
		}
	}
}

// atOrAbove reports whether a path, or a folder above it, passes a test.
func atOrAbove(path string, test func(string) bool) bool {
	for each := range upward(path) {
		if test(each) {
			return true
		}
	}
	return false
}

func (l *Layout) masks(target string) bool {
	return atOrAbove(target, func(path string) bool { return l.masked[path] })
}

func (l *Layout) refuse(g grant, format string, args ...any) {
	l.Problems = append(l.Problems, Problem{Field: g.field, Item: g.item, Reason: fmt.Sprintf(format, args...)})
}

// Resolve looks at the sandbox's host paths. A path with a problem is still among the binds, for policies to see.
func (r *Resolver) Resolve(sandbox *schema.Sandbox) *Layout {
	l := &Layout{targets: map[string]grant{}, masked: map[string]bool{}}
	for _, path := range sandbox.Filesystem.Write {
		r.add(l, grant{Bind: schema.Bind{Source: path, Target: path, Writable: true}, field: "filesystem.write", output: isOutput(r.anchors, sandbox, path)})
	}
	for _, path := range sandbox.Filesystem.Read {
		r.add(l, grant{Bind: schema.Bind{Source: path, Target: path}, field: "filesystem.read"})
	}
	for _, path := range sandbox.Filesystem.List {
		// Rules add up, so a list inside a wider grant takes nothing from that.
		if !atOrAbove(r.anchors.Abs(path), func(dir string) bool { g, granted := l.targets[dir]; return granted && !g.ListOnly }) {
			r.add(l, grant{Bind: schema.Bind{Source: path, Target: path, ListOnly: true}, field: "filesystem.list"})
		}
	}
	others := map[string]bool{}
	for _, mount := range sandbox.Mounts {
		if mount.Source == "" {
			others[mount.Target.In(r.anchors.Home)] = true
			continue
		}
		bind := schema.Bind{Source: mount.Source, Target: schema.HostPath(mount.Target), Writable: mount.Writable}
		r.add(l, grant{Bind: bind, field: "mount", item: mount.String()})
	}
	for _, g := range l.grants {
		if others[g.target] {
			l.refuse(g, "A mount already has the target %s. Move one.", g.target)
		}
	}
	if len(l.grants) == 0 {
		return l
	}

	r.hide(l, sandbox.Filesystem.Hide)
	mounts := slices.Clone(l.grants)
	for _, g := range l.grants {
		if g.Writable && r.checkWrite(l, g) && schema.Within(r.anchors.Dir, g.real) {
			mounts = append(mounts, r.below(g, r.anchors.Dir, false))
		}
	}
	mounts = append(r.repositories(l), mounts...)
	r.assemble(l, append(r.pins(l), mounts...), others)
	// Records and runtimes speak JSON, in which such a path would turn into another.
	for _, bind := range l.Binds {
		if !utf8.ValidString(string(bind.Source + bind.Target)) {
			l.refuse(grant{field: "filesystem"}, "The name %q is not UTF-8, so it cannot be mounted. Rename it.", bind.Source)
		}
	}
	for _, mask := range l.Hidden {
		if !utf8.ValidString(string(mask.Target)) {
			l.refuse(grant{field: "filesystem.hide"}, "The name %q is not UTF-8, so it cannot be hidden. Rename it, or hide its folder.", mask.Target)
		}
	}
	return l
}

func (r *Resolver) add(l *Layout, g grant) {
	written := g.Source
	g.real, g.target = Real(r.anchors.Abs(written)), r.anchors.Abs(g.Target)
	g.Source = r.portable(written, g.real)

	var err error
	if g.info, err = os.Stat(g.real); errors.Is(err, fs.ErrNotExist) {
		if _, link := os.Lstat(g.real); !g.output || link == nil {
			l.refuse(g, "%s does not exist. Create it, or correct the path.", r.anchors.Abs(written))
		}
	} else if err != nil {
		l.refuse(g, "%s", schema.Sentence(err))
	}
	if g.ListOnly && err == nil && !g.info.IsDir() {
		l.refuse(g, "%s is not a folder. List the one that holds it.", r.anchors.Abs(written))
	}
	if reserved := schema.ReservedTarget(g.target); reserved != "" {
		l.refuse(g, "The sandbox has its own %s. Use a mount block with another target.", reserved)
	}
	for _, link := range LinksOn(r.anchors.Abs(written)) {
		for dir := filepath.Dir(link); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			if r.writes[dir] && (!schema.Within(link, r.anchors.Dir) || schema.Within(dir, r.anchors.Dir)) {
				l.refuse(g, "%s is a link that a sandbox can point elsewhere. Name the path that it leads to.", link)
			}
		}
	}
	switch other, taken := l.targets[g.target]; {
	case !taken:
		l.grants, l.targets[g.target] = append(l.grants, g), g
	case other.real != g.real:
		l.refuse(g, "Two host paths are mounted at %s. Move one.", g.target)
	}
}

// portable keeps a resolved path relative for as long as its links stay in the tree that it was written in.
func (r *Resolver) portable(written schema.HostPath, real string) schema.HostPath {
	top := string(written)
	for top != "." && top != "~" && top != "/" && filepath.Base(top) != ".." && filepath.Dir(top) != top {
		top = filepath.Dir(top)
	}
	if schema.Within(real, r.anchors.Abs(schema.HostPath(top))) {
		return r.anchors.Like(written, real)
	}
	return schema.HostPath(real)
}

// below returns a mount of the host path real, which lies under g, at its place under g.
func (r *Resolver) below(g grant, real string, writable bool) grant {
	target := filepath.Join(g.target, strings.TrimPrefix(real, g.real))
	bind := schema.Bind{Source: r.anchors.Like(g.Source, real), Target: r.anchors.Like(g.Target, target), Writable: writable}
	return grant{Bind: bind, real: real, target: target}
}

// Shows reports whether a host path is in a grant, and not hidden.
func (l *Layout) Shows(anchors schema.Anchors, path schema.HostPath) bool {
	real := Real(anchors.Abs(path))
	return slices.ContainsFunc(l.grants, func(g grant) bool {
		return !g.ListOnly && schema.Within(real, g.real) && !l.masks(filepath.Join(g.target, real[len(g.real):]))
	})
}

// Owner returns the first owner of a write grant who is not root.
func (l *Layout) Owner() (schema.User, bool) {
	for _, g := range l.grants {
		if uid, gid, known := ownerOf(g.info); g.Writable && known && uid != 0 {
			return schema.UserOf(uid, gid), true
		}
	}
	return "", false
}

// CheckWritable adds a problem for each write grant that this process could not write to.
func (l *Layout) CheckWritable() {
	for _, g := range l.grants {
		if g.Writable && g.info != nil && !canWrite(g.real) {
			l.refuse(g, "You cannot write to %s, so neither could the sandbox.", g.real)
		}
	}
}

// CanWrite reports whether a sandbox could be given a folder to write: as this process's user, or else as its own default one.
func CanWrite(dir string, asCaller bool) bool {
	info, err := os.Stat(dir)
	if uid, _, known := ownerOf(info); err == nil && known && !asCaller {
		return uid != 0 || info.Mode()&0o003 == 0o003
	}
	return err == nil && canWrite(dir)
}

// CheckWritableBy adds a problem for each write grant that the user could not write to.
func (l *Layout) CheckWritableBy(uid, gid int) {
	for _, g := range l.grants {
		owner, group, known := ownerOf(g.info)
		if !g.Writable || !known {
			continue
		}
		mode, needs := g.info.Mode().Perm(), fs.FileMode(0o2)
		if g.info.IsDir() {
			needs = 0o3
		}
		if owner == uid {
			mode >>= 6
		} else if group == gid {
			mode >>= 3
		}
		if mode&needs != needs {
			l.refuse(g, "User %d could not write to %s (owner %d, mode %04o). Give it to a user other than root, or change the sandbox's user.",
				uid, g.real, owner, g.info.Mode().Perm())
		}
	}
}
