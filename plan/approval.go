package plan

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sandform/sandform/schema"
)

// Approval says how far a plan is from having the signatures that it needs.
type Approval struct {
	Required int `json:"required"`
	// Gated lists the changes that need them, and Changes is what is signed of each.
	Gated   []schema.Address `json:"gated"`
	Changes []GatedChange    `json:"changes"`
	// Digest stands for all of Changes.
	Digest string `json:"digest"`
	// Signers are those who have approved the change that has fewest.
	Signers []string `json:"signers"`
	// Ignored says why each other signature for these changes does not count.
	Ignored []string `json:"ignored,omitempty"`
}

// Pending reports whether signatures are lacking. It is false of nil.
func (a *Approval) Pending() bool { return a != nil && len(a.Signers) < a.Required }

// Consent is one signer's approval of one gated change.
type Consent struct {
	Address schema.Address
	Site    string
	Signer  string
	// Token is what the record keeps until Expires, so that the signature does not serve twice.
	Token   string
	Expires time.Time
}

// GatedChange is a change as it is signed. Nothing in it depends on the checkout, a secret's value or a live object.
type GatedChange struct {
	Address         schema.Address `json:"address"`
	PreviousAddress schema.Address `json:"previous_address,omitempty"`
	Site            string         `json:"site,omitempty"`
	// Leaves is a site that will no longer keep the approval rule.
	Leaves      string `json:"leaves,omitempty"`
	Forgets     bool   `json:"forgets,omitempty"`
	DeletesData bool   `json:"deletes_data,omitempty"`
	Before      Terms  `json:"before"`
	After       Terms  `json:"after"`
}

// Terms are a resource as it is written, with the digests of what it names, or else the project's guardrails.
type Terms struct {
	schema.Spec
	Guardrails *schema.Guardrails `json:"guardrails,omitempty"`
}

// Digest identifies the change within a project.
func (g GatedChange) Digest(project string) string {
	text, _ := json.Marshal(g) // plain data
	return fmt.Sprintf("%x", sha256.Sum256(append([]byte(project+"\n"), text...)))
}

// Describe shows the change from what is signed alone.
func (g GatedChange) Describe() ResourceChange {
	if change := ProjectChange(g.Before.Guardrails, g.After.Guardrails); change != nil {
		return *change
	}
	if g.Leaves != "" {
		return ResourceChange{
			Address: g.Address, Type: TypeProject, Access: schema.Widens, Causes: []Cause{ByConfiguration}, Change: Values{Actions: []Action{Update}},
			Notes: []string{"it leaves " + g.Leaves + ", which will keep no approval rule"},
		}
	}
	r := ResourceChange{
		Address: g.Address, Type: string(g.Address.Kind()), Name: g.Address.Name(), Site: g.Site, PreviousAddress: g.PreviousAddress,
		Access: schema.Same, Causes: []Cause{ByConfiguration}, Change: Values{Actions: []Action{Update}},
	}
	switch {
	case g.Forgets:
		r.Change.Actions, r.Access = []Action{Forget}, accessOfForgetting(g.Address)
	case !g.After.Exists():
		r.Change.Actions = []Action{Delete}
	default:
		r.Differences = schema.Diff(g.Before.Spec, g.After.Spec)
		if r.Access = accessOf(r.Differences); !g.Before.Exists() {
			r.Change.Actions = []Action{Create}
		} else if replaces(r.Differences) {
			r.Change.Actions = []Action{Delete, Create}
		}
	}
	if g.DeletesData {
		r.Notes = []string{"its data is deleted"}
	}
	if before, after := g.Before.Sandbox, g.After.Sandbox; before != nil && after != nil && before.ImageDigest != after.ImageDigest {
		r.Notes = append(r.Notes, "this also approves any user and volumes that the new image gives it")
	}
	return r
}

// Rule returns the approval rule in force, which is the one last applied. It is nil for none.
func (p *Plan) Rule() *schema.Approval {
	for _, site := range p.Sites {
		if g := site.Record.Guardrails; g != nil && g.Approval != nil {
			return g.Approval
		}
	}
	return nil
}

