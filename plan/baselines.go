package plan

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/schema"
)

// auditAll loads the baselines, and compares each sandbox that has an audit with its own.
func (p *planner) auditAll(ctx context.Context) error {
	if p.Options.Destroy || p.Options.SkipAudit {
		return nil
	}
	for _, resource := range p.desired {
		if s := resource.Spec.Sandbox; s != nil && s.Audit != nil && !s.OnDemand {
			if err := p.loadBaseline(resource.Address); err != nil {
				return err
			}
		}
	}

	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(p.Options.Parallelism)
	for at, object := range p.objects {
		c := p.newChange(p.sites[at.site], at.address)
		rules := p.auditRules(c)
		if rules == nil || object.Unfinished || !p.selected(at.address) {
			continue
		}
		if err := p.loadBaseline(at.address); err != nil {
			_ = group.Wait()
			return err
		}
		baseline := p.Baselines[at.address.Block()]
		check := &BaselineCheck{Missing: baseline == nil}
		p.audits[at] = check
		if c.held() {
			for _, finding := range c.Entry.StoppedFor {
				check.Departures = append(check.Departures, audit.Departure(finding))
			}
		} else if baseline != nil {
			live := *object.Spec.Sandbox
			live.Audit = rules
			group.Go(func() (err error) {
				check.Departures, err = audit.Check(ctx, c.Site.Observer, object.ID, at.address, &live, baseline)
				return err
			})
		}
	}
	return group.Wait()
}

// auditRules returns the audit that a live sandbox is held to. It is the checkout's, as
// the baseline is; but configuration that is not applied neither starts nor ends drift.
func (p *planner) auditRules(c *Change) *schema.Audit {
	var declared, recorded *schema.Audit
	if c.Resource != nil && c.Resource.Spec.Sandbox != nil {
		declared = c.Resource.Spec.Sandbox.Audit
	}
	if c.Entry != nil && c.Entry.Spec.Sandbox != nil {
		recorded = c.Entry.Spec.Sandbox.Audit
	}
	if p.Options.DriftOnly && c.Entry != nil && (declared == nil || recorded == nil) {
		return recorded
	}
	return declared
}

func (p *planner) loadBaseline(address schema.Address) (err error) {
	block := address.Block()
	if _, loaded := p.Baselines[block]; !loaded {
		p.Baselines[block], err = p.readBaseline(address)
	}
	return err
}

func (p *planner) readBaseline(address schema.Address) (*audit.Baseline, error) {
	baseline, err := audit.Load(p.Config.Anchors.Dir, address)
	switch {
	case err != nil || len(p.Config.Moves) == 0 || baseline != nil && p.Options.DriftOnly:
		return baseline, err
	case baseline == nil:
		return p.movedBaseline(address)
	}
	return baseline.Renamed(func(instance schema.Address) schema.Address { return destination(p.Config.Moves, instance) }), nil
}
