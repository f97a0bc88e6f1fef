// Package apply carries out a plan that has been checked: in order, with each
// new sandbox gated and rolled back if it fails, and with the result recorded.
package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// Options say how to apply.
type Options struct {
	// Parallelism bounds the changes under way at once, and so the sandboxes that are down.
	Parallelism int
	// Judge is asked again when images have been pulled or built. Its error ends the apply.
	Judge func(context.Context, *plan.Plan) error
	// Progress may be called from several goroutines at once.
	Progress func(Event)
	// Adapt, if set, may change each request before the runtime gets it.
	Adapt func(*sandbox.Request) error
}

// Event is news of one change.
type Event struct {
	Address schema.Address
	Action  plan.Action
	Stage   Stage
	Detail  string
	Elapsed time.Duration
}

// Stage is how far a change has come.
type Stage int

// The stages.
const (
	Started Stage = iota
	Working       // Detail says on what
	Done
	Failed
)

// Result is what an apply did, even one that failed.
type Result struct {
	Totals  plan.Totals
	Outputs map[string]state.Output
	// Written lists the baselines and the lock file that were written, for the user to commit.
	Written []string
}

type applier struct {
	plan     *plan.Plan
	runtimes map[string]sandbox.Runtime
	options  Options

	displaced sync.Map // a sandbox on its way to another site → what stops it, once
	departed  sync.Map // those that depart has been called for
	slots     sync.Map // a change under way → what frees its place

	mutex     sync.Mutex
	next      map[*plan.Site]*state.Record
	settled   map[*plan.Change]bool
	log       map[*plan.Site][]string
	snapshots map[schema.Address]map[schema.Address]audit.Snapshot // by block, then by instance
	result    Result
}

func newApplier(p *plan.Plan, runtimes map[string]sandbox.Runtime, options Options) *applier {
	if options.Progress == nil {
		options.Progress = func(Event) {}
	}
	options.Parallelism = max(options.Parallelism, 1)
	a := &applier{
		plan: p, runtimes: runtimes, options: options, settled: map[*plan.Change]bool{},
		next: map[*plan.Site]*state.Record{}, log: map[*plan.Site][]string{}, snapshots: map[schema.Address]map[schema.Address]audit.Snapshot{},
	}
	for _, site := range p.Sites {
		a.next[site] = site.Record.Next()
	}
	return a
}

// Run applies the plan. The caller holds the lock of every site. When ctx ends,
// each change in hand is finished or undone, no other starts, and the record is written.
func Run(ctx context.Context, p *plan.Plan, runtimes map[string]sandbox.Runtime, options Options) (*Result, error) {
	if err := p.RequireSecrets(); err != nil {
		return nil, err
	}
	a := newApplier(p, runtimes, options)
	if err := a.savePins(); err != nil {
		return nil, err
	}
	err := a.change(ctx)
	if lockLost(ctx) {
		return &a.result, cmp.Or(err, state.ErrLockLost)
	}
	return &a.result, errors.Join(err, a.conclude(context.WithoutCancel(ctx), err != nil))
}

// lockLost reports whether another apply may be at work. Then nothing may be touched, not even to undo.
func lockLost(ctx context.Context) bool { return errors.Is(context.Cause(ctx), state.ErrLockLost) }

func (a *applier) change(ctx context.Context) error {
	isImage := func(c *plan.Change) bool { return c.Address.Kind() == schema.KindImage }
	isSandbox := func(c *plan.Change) bool { return c.Address.Kind() == schema.KindSandbox }

	if err := a.makeImages(ctx); err != nil {
		return err
	}
	if err := a.prepareSites(ctx); err != nil {
		return err
	}
	for _, phase := range []struct {
		direction direction
		do        step
		selects   func(*plan.Change) bool
	}{
		{unordered, a.remove, func(c *plan.Change) bool { return c.Leftover }},
		{backwards, a.remove, func(c *plan.Change) bool {
			return isSandbox(c) && !c.Leftover && c.To == nil && !c.RemoveLast && (!c.Desired.Exists() || c.RemoveFirst)
		}},
		{forwards, a.makeObject, func(c *plan.Change) bool { return !isSandbox(c) && !isImage(c) && c.Desired.Exists() }},
		{forwards, a.makeSandbox(), func(c *plan.Change) bool { return isSandbox(c) && c.Desired.Exists() }},
		{backwards, a.remove, func(c *plan.Change) bool { return c.RemoveLast }},
		{backwards, a.depart, func(c *plan.Change) bool { return c.To != nil }},
		{unordered, a.push, func(c *plan.Change) bool { return isImage(c) && c.Desired.Exists() && !a.pushesFirst(c) }},
		{unordered, a.remove, func(c *plan.Change) bool { return !isSandbox(c) && !c.Leftover && !c.Desired.Exists() }},
	} {
		if err := a.each(ctx, phase.direction, phase.do, phase.selects); err != nil {
			return errors.Join(err, a.settleDepartures(ctx))
		}
	}
	return nil
}

// makeImages pulls and builds, and has what that reveals judged.
func (a *applier) makeImages(ctx context.Context) error {
	realizes := slices.ContainsFunc(a.plan.Changes, (*plan.Change).MustRealize)
	err := a.each(ctx, forwards, a.makeImage, func(c *plan.Change) bool { return c.Desired.Image != nil })
	if err != nil || !realizes {
		return err
	}
	if err := a.plan.Reveal(ctx); err != nil {
		return err
	}
	return errors.Join(a.options.Judge(ctx, a.plan), a.plan.RequireSecrets())
}

// report runs work as one announced change, and counts it if it succeeds.
func (a *applier) report(c *plan.Change, action plan.Action, work func(status func(string)) error) error {
	err := a.announce(c.Address, action, work)
	if err == nil {
		a.count(c, action)
	}
	return err
}

func (a *applier) announce(address schema.Address, action plan.Action, work func(status func(string)) error) error {
	began := time.Now()
	tell := func(stage Stage, detail string) {
		a.options.Progress(Event{Address: address, Action: action, Stage: stage, Detail: detail, Elapsed: time.Since(began)})
	}
	tell(Started, "")
	if err := work(func(detail string) { tell(Working, detail) }); err != nil {
		tell(Failed, "")
		return fmt.Errorf("%s: %w", address, err)
	}
	tell(Done, "")
	return nil
}

func (a *applier) count(c *plan.Change, action plan.Action) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	a.result.Totals.Count(action, c.Access)
	a.log[c.Site] = append(a.log[c.Site], fmt.Sprintf("%s %s", action, c.Address))
}

func (a *applier) runtime(c *plan.Change) sandbox.Runtime { return a.runtimes[c.Site.Name] }
