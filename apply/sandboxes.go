package apply

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/hostfs"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

func (a *applier) makeSandbox() step {
	awaited := map[schema.Address]bool{}
	for _, c := range a.plan.Changes {
		for _, block := range c.DependsOn() {
			awaited[block] = awaited[block] || c.Action.Makes()
		}
	}
	rollouts := a.rollouts()
	return func(ctx context.Context, c *plan.Change) error {
		switch r := rollouts[c]; {
		case r != nil && c == r.turns[0].Change:
			return r.run(ctx)
		case r != nil:
			return nil
		case c.Desired.Sandbox.OnDemand:
			a.mutex.Lock()
			defer a.mutex.Unlock()
			a.settled[c] = true
			return nil
		case c.Action == plan.NoOp:
			if c.Object.Starting && (c.Entry == nil || awaited[c.Address.Block()]) {
				if _, err := awaitReady(ctx, a.runtime(c), c.Object); err != nil {
					return fmt.Errorf("%s: %w", c.Address, err)
				}
			}
			a.record(c, sandboxEntry(c, c.Object.ID))
			return nil
		case c.Action == plan.Update:
			return a.report(c, plan.Update, func(func(string)) error { return a.update(ctx, c) })
		case c.Action == plan.Create || c.RemoveFirst:
			return a.report(c, plan.Create, func(status func(string)) error {
				_, err := a.create(ctx, c, status)
				return err
			})
		}
		return a.report(c, plan.Replace, func(status func(string)) error { return a.replace(ctx, c, status) })
	}
}

func sandboxEntry(c *plan.Change, id string) *state.Entry {
	entry := entryOf(c, id)
	if c.Desired.Sandbox.Status == plan.StatusHeld && c.Baseline != nil {
		const most = 100
		for _, departure := range c.Baseline.Departures[:min(len(c.Baseline.Departures), most)] {
			entry.StoppedFor = append(entry.StoppedFor, state.Finding(departure))
		}
	}
	return entry
}

func (a *applier) update(ctx context.Context, c *plan.Change) error {
	object := *c.Object
	if c.MovesData() {
		moved, err := a.runtime(c).Move(context.WithoutCancel(ctx), &object, c.Request)
		if err != nil {
			return err
		}
		object = *moved
	}
	if err := a.runtime(c).Update(context.WithoutCancel(ctx), &object, c.Request); err != nil {
		return err
	}
	object.Spec = c.Desired
	if err := readBack(ctx, a.runtime(c), &object); err != nil {
		return a.withLastWords(ctx, c, object.ID, err)
	}
	a.record(c, sandboxEntry(c, object.ID))
	return nil
}

func (a *applier) replace(ctx context.Context, c *plan.Change, status func(string)) error {
	runtime, lasting := a.runtime(c), context.WithoutCancel(ctx)
	err := runtime.SetAside(lasting, c.Object)
	if err == nil {
		_, err = a.create(ctx, c, status)
	}
	if lockLost(ctx) {
		return cmp.Or(err, state.ErrLockLost)
	}
	if err != nil {
		status("rolling back")
		if failure := runtime.Restore(lasting, c.Object); failure != nil {
			return fmt.Errorf("%w\nThe old sandbox could not be put back either: %w", err, failure)
		}
		return fmt.Errorf("%w\nThe old sandbox is back in place", err)
	}
	return a.removeOld(ctx, c)
}

func (a *applier) removeOld(ctx context.Context, c *plan.Change) error {
	old := *c.Object
	old.Aside, old.Running = true, false
	return a.runtime(c).Remove(context.WithoutCancel(ctx), &old)
}

// create starts a sandbox, and removes it again unless it is healthy, as planned, and within its baseline.
func (a *applier) create(ctx context.Context, c *plan.Change, status func(string)) (*sandbox.Object, error) {
	runtime, lasting, request := a.runtime(c), context.WithoutCancel(ctx), c.Request
	if a.options.Adapt != nil {
		if err := a.options.Adapt(&request); err != nil {
			return nil, err
		}
	}
	if err := hostfs.Prepare(request.Anchors, request.Spec.Sandbox.Filesystem.Binds); err != nil {
		return nil, err
	}
	if err := a.displace(lasting, c); err != nil {
		return nil, err
	}
	created, err := runtime.Create(lasting, request)
	if err != nil {
		return nil, err
	}
	if s := c.Desired.Sandbox; s.Health != nil {
		status("waiting for its health check")
	} else if s.Audit == nil && c.Action == plan.Create && s.Rollout == nil { // it only has to keep running, and nothing is down meanwhile
		a.yield(c)
	}
	if err = readBack(ctx, runtime, created); err != nil {
		err = a.withLastWords(ctx, c, created.ID, err)
	} else {
		err = a.audit(ctx, c, created, status)
	}
	if err != nil && lockLost(ctx) {
		return nil, err
	} else if err != nil {
		return nil, errors.Join(err, runtime.Remove(lasting, created))
	}
	a.record(c, sandboxEntry(c, created.ID))
	return created, nil
}

