package sandform

import (
	"fmt"
	"testing"
	"time"

	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/state"
)

func TestHistoryListsAnApplyOnce(t *testing.T) {
	event := func(second int64, changes ...string) state.Event {
		return state.Event{Time: time.Unix(second, 0), Changes: changes}
	}
	site := func(events ...state.Event) *plan.Site { return &plan.Site{Record: &state.Record{History: events}} }
	var changes [][]string
	for _, event := range historyOf([]*plan.Site{
		site(event(2, "image", "a"), event(2, "b"), event(3, "c")),
		site(event(1, "d"), event(2, "image", "e"), event(2, "f")),
	}) {
		changes = append(changes, event.Changes)
	}
	if got := fmt.Sprint(changes); got != "[[d] [image a e] [b f] [c]]" {
		t.Error(got)
	}
}
