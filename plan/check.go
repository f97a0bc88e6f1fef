package plan

import (
	"context"
	"slices"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// check finds what in the plan cannot be carried out.
func (p *planner) check(ctx context.Context) error {
	proposals, proposed, vacated := map[*Site][]sandbox.Proposal{}, map[key]*Change{}, map[*Site][]schema.Port{}
	for _, c := range p.Changes {
		if c.Action == Delete && c.Actual.Sandbox != nil {
			vacated[c.Site] = append(vacated[c.Site], c.Actual.Sandbox.Network.Publish...)
		}
	}
	for _, c := range p.Changes {
		if c.Resource == nil {
			continue
		}
		if c.Resource.Lifecycle.PreventDestroy && (c.Action == Delete || c.Action == Replace) {
			p.report.Fail(c.Resource.Where("", ""), "Cannot destroy "+string(c.Address),
				"The plan would %s it, and it has prevent_destroy. Remove that, or narrow the plan with -target.", c.Action)
		}
		if c.Desired.Volume != nil && c.Action == Replace && !p.Options.DestroyData {
			p.refuse(c, "", "", "Replacing the volume %s would delete its data. To do that, add -destroy-data.", c.Object.Name)
		}
		if c.Desired.Exists() {
			p.report.Add(c.Resource.Postconditions(c.After())...)
		}
		if c.Desired.Exists() && c.Desired.Image == nil && (c.Action != NoOp || c.Object == nil) {
			proposals[c.Site], proposed[key{c.Site.Name, c.Address}] = append(proposals[c.Site], p.propose(c, vacated)), c
		}
	}
	p.checkVolumeWriters()
	p.orderRollouts()
	p.checkPushes()
	p.checkDepartures()

	for site, list := range proposals {
		objections, err := site.Observer.Check(ctx, list, func(address schema.Address) bool {
			c := p.byKey[key{site.Name, p.now(site, address)}]
			return !p.oneShot && (c == nil && p.objects[key{site.Name, address}] == nil || c != nil && (c.Action != NoOp || c.Object == nil))
		})
		if err != nil {
			return err
		}
		for _, objection := range objections {
			p.refuse(proposed[key{site.Name, objection.Address}], objection.Field, "", "%s", objection.Reason)
		}
	}
	return nil
}

// propose describes a change to its runtime, without the ports that are not its concern:
// those that a removal on its machine frees, and those of a sandbox that does not start now.
func (p *planner) propose(c *Change, vacated map[*Site][]schema.Port) sandbox.Proposal {
	unnamed := c.Twin == nil && c.Previous == "" && (c.Object == nil || c.Object.Name != c.Address.ObjectName(p.Config.Project.Name))
	proposal := sandbox.Proposal{Address: c.Address, Spec: c.Desired, New: unnamed && c.Action != NoOp && !p.oneShot, Sets: c.Resource.Sets}
	if s := c.Desired.Sandbox; s != nil && len(s.Network.Publish) > 0 {
		proposal.Spec = c.Desired.Clone()
		proposal.Spec.Sandbox.Network.Publish = slices.DeleteFunc(slices.Clone(s.Network.Publish), func(port schema.Port) bool {
			return c.Action == NoOp || slices.ContainsFunc(p.Sites, func(site *Site) bool {
				return slices.ContainsFunc(vacated[site], port.Collides) && site.sharesMachine(c.Site)
			})
		})
	}
	return proposal
}

// checkVolumeWriters refuses two users writing one volume, which can belong to only one.
func (p *planner) checkVolumeWriters() {
	writers := map[key]*Change{}
	for _, c := range p.Changes {
		s := c.Desired.Sandbox
		if s == nil || slices.Contains(c.Unknown, "user") || c.Site.Observer.Host().AsCaller {
			continue
		}
		for _, mount := range s.Mounts {
			if mount.Volume == "" || !mount.Writable {
				continue
			}
			at := key{c.Site.Name, schema.Address(mount.Volume)}
			if writers[at] == nil {
				writers[at] = c
			}
			first := writers[at].Desired.Sandbox.User
			uid, _, _ := s.User.IDs()
			if owner, _, _ := first.IDs(); owner != uid {
				p.refuse(c, "mount", mount.String(), "User %s could not write %s, which belongs to user %s of %s. Give both one user.",
					s.User, mount.Volume, first, writers[at].Address)
			}
		}
	}
}
