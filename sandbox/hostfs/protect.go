package hostfs

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandform/sandform/schema"
)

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

// pins mounts each of the project's sources that lies under a write grant over itself.
// Otherwise the sandbox could swap it for a link, which the next start or build would follow.
func (r *Resolver) pins(l *Layout) (pins []grant) {
	for _, g := range l.grants {
		inside := g.real + string(filepath.Separator)
		first, _ := slices.BinarySearch(r.sources, inside)
		for _, source := range r.sources[first:] {
			if !g.Writable || !strings.HasPrefix(source, inside) {
				break
			}
			pin := r.below(g, source, true)
			covered := schema.Within(source, r.anchors.Dir) && schema.Within(r.anchors.Dir, g.real) ||
				atOrAbove(pin.target, func(dir string) bool { _, granted := l.targets[dir]; return granted && len(dir) > len(g.target) }) || l.masks(pin.target)
			if _, err := os.Lstat(source); err == nil && !covered {
				pins = append(pins, pin)
			}
		}
	}
	return pins
}

// assemble fills in Binds. Under a writable mount, each folder on the way to another
// mount becomes a mount too, because a mount point cannot be renamed.
func (r *Resolver) assemble(l *Layout, mounts []grant, others map[string]bool) {
	byTarget := map[string]grant{}
	var inner []string
	for _, m := range mounts {
		if others[m.target] && m.field == "" {
			continue // covered by a volume or a tmpfs
		}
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
