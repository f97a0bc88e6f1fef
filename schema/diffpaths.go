package schema

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// reach is how much a sandbox can do with a file.
type reach int

const (
	reachNone reach = iota
	reachList       // of one folder, and not of those in it
	reachRead
	reachWrite
)

func reachOf(writable bool) reach {
	if writable {
		return reachWrite
	}
	return reachRead
}

// window is what a sandbox has at a path and below it, down to the next window.
type window struct {
	field, entry string // the meaning and the item that make it
	target       HostPath
	source       HostPath // if it is the host's
	volume       string   // if it is a volume
	size         Bytes    // if it is a tmpfs
	reach        reach
}

// view is all the windows of a sandbox. Of two with one target, the first counts.
type view struct {
	all      []window
	byEntry  map[[2]string]int
	byTarget map[[2]string][]int // by anchor and rest, but all that are just an anchor are under one empty key
}

func viewOf(all []window) view {
	v := view{all, make(map[[2]string]int, len(all)), make(map[[2]string][]int, len(all))}
	for i, w := range slices.Backward(all) {
		anchor, rest := w.target.anchor()
		if rest == "" {
			anchor = ""
		}
		v.byEntry[[2]string{w.field, w.entry}], v.byTarget[[2]string{anchor, rest}] = i, append(v.byTarget[[2]string{anchor, rest}], i)
	}
	return v
}