// findGated lists the changes that the rule in force wants approved.
func (p *planner) findGated() {
	p.Approval, p.Consents, p.Approvable = nil, nil, nil
	rule := p.Rule()
	if rule == nil {
		return
	}
	always := rule.When == schema.WhenAlways
	gated := p.gatedGuardrails(always)
	for _, site := range p.Sites {
		if site.Gate != nil && p.Leaves(site) && p.Config.Approval != nil { // with no block, its removal is gated already
			gated = append(gated, GatedChange{Address: schema.ProjectAddress, Leaves: site.Name})
		}
	}
	for _, c := range p.Changes {
		if g, differs, widens := p.termsOf(c); differs && (always || widens) {
			c.Gated = &g
			gated = append(gated, g)
		} else if differs && c.Desired.Sandbox != nil && slices.Contains(c.Unknown, "mount") {
			p.Approvable = append(p.Approvable, g)
			c.Notes = append(c.Notes, "it needs approval if the build gives it another user or a volume; sandform approve signs for that now")
		}
	}
	if len(gated) == 0 {
		return
	}
	p.Approval = &Approval{Required: int(rule.Required), Changes: gated, Signers: []string{}}
	var digests []string
	for _, g := range gated {
		p.Approval.Gated, digests = append(p.Approval.Gated, g.Address), append(digests, g.Digest(p.Config.Project.Name))
	}
	p.Approval.Gated = slices.Compact(p.Approval.Gated)
	p.Approval.Digest = fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(schema.SortSet(digests), "\n"))))
}

// termsOf compares what is written with what was last applied. So undoing drift and renewing a sandbox need no approval.
func (p *planner) termsOf(c *Change) (g GatedChange, differs, widens bool) {
	if c.Leftover || c.Kept || c.Action == NoOp && !c.Desired.Exists() {
		return g, false, false
	}
	before, known := c.Site.Record.Terms[c.RecordedAt()]
	g = GatedChange{
		Address: c.Address, PreviousAddress: c.Previous, Site: c.Site.Name, Before: Terms{Spec: p.afterMoves(c.Site, before)}, After: Terms{Spec: c.Terms()},
		Forgets: c.Action == Forget, DeletesData: c.Object != nil && c.Object.HoldsData() && (c.Discards || c.Actual.Volume != nil && c.Action == Replace),
	}
	if !c.Desired.Exists() {
		return g, true, c.Access == schema.Widens
	}
	// With the record lost, a live sandbox counts as new, since it cannot tell what else it was held to.
	differences := schema.Diff(g.Before.Spec, g.After.Spec)
	differs = len(differences) > 0 || !known || c.Previous != "" || g.DeletesData
	return g, differs, accessOf(differences) == schema.Widens || len(differences) > 0 && c.Access == schema.Widens && c.Object != nil
}

// Terms returns what an approval of the resource covers. It is empty for one that goes.
func (c *Change) Terms() schema.Spec {
	if c.Resource == nil || !c.Desired.Exists() {
		return schema.Spec{}
	}
	if c.earlierTerms.Exists() {
		return c.earlierTerms
	}
	terms := c.Resource.Spec.Clone()
	if terms.Image != nil {
		terms.Image.Digest = c.Image.Digest
	}
	if s, effective := terms.Sandbox, c.Desired.Sandbox; s != nil {
		s.Secrets = schema.Traced(s.Secrets)
		s.SnapshotHash, s.Privileges.SeccompHash = effective.SnapshotHash, effective.Privileges.SeccompHash
		s.Filesystem.Binds = outermost(effective.Filesystem.Binds) // where its links lead is part of a grant
		if c.Image != nil {
			s.ImageDigest = c.Image.Digest
		}
	}
	return terms
}

// outermost leaves out the binds that only protect a part of a writable one, as those follow what a checkout holds.
func outermost(binds []schema.Bind) []schema.Bind {
	writable := map[[2]string]bool{}
	for _, bind := range binds {
		writable[[2]string{string(bind.Source), string(bind.Target)}] = bind.Writable
	}
	return slices.DeleteFunc(slices.Clone(binds), func(bind schema.Bind) bool {
		source, target := string(bind.Source), string(bind.Target)
		for range strings.Count(source, "/") + 1 {
			if path.Base(source) != path.Base(target) || path.Base(source) == ".." || source == "." {
				break
			}
			if source, target = path.Dir(source), path.Dir(target); writable[[2]string{source, target}] {
				return true
			}
		}
		return false
	})
}