// audit holds a new sandbox to its baseline, or takes a snapshot for one where there is none.
func (a *applier) audit(ctx context.Context, c *plan.Change, created *sandbox.Object, status func(string)) error {
	block := c.Address.Block()
	baseline, audited := a.plan.Baselines[block]
	if !audited || c.Desired.Sandbox.Audit == nil {
		return nil
	}
	if baseline == nil {
		status("recording its baseline")
		snapshot, err := audit.Record(ctx, a.runtime(c), created.ID, created.Spec.Sandbox)
		if err == nil {
			snapshot, err = snapshot.Without(c.Request.Secrets)
		}
		if err != nil {
			return fmt.Errorf("recording its baseline: %w", err)
		}
		a.mutex.Lock()
		defer a.mutex.Unlock()
		if a.snapshots[block] == nil {
			a.snapshots[block] = map[schema.Address]audit.Snapshot{}
		}
		a.snapshots[block][c.Address] = snapshot
		return nil
	}

	status("checking its baseline")
	departures, err := audit.Gate(ctx, a.runtime(c), created.ID, c.Address, created.Spec.Sandbox, baseline)
	return cmp.Or(err, departing(c.Address, departures))
}

// dropSnapshots keeps a baseline from being written from sandboxes that did not stay.
func (a *applier) dropSnapshots(block schema.Address) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	delete(a.snapshots, block)
}

// departing describes the departures of a new sandbox. It returns nil for none.
func departing(address schema.Address, departures []audit.Departure) error {
	if len(departures) == 0 {
		return nil
	}
	var lines strings.Builder
	for _, d := range departures[:min(len(departures), 20)] {
		lines.WriteString("\n  " + printable.Line(strings.TrimSuffix(fmt.Sprintf("%s %s %s (%s)", d.Change, d.Kind, d.Name, d.Detail), " ()")))
	}
	return fmt.Errorf("the new sandbox departs from its baseline:%s\nIf that is intended, run sandform baseline record %s. "+
		"What differs at every start belongs in ignore", &lines, address.Block())
}

// withLastWords adds the end of a sandbox's log to its failure, without the values that it was given in secret.
func (a *applier) withLastWords(ctx context.Context, c *plan.Change, id string, failure error) error {
	var log bytes.Buffer
	if ctx.Err() != nil || a.runtime(c).Logs(ctx, id, sandbox.LogRequest{Tail: 10, Stdout: &log, Stderr: &log}) != nil || log.Len() == 0 {
		return failure
	}
	if !c.SecretsKnown() {
		return fmt.Errorf("%w; see sandform logs", failure)
	}
	var private []string
	hide := func(value string) {
		for line := range strings.Lines(value) {
			if line = strings.TrimSpace(line); line != "" {
				private = append(private, line)
			}
		}
	}
	for _, value := range c.Request.Secrets {
		hide(string(value))
	}
	for _, entry := range c.Request.Passed {
		_, value, _ := strings.Cut(entry, "=")
		hide(value)
	}
	var lines strings.Builder
	for line := range strings.Lines(redact(log.String(), private)) {
		const widest = 300
		lines.WriteString("\n  | " + printable.Line(strings.TrimRight(line[:min(len(line), widest)], "\r\n")))
	}
	return fmt.Errorf("%w. Its last output:%s", failure, &lines)
}

// redact covers every occurrence of each value, however they overlap.
func redact(text string, values []string) string {
	covered := make([]bool, len(text))
	for _, value := range values {
		for from := 0; ; from++ {
			found := strings.Index(text[from:], value)
			if found < 0 {
				break
			}
			from += found
			for i := range len(value) {
				covered[from+i] = true
			}
		}
	}
	var out strings.Builder
	for i := range len(text) {
		if !covered[i] {
			out.WriteByte(text[i])
		} else if i == 0 || !covered[i-1] {
			out.WriteString("(sensitive)")
		}
	}
	return out.String()
}
