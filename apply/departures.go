package apply

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/sandform/sandform/plan"
)

// displace stops the sandboxes that hold a new one's ports while they wait to leave their site.
func (a *applier) displace(ctx context.Context, c *plan.Change) error {
	for _, old := range c.Displaces {
		stop, _ := a.displaced.LoadOrStore(old, sync.OnceValue(func() error { return a.runtime(old).SetAside(ctx, old.Object) }))
		if err := stop.(func() error)(); err != nil {
			return fmt.Errorf("stopping %s on %s: %w", old.Address, old.Site.Name, err)
		}
	}
	return nil
}

// depart removes a sandbox whose successor at another site has passed. Otherwise it stays, and runs.
func (a *applier) depart(ctx context.Context, old *plan.Change) error {
	if _, again := a.departed.LoadOrStore(old, true); again {
		return nil
	}
	a.mutex.Lock()
	succeeded := a.settled[old.To]
	a.mutex.Unlock()
	_, stopped := a.displaced.Load(old)
	switch {
	case succeeded && stopped:
		old.Object.Aside, old.Object.Running = true, false
		fallthrough
	case succeeded:
		return a.remove(ctx, old)
	case stopped || old.Object.Aside:
		return a.announce(old.Address, Undo, func(func(string)) error { return a.runtime(old).Restore(context.WithoutCancel(ctx), old.Object) })
	}
	return nil
}

// settleDepartures leaves each sandbox that was moving at one site, after an apply has stopped short.
func (a *applier) settleDepartures(ctx context.Context) (err error) {
	if lockLost(ctx) {
		return nil
	}
	// Those that have arrived go first, as they may hold the ports of those that stay.
	for _, arrived := range []bool{true, false} {
		err = errors.Join(err, a.each(context.WithoutCancel(ctx), unordered, a.depart, func(c *plan.Change) bool {
			return c.To != nil && a.settled[c.To] == arrived
		}))
	}
	return err
}
