package apply

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// record sets the change's entry in the next record, which settles the change; nil removes the entry.
func (a *applier) record(c *plan.Change, entry *state.Entry) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	next := a.next[c.Site].Resources
	delete(next, c.RecordedAt())
	if a.settled[c] = (entry != nil) == c.Desired.Exists(); entry != nil {
		next[c.Address] = entry
	}
}

// unrecord takes that back.
func (a *applier) unrecord(c *plan.Change) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	delete(a.settled, c)
	delete(a.next[c.Site].Resources, c.Address)
	if entry := c.Site.Record.Resources[c.RecordedAt()]; entry != nil {
		a.next[c.Site].Resources[c.RecordedAt()] = entry
	}
}

// forget lets an object go, and notes its ID so that its labels no longer claim it.
func (a *applier) forget(c *plan.Change) error {
	return a.report(c, plan.Forget, func(func(string)) error {
		a.record(c, nil)
		a.mutex.Lock()
		defer a.mutex.Unlock()
		a.next[c.Site].Forgotten = append(slices.Clip(a.next[c.Site].Forgotten), c.Object.ID)
		return nil
	})
}

// pruneForgotten drops the IDs of objects that are gone, or that the project has taken back.
func (a *applier) pruneForgotten(site *plan.Site) {
	record, unclaimed := a.next[site], map[string]bool{}
	for _, object := range site.Inventory.Objects {
		unclaimed[object.ID] = record.Resources[object.Address] == nil
	}
	record.Forgotten = slices.DeleteFunc(slices.Clone(record.Forgotten), func(id string) bool { return !unclaimed[id] })
}

// settleTerms notes as approved what has been carried out, and keeps what has not as it was.
func (a *applier) settleTerms(site *plan.Site, failed bool) {
	record, options := a.next[site], a.plan.Options
	if state.GateOf(record.Guardrails) == nil {
		record.Terms = nil
		return
	}
	record.Terms = maps.Clone(record.Terms)
	if whole := !failed && len(options.Targets) == 0 && !options.Rollback; whole || record.Terms == nil {
		record.Terms = map[schema.Address]schema.Spec{}
	}
	for _, c := range a.plan.Changes {
		if c.Site == site && a.settled[c] {
			delete(record.Terms, c.RecordedAt())
			if terms := c.Terms(); terms.Exists() {
				record.Terms[c.Address] = terms
			}
		}
	}
}

// spend uses up the approvals of what has been carried out, and says whose they were.
func (a *applier) spend(failed bool) (spent map[string]time.Time, approvers []string) {
	spent = map[string]time.Time{}
	for _, site := range a.plan.Sites {
		maps.Copy(spent, site.Record.Spent)
	}
	maps.DeleteFunc(spent, func(_ string, expires time.Time) bool { return expires.Before(time.Now()) })
	done := map[[2]string]bool{{"", string(schema.ProjectAddress)}: !failed}
	for c, settled := range a.settled {
		done[[2]string{c.Site.Name, string(c.Address)}] = settled
	}
	approved := map[string][]schema.Address{}
	for _, consent := range a.plan.Consents {
		if done[[2]string{consent.Site, string(consent.Address)}] {
			spent[consent.Token] = consent.Expires
			approved[consent.Signer] = append(approved[consent.Signer], consent.Address.Block())
		}
	}
	for _, signer := range slices.Sorted(maps.Keys(approved)) {
		for _, block := range schema.SortSet(approved[signer]) {
			approvers = append(approvers, fmt.Sprintf("%s (%s)", signer, block))
		}
	}
	return spent, approvers
}
