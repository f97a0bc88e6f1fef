package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// rollout changes one block's instances in stages. The old sandboxes stay aside until the last stage has passed.
type rollout struct {
	*applier
	rules     schema.Rollout
	instances int
	turns     []*turn
}

// turn is one instance's part in a rollout.
type turn struct {
	*plan.Change
	begun bool
	twin  *sandbox.Object // of a killed rollout, while it is there
	now   *sandbox.Object // on the new version
	watch watch
}

// rollouts finds the blocks that change in stages. One that has no instance yet starts all at once.
func (a *applier) rollouts() map[*plan.Change]*rollout {
	byBlock, byChange, instances := map[schema.Address]*rollout{}, map[*plan.Change]*rollout{}, map[schema.Address]int{}
	shrinks := map[schema.Address]bool{}
	for _, c := range a.plan.Changes {
		shrinks[c.Address.Block()] = shrinks[c.Address.Block()] || c.RemoveLast
	}
	for _, c := range a.plan.Changes {
		block := c.Address.Block()
		if c.Desired.Sandbox != nil {
			instances[block]++
		}
		if c.Staged() && (c.Object != nil || c.From != nil || shrinks[block]) && byBlock[block] == nil {
			byBlock[block] = &rollout{applier: a, rules: *c.Desired.Sandbox.Rollout}
		}
	}
	// Those that are down go first, so that a stage takes down no more than it must.
	for _, serving := range []bool{false, true} {
		for _, c := range a.plan.Changes {
			if r := byBlock[c.Address.Block()]; r != nil && c.Staged() && c.Serving() == serving {
				r.instances, r.turns, byChange[c] = instances[c.Address.Block()], append(r.turns, &turn{Change: c, twin: c.Twin}), r
			}
		}
	}
	return byChange
}

// stages splits the turns. A canary larger than a batch goes a batch at a time.
func (r *rollout) stages() [][]*turn {
	canary, batch := min(int(r.rules.Canary), len(r.turns)), r.rules.Batch.Of(r.instances)
	return slices.Concat(slices.Collect(slices.Chunk(r.turns[:canary], batch)), slices.Collect(slices.Chunk(r.turns[canary:], batch)))
}

func (r *rollout) run(ctx context.Context) error {
	stages, done := r.stages(), 0
	for i, stage := range stages {
		name := fmt.Sprintf("stage %d of %d", i+1, len(stages))
		if done < int(r.rules.Canary) {
			name += ", canary"
		}
		err := context.Cause(ctx)
		if err == nil {
			err = r.together(stage, func(t *turn) error { return r.advance(ctx, t, name) })
		}
		if done += len(stage); err == nil {
			err = r.soak(ctx, r.turns[:done])
		}
		if err == nil {
			err = r.holdToBaseline(ctx, stage)
		}
		if err != nil && lockLost(ctx) {
			return err
		} else if err != nil {
			return r.undo(context.WithoutCancel(ctx), fmt.Errorf("%w\nThe rollout of %s stopped at %s", err, r.turns[0].Address.Block(), name))
		}
	}
	return r.together(r.turns, func(t *turn) error {
		if r.count(t.Change, t.Action); t.Action != plan.Replace {
			return nil
		}
		return r.removeOld(ctx, t.Change)
	})
}

// together waits for all, and returns the first error.
func (r *rollout) together(turns []*turn, do func(*turn) error) error {
	var group errgroup.Group
	group.SetLimit(r.options.Parallelism)
	for _, t := range turns {
		group.Go(func() error { return do(t) })
	}
	return group.Wait()
}

func (r *rollout) advance(ctx context.Context, t *turn, stage string) error {
	return r.announce(t.Address, t.Action, func(status func(string)) (err error) {
		status(stage)
		lasting := context.WithoutCancel(ctx)
		t.begun = true
		if err := r.removeTwin(lasting, t); err != nil {
			return err
		}
		if t.Action == plan.Update {
			t.now = new(*t.Object)
			t.now.Spec = t.Desired
			return r.update(ctx, t.Change)
		}
		if t.Action == plan.Replace {
			err = r.runtime(t.Change).SetAside(lasting, t.Object)
		}
		if err == nil {
			t.now, err = r.create(ctx, t.Change, status)
		}
		return err
	})
}

func (r *rollout) removeTwin(ctx context.Context, t *turn) (err error) {
	if t.twin != nil {
		err = r.runtime(t.Change).Remove(ctx, t.twin)
		t.twin = nil
	}
	return err
}

// soak watches all that is on the new version, since an earlier stage may fail late.
func (r *rollout) soak(ctx context.Context, changed []*turn) error {
	if r.rules.Soak == 0 {
		return nil
	}
	pause, end := 250*time.Millisecond*time.Duration(1+len(changed)/10), time.Now().Add(time.Duration(r.rules.Soak))
	return r.announce(changed[0].Address.Block(), Soak, func(func(string)) error {
		for {
			last := !time.Now().Before(end)
			err := r.together(changed, func(t *turn) error { return blame(t, t.watch.look(ctx, r.runtime(t.Change), t.now, last)) })
			if err != nil || last {
				return err
			}
			select {
			case <-ctx.Done():
				return context.Cause(ctx)
			case <-time.After(min(pause, time.Until(end))):
			}
		}
	})
}

