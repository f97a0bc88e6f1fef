package sandform

import (
	"slices"

	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/state"
)

// historyOf lists each apply once, oldest first. It has left an event at every site that it changed, alike but for the changes.
func historyOf(sites []*plan.Site) []state.Event {
	events := []state.Event{}
	for _, site := range sites {
		elsewhere, merged := len(events), -1
		for _, event := range site.Record.History {
			at := slices.IndexFunc(events[merged+1:elsewhere], func(other state.Event) bool {
				return other.Time.Equal(event.Time) && other.Who == event.Who && other.Summary == event.Summary
			})
			if at < 0 {
				events = append(events, event)
				continue
			}
			merged += at + 1
			same := &events[merged]
			more := slices.DeleteFunc(slices.Clone(event.Changes), func(change string) bool { return slices.Contains(same.Changes, change) })
			same.Serial, same.Changes = max(same.Serial, event.Serial), slices.Concat(same.Changes, more)
		}
		slices.SortStableFunc(events, func(a, b state.Event) int { return a.Time.Compare(b.Time) })
	}
	return events
}
