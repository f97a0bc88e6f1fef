package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sandform/sandform/audit/scan"
	"github.com/sandform/sandform/schema"
)

// The kinds of thing in a JavaScript sandbox.
const (
	KindGlobal  = "global"
	KindBuiltin = "builtin"
	KindHeap    = "heap"
)

// Name is a global's.
type Name scan.Text

// MarshalText escapes as scan.Text does.
func (n Name) MarshalText() ([]byte, error) { return scan.Text(n).MarshalText() }

// UnmarshalText is the inverse of MarshalText.
func (n *Name) UnmarshalText(text []byte) error { return (*scan.Text)(n).UnmarshalText(text) }

func (n Name) lasting() Name          { return n }
func (n Name) compare(other Name) int { return strings.Compare(string(n), string(other)) }

// Patch is a property of a built-in that was added, removed or changed.
type Patch struct {
	Path   Name   `json:"path"`   // such as Array.prototype.push
	Digest string `json:"digest"` // of what is there now
}

func (p Patch) lasting() Patch { return p }
func (p Patch) compare(q Patch) int {
	return cmp.Or(p.Path.compare(q.Path), cmp.Compare(p.Digest, q.Digest))
}

func pathsOf(patches []Patch) (paths []Name) {
	for _, patch := range patches {
		paths = append(paths, patch.Path)
	}
	return paths
}

// Heap is how a JavaScript sandbox differs from an empty one.
type Heap struct {
	Globals []Name // that it has added
	Altered []Patch
}

// OfHeap returns the snapshot of a JavaScript sandbox. Every altered path gets a dot, so that the pattern * leaves out only globals.
func OfHeap(globals []string, patches map[string]string) (s Snapshot) {
	for _, name := range globals {
		s.Globals = append(s.Globals, Name(name))
	}
	for path, digest := range patches {
		if !strings.Contains(path, ".") {
			path = "globalThis." + path
		}
		s.Altered = append(s.Altered, Patch{Name(path), digest})
	}
	return s
}

// HeapGap says that a heap could not be inspected.
func HeapGap(reason string) Gap { return Gap{Kind: KindHeap, Name: scan.Everything, Reason: reason} }

// isHeap reports whether one look tells all, since nothing in the sandbox moves between calls.
func isHeap(sandbox *schema.Sandbox) bool { return sandbox.Runtime == schema.RuntimeJS }

// watched leaves out the names that the audit block ignores. In a pattern, dots are what slashes are in a path.
func (h Heap) watched(sandbox *schema.Sandbox) Heap {
	patterns, asPath := IgnorePatterns(sandbox), strings.NewReplacer(".", "/", "/", "\x00").Replace
	for i := range patterns {
		patterns[i] = asPath(patterns[i])
	}
	ignored := func(name Name) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool { return doublestar.MatchUnvalidated(pattern, asPath(string(name))) })
	}
	return Heap{setOf(without(h.Globals, ignored)), setOf(without(h.Altered, func(p Patch) bool { return ignored(p.Path) }))}
}

func (h Heap) minus(other Heap) Heap {
	return Heap{subtract(h.Globals, other.Globals), subtract(h.Altered, other.Altered)}
}

func recordHeap(ctx context.Context, in Inspector, id string, sandbox *schema.Sandbox) (Snapshot, error) {
	live, err := in.Capture(ctx, id, sandbox)
	if err == nil && len(live.Uninspected) > 0 {
		err = errors.New(live.Uninspected[0].Reason)
	}
	return Snapshot{Heap: live.watched(sandbox)}, err
}

func checkHeap(ctx context.Context, in Inspector, id string, sandbox *schema.Sandbox, approved Heap) (found []Departure, _ error) {
	snapshot, err := in.Capture(ctx, id, sandbox)
	if err = errors.Join(err, context.Cause(ctx)); err != nil {
		return nil, err
	}
	for _, gap := range snapshot.Uninspected {
		return []Departure{{Uninspected, gap.Kind, string(gap.Name), gap.Reason}}, nil
	}
	live, approved := snapshot.watched(sandbox), approved.watched(sandbox)
	add := func(change, kind string, names []Name, detail string) {
		for _, name := range names[:min(len(names), mostFileDepartures)] {
			found = append(found, Departure{change, kind, string(name), detail})
		}
		if more := len(names) - mostFileDepartures; more > 0 {
			found = append(found, Departure{change, kind, "...", fmt.Sprintf("and %d more", more)})
		}
	}
	gained, lost := live.minus(approved), approved.minus(live)
	patched, unpatched := pathsOf(gained.Altered), pathsOf(lost.Altered)
	anew := subtract(patched, unpatched)
	add(Changed, KindBuiltin, anew, "") // first, so that no number of globals can crowd one out
	add(Changed, KindBuiltin, subtract(patched, anew), "not the approved patch")
	add(Changed, KindBuiltin, subtract(unpatched, patched), "as in an empty sandbox")
	add(Added, KindGlobal, gained.Globals, "")
	add(Removed, KindGlobal, lost.Globals, "")
	return found, nil
}
