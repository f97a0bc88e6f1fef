// Package hostfs works out what a sandbox's host paths really come to: the
// mounts with their links resolved, what hide covers, and what keeps the
// sandbox from its own rules. It only reads, and imports only schema.
package hostfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandform/sandform/schema"
)

// Resolver resolves the host paths of one configuration. It is not safe for concurrent use.
type Resolver struct {
	anchors schema.Anchors
	rules   []string
	private []string
	matches map[string]walked
}

// NewResolver returns a resolver. No sandbox may write to rules, the files and
// folders that the configuration is made of, or to private, Sandform's own folders.
func NewResolver(anchors schema.Anchors, rules, private []string) *Resolver {
	r := &Resolver{anchors: anchors, matches: map[string]walked{}}
	for _, path := range rules {
		// A link can be pointed elsewhere, so both it and its target are rules.
		r.rules = append(r.rules, Real(path), filepath.Join(Real(filepath.Dir(path)), filepath.Base(path)))
	}
	for _, path := range private {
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
}

// Layout is the outcome for one sandbox.
type Layout struct {
	Binds    []schema.Bind
	Hidden   []schema.Mask
	Problems []Problem

	grants []grant
}

func (l *Layout) refuse(g grant, format string, args ...any) {
	l.Problems = append(l.Problems, Problem{Field: g.field, Item: g.item, Reason: fmt.Sprintf(format, args...)})
}

// Resolve looks at the sandbox's host paths. A path with a problem is still among the binds, for policies to see.
func (r *Resolver) Resolve(sandbox *schema.Sandbox) *Layout {
	l := &Layout{}
	for _, path := range sandbox.Filesystem.Write {
		r.add(l, grant{Bind: schema.Bind{Source: path, Target: path, Writable: true}, field: "filesystem.write"})
	}
	for _, path := range sandbox.Filesystem.Read {
		r.add(l, grant{Bind: schema.Bind{Source: path, Target: path}, field: "filesystem.read"})
	}
	others := map[string]bool{}
	for _, mount := range sandbox.Mounts {
		if mount.Source == "" {
			others[string(mount.Target)] = true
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
	r.assemble(l, mounts, others)
	return l
}

func (r *Resolver) add(l *Layout, g grant) {
	written := g.Source
	g.real, g.target = Real(r.anchors.Abs(written)), r.anchors.Abs(g.Target)
	g.Source = r.portable(written, g.real)

	var err error
	if g.info, err = os.Stat(g.real); errors.Is(err, fs.ErrNotExist) {
		l.refuse(g, "%s does not exist. Create it, or correct the path.", r.anchors.Abs(written))
	} else if err != nil {
		l.refuse(g, "%s", schema.Sentence(err))
	}
	if reserved := schema.ReservedTarget(g.target); reserved != "" {
		l.refuse(g, "The sandbox has its own %s. Use a mount block with another target.", reserved)
	}
	at := slices.IndexFunc(l.grants, func(other grant) bool { return other.target == g.target })
	switch {
	case at < 0:
		l.grants = append(l.grants, g)
	case l.grants[at].real != g.real:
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

// checkWrite refuses a write grant through which a sandbox could change its own rules.
func (r *Resolver) checkWrite(l *Layout, g grant) bool {
	if g.real == r.anchors.Dir {
		l.refuse(g, "%s holds the configuration, so the sandbox could edit its own rules. "+
			"Move the configuration into a %s folder, or grant a folder below.", g.real, schema.Folder)
		return false
	}
	for _, private := range r.private {
		if schema.Within(private, g.real) || schema.Within(g.real, private) {
			l.refuse(g, "It would let the sandbox write to %s, which is Sandform's own. Grant a narrower folder.", private)
			return false
		}
	}
	coversFolder := schema.Within(r.anchors.Dir, g.real)
	for _, rule := range r.rules {
		mountedReadOnly := coversFolder && schema.Within(rule, r.anchors.Dir)
		if schema.Within(rule, g.real) && !mountedReadOnly || filepath.Dir(g.real) == rule && filepath.Base(rule) == "baselines" {
			l.refuse(g, "The configuration reads %s, so the sandbox could edit its own rules. Move that, or grant a narrower folder.", rule)
			return false
		}
	}
	return true
}

// assemble fills in Binds. Under a writable mount, each folder on the way to another
// mount becomes a mount too, because a mount point cannot be renamed.
func (r *Resolver) assemble(l *Layout, mounts []grant, others map[string]bool) {
	byTarget := map[string]grant{}
	var inner []string
	for _, m := range mounts {
		byTarget[m.target] = m
		inner = append(inner, m.target)
	}
	for _, mask := range l.Hidden {
		inner = append(inner, r.anchors.Abs(mask.Target))
	}
	for target := range others {
		inner = append(inner, target)
	}
	for _, target := range inner {
		var way []string
		for dir := filepath.Dir(target); dir != filepath.Dir(dir) && !others[dir]; dir = filepath.Dir(dir) {
			outer, mounted := byTarget[dir]
			if !mounted {
				way = append(way, dir)
				continue
			}
			for _, dir := range way {
				real := filepath.Join(outer.real, strings.TrimPrefix(dir, outer.target))
				if resolved, _ := filepath.EvalSymlinks(real); outer.Writable && resolved == real {
					byTarget[dir] = r.below(outer, real, true)
				}
			}
			break
		}
	}
	for _, m := range byTarget {
		l.Binds = append(l.Binds, m.Bind)
	}
	l.Binds = schema.SortSet(l.Binds)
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
