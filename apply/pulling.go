package apply

import (
	"context"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/sandbox"
)

// pushesFirst reports whether an image's site pulls it from where it is pushed.
func (a *applier) pushesFirst(c *plan.Change) bool {
	_, pulls := a.runtime(c).(images.Publisher)
	return pulls && c.Desired.Image != nil
}

// prepareSites pushes what a site has to pull, and has the policies judge what a probe of its network shows.
func (a *applier) prepareSites(ctx context.Context) error {
	if err := a.each(ctx, unordered, a.push, a.pushesFirst); err != nil {
		return err
	}
	probed := map[*plan.Site]bool{}
	for _, c := range a.plan.Changes {
		prober, doubtful := a.runtime(c).(sandbox.NetworkProber)
		if !doubtful || probed[c.Site] || !c.Starts() || a.plan.Config.Waives(sandbox.UnenforcedNetwork, c.Address) {
			continue
		}
		if err := prober.ProbeNetwork(ctx, c.Desired.Sandbox); err != nil {
			return err
		}
		probed[c.Site] = true
	}
	if len(probed) == 0 {
		return nil
	}
	return a.options.Judge(ctx, a.plan)
}
