package schema

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

// ProjectAddress stands for the guardrails in a plan.
const ProjectAddress Address = "project"

// Guardrails are what holds a project's sandboxes in check, apart from their own rules. A machine's policies are not among them.
type Guardrails struct {
	Locked    bool     `json:"locked,omitempty" sf:"guard"`
	Policies  []string `json:"policy,omitempty" sf:"set,guard"`
	Packs     []string `json:"policy_pack,omitempty" sf:"set,guard"`
	Waivers   []string `json:"waiver,omitempty" sf:"set,grant,by=waivers"`
	Baselines []string `json:"baseline,omitempty" sf:"set,grant,by=baselines"`
	// Outside lists the files from beyond the checkout that the configuration copies or reads. Only a plan can tell.
	Outside  []string  `json:"outside_file,omitempty" sf:"set,grant"`
	Approval *Approval `json:"approval,omitempty" sf:"guard"`
}

// Guardrails returns the configuration's own. baselines are the entries of its baselines, a line each.
// Approvals sign the result, so it holds no line number, no wording and nothing of the checkout's folder.
func (c *Config) Guardrails(baselines []string) *Guardrails {
	g := &Guardrails{Locked: c.locksItself(), Packs: c.Packs, Baselines: SortSet(baselines), Approval: c.Approval}
	for _, p := range c.Policies {
		g.Policies = append(g.Policies, p.entries()...)
	}
	for _, w := range c.Waivers {
		g.Waivers = append(g.Waivers, w.entries()...)
	}
	g.Policies, g.Waivers = SortSet(g.Policies), SortSet(g.Waivers)
	return g
}

func (p *Policy) entries() []string {
	if p.Machine {
		return nil
	}
	return []string{fmt.Sprintf("%s (%s, for %s, condition %s)", p.Name, p.Level, p.AppliesTo, p.digest().sum)}
}

func (w *Waiver) entries() (entries []string) {
	for _, on := range w.On {
		if !w.Machine {
			entries = append(entries, w.Policy+" on "+on+lasting+cmp.Or(string(w.Expires), removed))
		}
	}
	return entries
}

// GuardrailAt returns the first policy or waiver that the differences bring, or else the approval block. It may be nil.
func (c *Config) GuardrailAt(differences []Difference) *hcl.Range {
	brought := map[string]bool{}
	for _, d := range differences {
		for _, item := range d.Items {
			brought[item.After] = true
		}
	}
	isBrought := func(entry string) bool { return brought[strconv.Quote(entry)] }
	for _, w := range c.Waivers {
		if slices.ContainsFunc(w.entries(), isBrought) {
			return &w.At
		}
	}
	for _, p := range c.Policies {
		if slices.ContainsFunc(p.entries(), isBrought) {
			return &p.At
		}
	}
	return c.ApprovalAt
}

// HasDefaultProfile reports whether there are rules for a run that names no sandbox.
func (c *Config) HasDefaultProfile() bool {
	return c.evaluator != nil && c.evaluator.names[kindProfile][defaultProfile] != nil
}

// locksItself is true of a lock in the configuration's own files or their includes, and not of a machine's.
func (c *Config) locksItself() bool {
	if c.Project.Locked || c.LockedAt == nil {
		return c.Project.Locked
	}
	file := c.Sources[c.LockedAt.Filename]
	return file != nil && c.evaluator.contents[file.Body] != nil
}

// A waiver's entry ends with lasting and its last day, or else removed, which sorts after every date.
const lasting, removed = " until ", "removed"

func waiverCovers(outer, inner string) bool {
	parts := func(entry string) (policy string, on Address, until string) {
		if at := strings.LastIndex(entry, lasting); at >= 0 {
			entry, until = entry[:at], entry[at:]
		}
		policy, address, _ := strings.Cut(entry, " on ")
		return policy, Address(address), until
	}
	policy, on, until := parts(outer)
	innerPolicy, innerOn, innerUntil := parts(inner)
	return policy == innerPolicy && on.Covers(innerOn) && until >= innerUntil
}

// baselineExcess also knows that an instance which no longer lacks one of its block's entries has gained it.
func baselineExcess(x, _ *Guardrails) excess {
	approved := make(map[string]bool, len(x.Baselines))
	for _, entry := range x.Baselines {
		approved[entry] = true
	}
	return func(entry string) bool {
		at := strings.LastIndex(entry, "] lacks: ")
		return approved[entry] || at >= 0 && slices.ContainsFunc(x.Baselines, func(shared string) bool {
			return strings.HasSuffix(shared, entry[at+len("] lacks"):])
		})
	}
}

// DiffGuardrails is Diff for guardrails. Either may be nil.
func DiffGuardrails(before, after *Guardrails) []Difference {
	return diffStruct(nil, "", orZero(reflect.ValueOf(before)), orZero(reflect.ValueOf(after)), true)
}