// holding returns the positions of the windows that surely have a path, in order.
func (v view) holding(p HostPath) []int {
	found := slices.Clone(v.byTarget[[2]string{}])
	for anchor, rest := p.anchor(); rest != ""; rest = rest[:max(strings.LastIndexAny(rest, `/\`), 0)] {
		found = append(found, v.byTarget[[2]string{anchor, rest}]...)
	}
	slices.Sort(found)
	return slices.DeleteFunc(found, func(i int) bool { return !v.all[i].target.holds(p) })
}

func mountWindow(m Mount) window {
	return window{"mounts", m.String(), HostPath(m.Target), m.Source, m.Volume, m.Tmpfs, reachOf(m.Writable)}
}

// writtenView is what the rules say, with no look at the host.
func writtenView(s *Sandbox) view {
	var v []window
	add := func(field string, paths []HostPath, r reach) {
		for _, p := range paths {
			v = append(v, window{field: field, entry: string(p), target: p, source: p, reach: r})
		}
	}
	add("write", s.Filesystem.Write, reachWrite)
	add("read", s.Filesystem.Read, reachRead)
	if len(s.Filesystem.List) > 0 { // a list takes nothing from a wider grant above it
		wider := viewOf(v)
		add("list", slices.DeleteFunc(slices.Clone(s.Filesystem.List), func(p HostPath) bool { return len(wider.holding(p)) > 0 }), reachList)
	}
	for _, m := range s.Mounts {
		if m.Source == "" { // a list at its target can only be an idle one
			v = slices.Insert(v, 0, mountWindow(m))
		} else {
			v = append(v, mountWindow(m))
		}
	}
	return viewOf(v)
}

// mountedView is what the rules have come to on a host.
func mountedView(s *Sandbox) view {
	var v []window
	for _, mask := range s.Filesystem.Hidden {
		v = append(v, window{field: "binds", entry: mask.String(), target: mask.Target})
	}
	for _, b := range s.Filesystem.Binds {
		w := window{field: "binds", entry: b.String(), target: b.Target, source: b.Source, reach: reachOf(b.Writable)}
		if b.ListOnly {
			w.reach = reachList
		}
		v = append(v, w)
	}
	for _, m := range s.Mounts {
		if m.Source == "" {
			v = append(v, mountWindow(m))
		}
	}
	return viewOf(v)
}

func bindExcess(x, y *Sandbox) excess {
	vx, vy := mountedView(x), mountedView(y)
	return func(entry string) bool { return vx.exceeds(vy, "binds", entry) }
}

func grantExcess(x, y *Sandbox, field string) excess {
	vx, vy := writtenView(x), writtenView(y)
	return func(entry string) bool {
		added, dropped := vx.find(field, entry), vy.find(field, entry)
		listsHidden := added != nil && added.reach == reachList && len(y.Filesystem.Hide) > 0 // a list shows what hide matches too
		return vx.exceeds(vy, field, entry) || listsHidden || vx.opensRepository(added) || dropped != nil && vx.escapes(y.Filesystem.Hide, dropped)
	}
}

func hideExcess(x, _ *Sandbox) excess {
	overlying := writtenView(x).overlying()
	return func(entry string) bool {
		pattern := Pattern(entry)
		if slices.Contains(x.Filesystem.Hide, pattern) {
			// A grant that is hidden whole is not mounted, and the files beneath it show.
			return slices.ContainsFunc(overlying, func(w window) bool {
				return strings.Contains(entry, "/") || matchesAny(pattern, append(w.source.names(), w.target.names()...))
			})
		}
		return !slices.ContainsFunc(x.Filesystem.Hide, func(outer Pattern) bool { return hideCovers(outer, pattern) })
	}
}

// overlying returns the grants that may lie over other files.
func (v view) overlying() []window {
	inPlace := func(w window) bool { return w.source == w.target }
	displaced := slices.DeleteFunc(slices.Clone(v.all), inPlace)
	return slices.DeleteFunc(slices.Clone(v.all), func(w window) bool {
		others := v.all
		if inPlace(w) {
			others = displaced
		}
		return w.source == "" || !slices.ContainsFunc(others, func(outer window) bool {
			return outer != w && (outer.target.holds(w.target) || outer.source != "" && outer.target.mayHold(w.target))
		})
	})
}

func matchesAny(pattern Pattern, names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return doublestar.MatchUnvalidated(string(pattern), name) })
}

func (v view) find(field, entry string) *window {
	if at, found := v.byEntry[[2]string{field, entry}]; found {
		return &v.all[at]
	}
	return nil
}

// at returns the mask or else the innermost window that surely has the path, or nil.
func (v view) at(p HostPath) (innermost *window) {
	for _, i := range v.holding(p) {
		switch w := &v.all[i]; {
		case w.masks():
			return w
		case innermost == nil, w.target != innermost.target && innermost.target.holds(w.target):
			innermost = w
		}
	}
	return innermost
}

// exceeds looks at the target of a window that only one of the two views has. They can differ nowhere else.
func (v view) exceeds(other view, field, entry string) bool {
	if own := v.find(field, entry); own != nil {
		return v.at(own.target) == own && !other.gives(own, own.target)
	}
	dropped := other.find(field, entry)
	if dropped == nil {
		return false
	}
	// It may have kept the sandbox from what lies beneath it.
	beneath := v.at(dropped.target)
	if beneath != nil && beneath.target == dropped.target && beneath.reach != reachList && other.find(beneath.field, beneath.entry) == nil {
		return false // its successor answers for that
	}
	return beneath != nil && !other.gives(beneath, dropped.target) || !dropped.masks() && slices.ContainsFunc(v.all, dropped.mayRestrain)
}

// mayRestrain reports whether w may take something from a window that is spelled from another anchor.
func (w *window) mayRestrain(outer window) bool {
	if outer.source == "" || !outer.target.mayHold(w.target) {
		return false
	} else if w.source != w.target || outer.source != outer.target {
		return true
	}
	// Under a grant that holds it whole, the configuration's folder is read-only anyway.
	inFolder := HostPath(".").holds(w.target) && !slices.Contains(w.target.names(), path.Base(string(outer.target)))
	return w.reach == reachRead && outer.reach == reachWrite && !inFolder
}

func (w *window) masks() bool { return w.reach == reachNone }

// gives reports whether the view has all that another's window shows at a path.
func (v view) gives(w *window, p HostPath) bool {
	if w.masks() {
		return true
	}
	if own := v.at(p); own != nil && own.reach >= w.reach && (own.reach != reachList || own.target == p) && own.opensAlike(w, p) && !v.mayCut(own, p) {
		return true
	}
	// A mount may have moved.
	return slices.ContainsFunc(v.all, func(own window) bool {
		same := w.source != "" && (own.source == w.source || w.reach < reachWrite && own.reach != reachList && own.source != "" && own.source.holds(w.source)) ||
			w.source == "" && own.source == "" && own.volume == w.volume && own.size >= w.size
		return same && own.reach >= w.reach && !v.at(own.target).masks() && !slices.ContainsFunc(v.all, func(inner window) bool {
			return inner != own && (own.target.holds(inner.target) || own.target.mayHold(inner.target))
		})
	})
}

// opensAlike reports whether two windows show the same thing at a path that both hold.
func (w *window) opensAlike(other *window, p HostPath) bool {
	switch {
	case w.source == "" || other.source == "":
		return w.source == other.source && w.target == other.target && w.volume == other.volume && w.size >= other.size
	case other.reach == reachWrite && other.field != "binds" && w.target != other.target && keptReadOnly(w.source, other.source):
		return false
	case w.source == w.target && other.source == other.target:
		return true
	}
	rest, below := strings.CutPrefix(string(p), string(w.target))
	otherRest, otherBelow := strings.CutPrefix(string(p), string(other.target))
	return below && otherBelow && path.Join(string(w.source), rest) == path.Join(string(other.source), otherRest)
}

// keptReadOnly reports whether a write grant on outer may leave out inner: a repository's own files, or the
// configuration's. Binds need no such guess, as they list those.
func keptReadOnly(outer, inner HostPath) bool {
	return outer.holds(inner) && (slices.Contains(inner.names(), ".git") || slices.Contains(inner.names(), Folder) && !slices.Contains(outer.names(), Folder) ||
		outer.holds(".") && !outer.sameAnchor(inner))
}

// opensRepository reports whether a grant names a repository's own file, which is then writable wherever its folder is mounted so.
func (v view) opensRepository(w *window) bool {
	return w != nil && slices.Contains(w.source.names(), ".git") && slices.ContainsFunc(v.all, func(outer window) bool {
		return outer.reach == reachWrite && outer.source != "" && (outer.source != outer.target || w.source != w.target)
	})
}

// mayCut reports whether a lesser window, spelled from another anchor, may lie between w and a path in it.
func (v view) mayCut(w *window, p HostPath) bool {
	return slices.ContainsFunc(v.all, func(cut window) bool {
		lesser := cut.reach < w.reach || cut.source != cut.target
		return lesser && !cut.masks() && cut.target.mayHold(p) && (w.target.holds(cut.target) || w.target.mayHold(cut.target))
	})
}

// escapes reports whether the view may show what the patterns hid by way of a grant that it lacks: they are matched from each grant down.
func (v view) escapes(hide []Pattern, dropped *window) bool {
	if dropped.source == "" || slices.ContainsFunc(v.all, func(w window) bool {
		return w.source == dropped.source && w.target == dropped.target && w.reach != reachList // a list may be idle
	}) {
		return false
	}
	return slices.ContainsFunc(v.all, func(w window) bool {
		inside := dropped.source.holds(w.source) || dropped.source.mayHold(w.source)
		if w.source == "" || !inside && !w.source.holds(dropped.source) && !w.source.mayHold(dropped.source) {
			return false
		} else if w.reach == reachList && inside && dropped.reach != reachList {
			return len(hide) > 0
		}
		return slices.ContainsFunc(hide, func(pattern Pattern) bool {
			if p := HostPath(pattern); strings.Contains(string(p), "/") {
				return !p.isAbs() && !p.inHome() || strings.ContainsAny(string(p), globMarks)
			}
			names := []string{path.Base(string(dropped.target))}
			if inside {
				names = append(names, w.source.names()...)
			}
			return matchesAny(pattern, names)
		})
	})
}

// anchor splits a path into where it starts ("/", "~", ".", "..", "../..") and the rest.
func (p HostPath) anchor() (anchor, rest string) {
	text := string(p)
	switch {
	case p.isAbs():
		return "/", strings.TrimPrefix(text, "/")
	case p.inHome(), text == ".", strings.HasPrefix(text, "./"):
		return text[:1], text[min(2, len(text)):]
	}
	for rest = text; rest == ".." || strings.HasPrefix(rest, "../"); {
		rest = rest[min(3, len(rest)):]
	}
	return strings.TrimSuffix(text[:len(text)-len(rest)], "/"), rest
}

func (p HostPath) names() []string {
	_, rest := p.anchor()
	return strings.FieldsFunc(rest, func(r rune) bool { return r == '/' })
}

func (p HostPath) sameAnchor(other HostPath) bool {
	own, _ := p.anchor()
	others, _ := other.anchor()
	return own == others
}

// holds reports whether inner is p or lies under it, in any checkout.
func (p HostPath) holds(inner HostPath) bool {
	anchor, rest := p.anchor()
	innerAnchor, innerRest := inner.anchor()
	if anchor == innerAnchor {
		return rest == "" || Within(innerRest, rest)
	}
	return rest == "" && (anchor == "/" || strings.HasPrefix(anchor, "..") && strings.HasPrefix(anchor, innerAnchor))
}

// mayHold reports whether inner lies under p in some checkouts only. It takes the home to be outside the checkout.
func (p HostPath) mayHold(inner HostPath) bool {
	if p.sameAnchor(inner) || p.holds(inner) || inner.holds(p) && inner != "/" && !p.isAbs() && len(p.names()) == 0 {
		return false
	}
	anchor, rest := p.anchor()
	innerAnchor, _ := inner.anchor()
	above := innerAnchor != "/" && (anchor == "/" || anchor == "~" || strings.HasPrefix(anchor, "../.."))
	return rest == "" || above || slices.Contains(inner.names(), path.Base(rest))
}