// holdToBaseline ends a stage.
func (r *rollout) holdToBaseline(ctx context.Context, stage []*turn) error {
	return r.together(stage, func(t *turn) error {
		baseline := r.plan.Baselines[t.Address.Block()]
		// A new sandbox was checked as it started, and an updated one that had departed before proves nothing.
		checked, departed := t.Action.Makes() && r.rules.Soak == 0, t.Action == plan.Update && !t.Baseline.Clean()
		if baseline == nil || t.Desired.Sandbox.Audit == nil || checked || departed {
			return nil
		}
		departures, err := audit.Check(ctx, r.runtime(t.Change), t.now.ID, t.Address, t.Desired.Sandbox, baseline)
		return blame(t, cmp.Or(err, departing(t.Address, departures)))
	})
}

// Soak is the action of an event for a block whose new instances are being watched.
const Soak plan.Action = "soak"

func blame(t *turn, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", t.Address, err)
	}
	return nil
}

// watch is what has been seen of one sandbox during a soak.
type watch struct {
	seen     bool
	restarts int
}

// look fails once a sandbox has stopped, restarted or turned unhealthy. The last look does not wait for the runtime's own check.
func (w *watch) look(ctx context.Context, runtime sandbox.Runtime, object *sandbox.Object, last bool) error {
	found, err := runtime.Inspect(ctx, object)
	switch health := object.Spec.Sandbox.Health; {
	case err != nil:
		return err
	case found.Spec.Sandbox.Status != schema.StatusOK:
		return fmt.Errorf("it is %s", found.State)
	case w.seen && found.Restarts > w.restarts:
		return errors.New("its command ended and was restarted")
	case last && health != nil && found.Running:
		for range max(health.Retries, 1) {
			if err = probe(ctx, runtime, object.ID, health); err == nil {
				break
			}
		}
		return err
	}
	w.seen, w.restarts = true, found.Restarts
	return nil
}

// undo puts back every instance that this rollout or a killed one has touched: those that are down, then the others a batch at a time.
func (r *rollout) undo(ctx context.Context, cause error) error {
	var down, up []*turn
	for _, t := range slices.Backward(r.turns) {
		if !t.begun && t.twin == nil && (t.Object == nil || !t.Object.Aside) {
			continue
		}
		if serving := cmp.Or(t.now, t.twin); serving != nil && new(watch).look(ctx, r.runtime(t.Change), serving, false) == nil {
			up = append(up, t)
		} else {
			down = append(down, t)
		}
	}
	r.dropSnapshots(r.turns[0].Address.Block())
	var failures error
	for _, batch := range slices.Insert(slices.Collect(slices.Chunk(up, r.rules.Batch.Of(r.instances))), 0, down) {
		failures = errors.Join(failures, r.together(batch, func(t *turn) error {
			return r.announce(t.Address, Undo, func(func(string)) error { return r.putBack(ctx, t) })
		}))
	}
	if failures != nil {
		return fmt.Errorf("%w, and not every instance could be put back: %w", cause, failures)
	}
	return fmt.Errorf("%w, and every instance is back on the old version", cause)
}

// Undo is the action of an event for an instance that a failed rollout puts back.
const Undo plan.Action = "undo"

func (r *rollout) putBack(ctx context.Context, t *turn) error {
	runtime := r.runtime(t.Change)
	r.unrecord(t.Change)
	err := r.removeTwin(ctx, t)
	switch {
	case err != nil:
	case t.Action == plan.Update && t.now != nil:
		err = r.updateBack(ctx, t)
	case t.now != nil:
		err = runtime.Remove(ctx, t.now)
	}
	if err != nil || t.Object == nil {
		return err
	}
	if t.Action == plan.Replace || t.now == nil {
		if err := runtime.Restore(ctx, t.Object); err != nil {
			return err
		}
	}
	// It is waited for, to keep to one batch. One that was ill before is back all the same.
	if t.Serving() || t.Object.Aside {
		old := *t.Object
		old.Spec, old.Starting = t.Actual.Clone(), true
		old.Spec.Sandbox.Status = schema.StatusOK
		_, _ = awaitReady(ctx, runtime, &old)
	}
	return nil
}

func (r *rollout) updateBack(ctx context.Context, t *turn) error {
	runtime, request := r.runtime(t.Change), t.Request
	found, err := runtime.Inspect(ctx, t.now)
	if err != nil {
		return err
	}
	// The record, since what had drifted is not to come back.
	request.Spec = cmp.Or(t.Entry, &state.Entry{Spec: t.Actual}).Spec.Clone()
	request.Spec.Sandbox.Status, request.Spec.Sandbox.Name = schema.StatusOK, t.Desired.Sandbox.Name
	return runtime.Update(ctx, found, request)
}
