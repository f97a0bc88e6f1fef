package plan

import (
	"fmt"
	"testing"

	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/schema"
)

func TestNewsHasEachFindingOnce(t *testing.T) {
	file := func(change, name string) audit.Departure {
		return audit.Departure{Change: change, Kind: audit.KindFile, Name: name}
	}
	one, two, gap := file(audit.Added, "/1"), file(audit.Added, "/2"), file(audit.Uninspected, "/")
	var reported Reported
	for i, look := range []struct {
		departures []audit.Departure
		joined     []string
		want       string
	}{
		{[]audit.Departure{one}, []string{"a"}, "[a /1] []"},
		{[]audit.Departure{one, two}, []string{"a", "b"}, "[b /2] []"},
		{[]audit.Departure{gap}, []string{"b"}, "[/] []"},
		{[]audit.Departure{one}, []string{"a", "b"}, "[a] []"},
		{nil, nil, "[] [sandbox.s]"},
		{[]audit.Departure{one}, nil, "[/1] []"},
	} {
		d := &Document{}
		if look.departures != nil {
			d.BaselineDrift = []BaselineDrift{{Address: "sandbox.s", Departures: look.departures}}
		}
		for _, network := range look.joined {
			d.ResourceDrift = append(d.ResourceDrift, ResourceChange{
				Address: "sandbox.s", Differences: []schema.Difference{{Path: "network.join", Items: []schema.Item{{After: network}}}},
			})
		}
		news, settled := reported.News(d)
		var found []string
		for _, drift := range news.ResourceDrift {
			found = append(found, drift.Differences[0].Items[0].After)
		}
		for _, drift := range news.BaselineDrift {
			for _, departure := range drift.Departures {
				found = append(found, departure.Name)
			}
		}
		if got := fmt.Sprint(found, settled); got != look.want {
			t.Errorf("look %d has %s, want %s", i, got, look.want)
		}
	}
}
