package apply

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// savePins comes before any change, so that nothing runs from an image that is not pinned.
func (a *applier) savePins() error {
	if a.plan.Pins == nil {
		return nil
	}
	changed, err := a.plan.Pins.Save()
	if changed {
		a.result.Written = append(a.result.Written, filepath.Join(a.plan.Config.Anchors.Dir, images.PinsFile))
	}
	return err
}

// conclude writes down what was done, whether or not all of it was, and clears away what nothing uses.
func (a *applier) conclude(ctx context.Context, failed bool) error {
	err := errors.Join(a.saveBaselines(failed), a.settleOutputs(failed))
	guardrails := a.plan.RecordedGuardrails()
	if !failed {
		if len(a.result.Written) > 0 { // the new baselines are among them
			err = errors.Join(err, a.plan.FindGuardrails())
		}
		guardrails = a.plan.Guardrails
	}
	spent, approvers := a.spend(failed)
	// It is alike at every site, which is how the history knows them for one apply.
	event := state.Event{Time: time.Now().UTC().Truncate(time.Second), Who: state.Who(), Failed: failed, Approvers: approvers}

	var sites []string
	for _, site := range a.plan.Sites {
		record := a.next[site]
		a.pruneForgotten(site)
		if record.Guardrails, record.Spent = guardrails, spent; !failed && a.plan.Leaves(site) {
			record.Guardrails = nil
		}
		if len(record.Resources) > 0 || state.GateOf(record.Guardrails) != nil {
			sites = append(sites, site.String())
		}
		a.settleTerms(site, failed)
	}
	// A rollback returns to the last apply that went through and differs from this one, at every site at once.
	moved := slices.ContainsFunc(a.plan.Sites, func(site *plan.Site) bool { return site.Record.Serial > 0 }) &&
		!slices.ContainsFunc(a.plan.Sites, func(site *plan.Site) bool { return site.Record.Failed() }) &&
		(failed || slices.ContainsFunc(a.plan.Sites, func(site *plan.Site) bool { return !sameSpecs(a.next[site], site.Record) }))
	for _, site := range a.plan.Sites {
		record := a.next[site]
		if record.Site, record.Sites, record.Outputs = "", sites, a.result.Outputs; site.Declared() {
			record.Site = site.Name
		}
		if moved {
			err = errors.Join(err, record.Follow(site.Record))
		}
		for _, c := range a.plan.Changes {
			if c.Site == site && c.Previous != "" && a.settled[c] && c.Address.Owner() == c.Address {
				record.Moved = append(slices.Clip(record.Moved), [2]schema.Address{c.Previous, c.Address})
			}
		}
		err = errors.Join(err, a.concludeSite(ctx, site, event))
	}
	return err
}

// saveBaselines writes those that were missing, and renames those whose blocks have moved.
func (a *applier) saveBaselines(failed bool) (err error) {
	dir, baselines := a.plan.Config.Anchors.Dir, map[schema.Address]*audit.Baseline{}
	for block, snapshots := range a.snapshots {
		baselines[block] = audit.NewBaseline(snapshots)
	}
	for _, c := range a.plan.Changes {
		if block := c.Address.Block(); c.Previous != "" && a.plan.Baselines[block] != nil && !failed {
			baselines[block] = a.plan.Baselines[block]
		}
	}
	for _, block := range slices.Sorted(maps.Keys(baselines)) {
		failure := baselines[block].Save(dir, block)
		if failure == nil {
			a.result.Written = append(a.result.Written, audit.Path(dir, block))
			from := a.plan.BaselinesFrom[block]
			if from != "" && !slices.ContainsFunc(a.plan.Config.Resources, func(r *schema.Resource) bool { return r.Address.Block() == from }) {
				_ = os.Remove(audit.Path(dir, from)) // if it stays, nothing reads it
			}
		}
		err = errors.Join(err, failure)
	}
	return err
}

func (a *applier) settleOutputs(failed bool) error {
	options := a.plan.Options
	a.result.Outputs = a.plan.AppliedOutputs()
	switch {
	case failed, options.Destroy && len(options.Targets) > 0:
	case options.Destroy:
		a.result.Outputs = nil
	case options.Rollback:
		a.result.Outputs = a.plan.EarlierOutputs()
	default:
		outputs, _, err := plan.EvaluateOutputs(a.plan.Config, plan.Recorded(slices.Collect(maps.Values(a.next))...))
		if err != nil {
			return err
		}
		a.result.Outputs = outputs
	}
	return nil
}

func (a *applier) concludeSite(ctx context.Context, site *plan.Site, event state.Event) error {
	failed := event.Failed
	runtime, record, options := a.runtimes[site.Name], a.next[site], a.plan.Options
	emptied := options.Destroy && len(options.Targets) == 0 && !failed
	if emptied {
		record.Previous, record.PreviousImages = nil, nil
	}
	gate := state.GateOf(record.Guardrails)
	if !sameJSON(gate, site.Gate) {
		if err := state.WriteGate(ctx, runtime, gate); err != nil {
			return err
		}
	}
	switch changed := failed || site.Record.Failed() || len(a.log[site]) > 0 || !sameContents(record, site.Record); {
	case emptied && options.DestroyData:
		if err := runtime.DeleteRecords(ctx); err != nil {
			return err
		}
		// Destroying must not bring used approvals back to life, nor claim what was let go.
		if record.History = nil; gate != nil || len(record.Forgotten) > 0 {
			if err := record.Write(ctx, runtime); err != nil {
				return err
			}
		}
	case changed:
		t, changes := a.result.Totals, a.log[site]
		if site.Record.Guardrails != nil && plan.ProjectChange(site.Record.Guardrails, cmp.Or(record.Guardrails, site.Record.Guardrails)) != nil {
			changes = slices.Insert(changes, 0, fmt.Sprintf("%s %s", plan.Update, schema.ProjectAddress))
		}
		event.Changes, event.Summary = changes, fmt.Sprintf("%d added, %d changed, %d destroyed", t.Add, t.Change, t.Destroy)
		record.Log(event)
		if err := record.Write(ctx, runtime); err != nil {
			return fmt.Errorf("writing the record, which the next apply will do: %w", err)
		}
	case !emptied:
		record = site.Record
	}
	if err := runtime.Sweep(ctx); err != nil {
		return err
	}
	return images.Collect(ctx, runtime, a.plan.Config.Project.Name, append(record.BuiltImages(), record.PreviousImages...))
}

func sameContents(a, b *state.Record) bool {
	contents := func(r *state.Record) state.Record {
		return state.Record{
			Site: r.Site, Sites: r.Sites, Resources: r.Resources, Outputs: r.Outputs, Terms: r.Terms, Forgotten: r.Forgotten, Previous: r.Previous,
			Guardrails: cmp.Or(r.Guardrails, &schema.Guardrails{}),
		}
	}
	return sameJSON(contents(a), contents(b))
}

// sameSpecs overlooks what a repair or a renewal changes, and a sandbox's being held.
func sameSpecs(a, b *state.Record) bool {
	return maps.EqualFunc(a.Resources, b.Resources, func(x, y *state.Entry) bool {
		return x.Kept == y.Kept && !slices.ContainsFunc(schema.Diff(x.Spec, y.Spec), func(d schema.Difference) bool {
			return !slices.Contains([]string{"status", "filesystem.hidden", "filesystem.binds"}, d.Path)
		})
	})
}

func sameJSON[T any](a, b T) bool {
	x, _ := json.Marshal(a) // plain data
	y, _ := json.Marshal(b)
	return bytes.Equal(x, y)
}
