package plan

import (
	"context"
	"slices"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// check finds what in the plan cannot be carried out.
func (p *planner) check(ctx context.Context) error {
	proposals := map[*Site][]sandbox.Proposal{}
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
		if c.Desired.Exists() && c.Action != NoOp && c.Desired.Image == nil {
			unnamed := c.Object == nil || c.Object.Name != c.Address.ObjectName(p.Config.Project.Name)
			proposals[c.Site] = append(proposals[c.Site], sandbox.Proposal{Address: c.Address, Spec: c.Desired, New: unnamed})
		}
	}
	p.checkVolumeWriters()

	for site, proposed := range proposals {
		objections, err := site.Observer.Check(ctx, proposed, func(address schema.Address) bool {
			c := p.byKey[key{site.Name, address}]
			return c == nil && p.objects[key{site.Name, address}] == nil || c != nil && (c.Action != NoOp || c.Object == nil)
		})
		if err != nil {
			return err
		}
		for _, objection := range objections {
			p.refuse(p.byKey[key{site.Name, objection.Address}], objection.Field, "", "%s", objection.Reason)
		}
	}
	return nil
}

// checkVolumeWriters refuses two users writing one volume, which can belong to only one.
func (p *planner) checkVolumeWriters() {
	writers := map[key]*Change{}
	for _, c := range p.Changes {
		s := c.Desired.Sandbox
		if s == nil || slices.Contains(c.Unknown, "user") {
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
