package apply

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/plan"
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
func (a *applier) conclude(ctx context.Context, failed bool) (err error) {
	dir := a.plan.Config.Anchors.Dir
	for _, block := range slices.Sorted(maps.Keys(a.snapshots)) {
		failure := audit.NewBaseline(a.snapshots[block]).Save(dir, block)
		if err = errors.Join(err, failure); failure == nil {
			a.result.Written = append(a.result.Written, audit.Path(dir, block))
		}
	}
	err = errors.Join(err, a.settleOutputs(failed))

	var sites []string
	for _, site := range a.plan.Sites {
		if len(a.next[site].Resources) > 0 {
			sites = append(sites, site.Name)
		}
	}
	for _, site := range a.plan.Sites {
		a.next[site].Sites, a.next[site].Outputs = sites, a.result.Outputs
		err = errors.Join(err, a.concludeSite(ctx, site, failed))
	}
	return err
}

func (a *applier) settleOutputs(failed bool) error {
	options := a.plan.Options
	a.result.Outputs = a.plan.Sites[0].Record.Outputs
	switch {
	case failed, options.Destroy && len(options.Targets) > 0:
	case options.Destroy:
		a.result.Outputs = nil
	default:
		outputs, _, err := plan.EvaluateOutputs(a.plan.Config, plan.Recorded(slices.Collect(maps.Values(a.next))...))
		if err != nil {
			return err
		}
		a.result.Outputs = outputs
	}
	return nil
}

func (a *applier) concludeSite(ctx context.Context, site *plan.Site, failed bool) error {
	runtime, record, options := a.runtimes[site.Name], a.next[site], a.plan.Options
	emptied := options.Destroy && len(options.Targets) == 0 && !failed
	if emptied {
		record.PreviousImages = nil
	}
	switch changed := failed || len(a.log[site]) > 0 || !sameContents(record, site.Record); {
	case emptied && options.DestroyData:
		if err := runtime.DeleteRecords(ctx); err != nil {
			return err
		}
	case changed:
		t := a.result.Totals
		record.Log(state.Event{
			Time: time.Now().UTC().Truncate(time.Second), Who: state.Who(), Changes: a.log[site], Failed: failed,
			Summary: fmt.Sprintf("%d added, %d changed, %d destroyed", t.Add, t.Change, t.Destroy),
		})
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
	spell := func(r *state.Record) []byte {
		text, _ := json.Marshal(state.Record{Sites: r.Sites, Resources: r.Resources, Outputs: r.Outputs}) // plain data
		return text
	}
	return bytes.Equal(spell(a), spell(b))
}
