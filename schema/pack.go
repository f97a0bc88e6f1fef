package schema

import (
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

// PackCIS is the pack of the CIS Docker Benchmark's items for images and containers.
const PackCIS = "cis-docker"

const cisItems = `4.1 4.5 4.6 4.7 4.9 5.1 5.2 5.3 5.4 5.5 5.6 5.7 5.8 5.9 5.10 5.11 5.12 5.13 5.14 5.15 5.16 5.17
	5.18 5.19 5.20 5.21 5.22 5.25 5.26 5.27 5.29 5.30 5.31 5.32`

// CISPolicy returns the name by which an item such as 5.11 is reported and waived.
func CISPolicy(number string) string { return "cis_" + strings.ReplaceAll(number, ".", "_") }

// CISPolicies lists the policies of PackCIS.
func CISPolicies() (names []string) {
	for number := range strings.FieldsSeq(cisItems) {
		names = append(names, CISPolicy(number))
	}
	return names
}

// FromPack reports whether the policy only stands for an item of a machine's pack, and has no condition to judge by.
func (p *Policy) FromPack() bool { return p.condition.expr == nil }

// MachinePack reports whether a machine's folder turns PackCIS on. Packs lists only the project's own.
func (c *Config) MachinePack() bool { return slices.ContainsFunc(c.Policies, (*Policy).FromPack) }

// decodePack turns on a set of ready-made policies. A waiver sees a project's as built-ins, and a machine's as its policies.
func (l *loader) decodePack(block *hcl.Block) {
	l.content(block.Body, &hcl.BodySchema{})
	if name := block.Labels[0]; name != PackCIS {
		l.Fail(&block.LabelRanges[0], "Unknown policy pack", "There is no pack %q. The only one is %q.", name, PackCIS)
		return
	}
	names := CISPolicies()
	for _, p := range l.config.Policies {
		if !p.FromPack() && slices.Contains(names, p.Name) {
			l.Fail(&p.At, "Name taken", "%s is a policy of the pack %s. Give this one another name.", p.Name, PackCIS)
		}
	}
	if !l.machine {
		l.config.Packs = SortSet(append(l.config.Packs, PackCIS))
	}
	switch {
	case l.config.MachinePack():
	case l.machine:
		for _, name := range names {
			l.config.Policies = append(l.config.Policies, &Policy{Name: name, AppliesTo: TargetSandbox, Machine: true, At: block.DefRange})
		}
	default:
		l.options.Builtins = slices.Concat(l.options.Builtins, names)
	}
}
