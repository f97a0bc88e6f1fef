package plan

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// AppliedOutputs returns those of the last apply, which a site that is new to the project lacks.
func (p *Plan) AppliedOutputs() map[string]state.Output {
	for _, site := range p.Sites {
		if site.Record.Serial > 0 {
			return site.Record.Outputs
		}
	}
	return nil
}

// sharesMachine reports whether two sites may have one set of ports.
func (s *Site) sharesMachine(other *Site) bool { return s == other || s.machine() == other.machine() }

func (s *Site) machine() string {
	if s.Observer.Host().Shared {
		name, _ := os.Hostname() // with none, the sites here still agree
		return name
	}
	if named, tells := s.Observer.(interface{ Machine() string }); tells {
		return named.Machine()
	}
	return s.Name
}

// changing returns a change to the resource, at any site.
func (p *planner) changing(address schema.Address) *Change {
	for _, site := range p.Sites {
		if c := p.byKey[key{site.Name, address}]; c != nil && c.Action != NoOp {
			return c
		}
	}
	return nil
}

// successor returns the change that wants, at another site, what a change leaves behind.
func (p *planner) successor(old *Change) *Change {
	if old.Object == nil || old.Desired.Exists() || old.Leftover {
		return nil
	}
	for _, address := range []schema.Address{old.Address, destination(p.Config.Moves, old.Address)} {
		for _, site := range p.Sites {
			if c := p.byKey[key{site.Name, address}]; site != old.Site && c != nil && c.Desired.Exists() {
				return c
			}
		}
	}
	return nil
}

// newSites describes a resource's coming to a site where it was not.
func newSites(before, after []string) []schema.Difference {
	if !slices.ContainsFunc(after, func(site string) bool { return !slices.Contains(before, site) }) {
		return nil
	}
	spell := func(sites []string) string { return strconv.Quote(strings.Join(sites, ", ")) }
	return []schema.Difference{{Path: "site", Before: spell(before), After: spell(after), Replaces: true, Access: schema.Widens}}
}

// pairAcrossSites finds the sandboxes that move, so that each old one serves until its successor has passed.
func (p *planner) pairAcrossSites() {
	if len(p.Sites) < 2 {
		return
	}
	holders := map[uint16][]*Change{}
	for _, old := range p.Changes {
		c := p.successor(old)
		if c == nil || old.Action != Delete || old.Actual.Sandbox == nil {
			continue
		}
		if c.Action.Makes() {
			c.Access, c.Notes = schema.Widens, append(c.Notes, "it moves here from "+old.Site.Name)
		}
		if used := p.remade(old); len(used) > 0 {
			old.Notes = append(old.Notes, "it is removed first, since "+string(used[0])+" is moved or made anew")
			continue
		}
		old.To, c.From = c, old
		old.Notes = append(old.Notes, "it goes once the one on "+c.Site.Name+" is ready")
		for _, port := range old.Actual.Sandbox.Network.Publish {
			host, _, _ := port.Split()
			holders[host.Port()] = append(holders[host.Port()], old)
		}
	}
	for _, c := range p.Changes {
		if c.Desired.Sandbox == nil || !c.Action.Makes() {
			continue
		}
		for _, port := range c.Desired.Sandbox.Network.Publish {
			host, _, _ := port.Split()
			for _, old := range holders[host.Port()] {
				if slices.ContainsFunc(old.Actual.Sandbox.Network.Publish, port.Collides) && old.Site.sharesMachine(c.Site) && !slices.Contains(c.Displaces, old) {
					c.Displaces = append(c.Displaces, old)
					old.Notes = append(old.Notes, "it is stopped before that, to free the port "+host.String())
				}
			}
		}
	}
}

// checkDepartures refuses to leave data behind, and holds prevent_destroy at the site that a resource leaves.
func (p *planner) checkDepartures() {
	if len(p.Sites) < 2 {
		return
	}
	protected := map[schema.Address]*schema.Resource{}
	for _, r := range p.Config.Resources {
		if r.Lifecycle.PreventDestroy && r.Spec.Image == nil {
			protected[r.Address] = r
		}
	}
	for _, old := range p.Changes {
		if r := protected[destination(p.Config.Moves, old.Address)]; r != nil && old.Resource == nil && old.Action == Delete && !old.Leftover {
			p.report.Fail(r.Where("", ""), "Cannot destroy "+string(r.Address),
				"The plan would delete it from %s, and it has prevent_destroy. Remove that, or keep it at that site.", old.Site.Name)
		}
		// One that is at both sites may be empty at the new, unless an apply has already settled that.
		if c := p.successor(old); c != nil && old.Kept && (c.Action == Create || old.Entry == nil || !old.Entry.Kept) {
			p.refuse(c, "site", "", "Its data is on %s, and would not come along to %s. To delete that data, add -destroy-data. "+
				"To keep it where it is, give the new volume another name.", old.Site.Name, c.Site.Name)
		}
	}
}
