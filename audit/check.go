package audit

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sandform/sandform/audit/scan"
	"github.com/sandform/sandform/schema"
)

const (
	// Check looks again after firstPause, and doubles the pause each time.
	firstPause = 50 * time.Millisecond
	mostLooks  = 5
	// patience ends the looking again at a sandbox that is slow to inspect.
	patience = 10 * time.Second

	// Gate lets a sandbox start before it looks, and then gives it grace to match.
	headStart = 200 * time.Millisecond
	grace     = 4 * time.Second

	mostFileDepartures = 1000
)

// Check returns how a sandbox departs from its baseline. A clean sandbox costs one
// capture. Otherwise Check looks again, and reports only the paths, processes and
// sockets that depart every time. It fails only when ctx ends, or there is no engine to read a heap with.
func Check(
	ctx context.Context, in Inspector, id string, address schema.Address, sandbox *schema.Sandbox, b *Baseline,
) ([]Departure, error) {
	approved := b.approved(address)
	if isHeap(sandbox) {
		return checkHeap(ctx, in, id, sandbox, approved.Heap)
	}
	ignored := scan.Ignores(IgnorePatterns(sandbox))
	approved.Files = without(approved.Files, func(file File) bool { return ignored.Match(string(file.Path)) })

	var suspects departures // nil until a look succeeds
	start := time.Now()
	for looks, wait := 1, firstPause; ; looks, wait = looks+1, wait*2 {
		live, err := look(ctx, in, id, sandbox)
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		if err == nil {
			if suspects = persisting(suspects, compare(approved.contents, live)); len(suspects) == 0 {
				return nil, nil
			}
		}
		if looks == mostLooks || time.Since(start) > patience {
			if suspects == nil {
				return []Departure{{Uninspected, KindFile, "/", err.Error()}}, nil
			}
			return suspects.sorted(), nil
		}
		if err := pause(ctx, wait); err != nil {
			return nil, err
		}
	}
}

// persisting returns the departures of the latest look that the earlier ones had too.
// A gap on either side proves nothing, so it clears no departure that it could hide.
func persisting(earlier, latest departures) departures {
	if earlier == nil {
		return latest
	}
	kept := departures{}
	hiddenEarlier, hiddenNow := earlier.hidden(), latest.hidden()
	for about, departure := range earlier {
		if hiddenNow(about) {
			kept[about] = departure
		}
	}
	for about, departure := range latest {
		if _, again := earlier[about]; again || hiddenEarlier(about) {
			kept[about] = departure
		}
	}
	return kept
}

// hidden returns a test for whether something lies in one of the gaps.
func (d departures) hidden() func(subject) bool {
	paths, kinds := map[string]bool{}, map[string]bool{}
	for about, departure := range d {
		switch {
		case departure.Change != Uninspected:
		case about.kind == KindFile:
			paths[about.name] = true
		case about.name == scan.Everything:
			kinds[about.kind] = true
		}
	}
	return func(about subject) bool {
		return kinds[about.kind] || about.kind == KindFile && covered(paths, about.name)
	}
}

func (d departures) sorted() []Departure {
	kinds := []string{KindFile, KindProcess, KindPort}
	all := slices.Compact(slices.SortedFunc(maps.Values(d), func(a, b Departure) int {
		return cmp.Or(
			cmp.Compare(slices.Index(kinds, a.Kind), slices.Index(kinds, b.Kind)),
			cmp.Compare(a.Name, b.Name), cmp.Compare(a.Change, b.Change), cmp.Compare(a.Detail, b.Detail),
		)
	}))
	files := len(without(all, func(departure Departure) bool { return departure.Kind != KindFile }))
	if files <= mostFileDepartures {
		return all
	}
	rest := Departure{Changed, KindFile, "...", fmt.Sprintf("and %d more", files-mostFileDepartures)}
	return slices.Replace(all, mostFileDepartures, files, rest)
}

// Gate is Check for a sandbox that has just started, and may not have written its files yet.
func Gate(
	ctx context.Context, in Inspector, id string, address schema.Address, sandbox *schema.Sandbox, b *Baseline,
) ([]Departure, error) {
	if isHeap(sandbox) {
		return Check(ctx, in, id, address, sandbox, b)
	}
	start := time.Now()
	if err := pause(ctx, headStart); err != nil {
		return nil, err
	}
	for {
		found, err := Check(ctx, in, id, address, sandbox, b)
		if err != nil || len(found) == 0 || time.Since(start) > grace {
			return found, err
		}
	}
}
