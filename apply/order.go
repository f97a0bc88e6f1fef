package apply

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/schema"
)

type step func(ctx context.Context, c *plan.Change) error

// direction is how a phase follows dependencies.
type direction int

const (
	unordered direction = iota
	forwards            // a block waits for those that it depends on
	backwards           // a block waits for those that depend on it
)

// block is the instances of one block within a phase.
type block struct {
	changes []*plan.Change
	after   []*block
	done    chan struct{}
	failed  atomic.Bool
}

// each runs do on the selected changes. After a failure, only what does not wait for it goes on.
func (a *applier) each(ctx context.Context, direction direction, do step, selects func(*plan.Change) bool) error {
	blocks := group(slices.DeleteFunc(slices.Clone(a.plan.Changes), func(c *plan.Change) bool { return !selects(c) }), direction)
	var (
		slots    = make(chan struct{}, a.options.Parallelism)
		all      sync.WaitGroup
		mutex    sync.Mutex
		failures []error
	)
	for _, b := range blocks {
		all.Go(func() {
			defer close(b.done)
			for _, earlier := range b.after {
				if <-earlier.done; earlier.failed.Load() {
					b.failed.Store(true)
				}
			}
			var instances sync.WaitGroup
			defer instances.Wait()
			for _, c := range b.changes {
				// One bad instance stops the rest of its block, which would fare no better.
				if slots <- struct{}{}; ctx.Err() != nil || b.failed.Load() && direction != unordered {
					<-slots
					return
				}
				release := sync.OnceFunc(func() { <-slots })
				a.slots.Store(c, release)
				instances.Go(func() {
					defer release()
					if err := do(ctx, c); err != nil {
						b.failed.Store(true)
						mutex.Lock()
						defer mutex.Unlock()
						failures = append(failures, err)
					}
				})
			}
		})
	}
	all.Wait()
	if cause := context.Cause(ctx); cause != nil && !errors.Is(errors.Join(failures...), cause) {
		failures = append(failures, cause)
	}
	return errors.Join(failures...)
}

// yield lets another change start while this one goes on.
func (a *applier) yield(c *plan.Change) {
	if release, held := a.slots.Load(c); held {
		release.(func())()
	}
}

func group(changes []*plan.Change, direction direction) []*block {
	var blocks []*block
	byAddress := map[schema.Address]*block{}
	for _, c := range changes {
		b := byAddress[c.Address.Block()]
		if b == nil {
			b = &block{done: make(chan struct{})}
			byAddress[c.Address.Block()], blocks = b, append(blocks, b)
		}
		b.changes = append(b.changes, c)
	}
	if direction == unordered {
		return blocks
	}
	for _, b := range blocks {
		for _, address := range b.changes[0].DependsOn() {
			waits, first := b, byAddress[address]
			if direction == backwards {
				waits, first = first, waits
			}
			// A configuration has no circle, but the entries of a record may come from several.
			if waits != nil && first != nil && (direction == forwards || !first.follows(waits, map[*block]bool{})) {
				waits.after = append(waits.after, first)
			}
		}
	}
	return blocks
}

func (b *block) follows(other *block, seen map[*block]bool) bool {
	if b == other || seen[b] {
		return b == other
	}
	seen[b] = true
	return slices.ContainsFunc(b.after, func(earlier *block) bool { return earlier.follows(other, seen) })
}
