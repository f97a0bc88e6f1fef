package plan

import (
	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/schema"
)

// Starts reports whether the change makes or updates a sandbox that is to run.
func (c *Change) Starts() bool {
	return c.Desired.Sandbox != nil && c.Desired.Sandbox.Status == schema.StatusOK && (c.Action.Makes() || c.Action == Update)
}

// checkPushes refuses an image that its site could not pull.
func (p *planner) checkPushes() {
	for _, c := range p.Changes {
		if _, pulls := c.Site.Observer.(images.Publisher); pulls && c.Desired.Image != nil && c.Image.Built && c.Desired.Image.Push == "" {
			p.refuse(c, "", "", "The nodes of %s pull their images from a registry. Set push to one that they can reach.", c.Site.Name)
		}
	}
}
