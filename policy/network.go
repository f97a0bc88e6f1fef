package policy

import (
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// unenforcedNetwork judges the sandboxes of a site that may not hold them to their network rules.
// Planning runs nothing, so one that is to start is unknown until apply has probed the site.
func unenforcedNetwork() rule {
	return rule{name: sandbox.UnenforcedNetwork, kind: kindBuiltin, target: schema.TargetSandbox, level: schema.Deny, judge: func(s *subject) verdict {
		if s.change == nil {
			return verdict{status: notApplicable}
		}
		prober, doubtful := s.change.Site.Observer.(sandbox.NetworkProber)
		if !doubtful {
			return verdict{status: notApplicable}
		}
		switch leaks, probed := prober.NetworkLeaks(s.address, s.spec.Sandbox); {
		case len(leaks) > 0:
			return verdict{status: plan.Fail, messages: leaks}
		case probed:
			return verdict{status: plan.Pass}
		case s.change.Starts():
			return verdict{status: plan.Unknown}
		}
		return verdict{status: notApplicable}
	}}
}
