package plan

import (
	"slices"

	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/schema"
)

// Reported remembers the findings of the last check for drift. Its zero value has none.
type Reported struct{ findings map[finding]bool }

// finding identifies one thing that has drifted, from one check to the next.
type finding struct {
	address     schema.Address
	inside      bool // it is a departure from a baseline
	what, value string
}

// News cuts a drift document down to what the last one did not have. settled lists what had findings then and has none now.
func (r *Reported) News(d *Document) (news *Document, settled []schema.Address) {
	now := map[finding]bool{}
	old := func(f finding) bool {
		now[f] = true
		return r.findings[f]
	}
	news = new(*d)
	news.ResourceDrift, news.BaselineDrift = []ResourceChange{}, []BaselineDrift{}
	news.Unchecked = slices.DeleteFunc(slices.Clone(d.Unchecked), func(what string) bool { return old(finding{what: what}) })
	for _, drift := range d.ResourceDrift {
		if drift, fresh := drift.without(old); fresh {
			news.ResourceDrift = append(news.ResourceDrift, drift)
		}
	}
	blind := map[schema.Address]bool{}
	for _, drift := range d.BaselineDrift {
		drift.Departures = slices.DeleteFunc(slices.Clone(drift.Departures), func(departure audit.Departure) bool {
			blind[drift.Address] = blind[drift.Address] || departure.Change == audit.Uninspected
			return old(finding{drift.Address, true, departure.Kind + " " + departure.Change, departure.Name})
		})
		if drift.Missing && !old(finding{address: drift.Address, inside: true}) || len(drift.Departures) > 0 {
			news.BaselineDrift = append(news.BaselineDrift, drift)
		}
	}

	open := map[schema.Address]bool{"": true}
	for f := range now {
		open[f.address] = true
	}
	for f := range r.findings {
		if f.inside && blind[f.address] { // what could not be seen is not settled
			now[f] = true
		} else if !open[f.address] {
			settled = append(settled, f.address)
		}
	}
	r.findings = now
	return news, schema.SortSet(settled)
}

// without drops the parts of a drift that are old, and reports whether any is left.
func (r ResourceChange) without(old func(finding) bool) (_ ResourceChange, fresh bool) {
	seen := func(what, value string) bool { return old(finding{r.Address, false, r.Site + " " + what, value}) }
	fresh = !seen("action", string(r.Action()))
	r.Notes = slices.DeleteFunc(slices.Clone(r.Notes), func(note string) bool { return seen("note", note) })
	all := r.Differences
	r.Differences = nil
	for _, d := range all {
		whole := d.Items == nil
		d.Items = slices.DeleteFunc(slices.Clone(d.Items), func(item schema.Item) bool { return seen(d.Path+" "+item.Key+" "+item.Before, item.After) })
		if whole && !seen(d.Path, d.After) || len(d.Items) > 0 {
			r.Differences = append(r.Differences, d)
		}
	}
	return r, fresh || len(r.Notes)+len(r.Differences) > 0
}
