package plan

import (
	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/schema"
)

// Starts reports whether the change makes or updates a sandbox that is to run.
func (c *Change) Starts() bool {
	return c.Desired.Sandbox != nil && c.Desired.Sandbox.Status == schema.StatusOK && (c.Action.Makes() || c.Action == Update)
}

// checkPushes refuses an image that its site could not pull, and a run there, which pushes nothing and probes nothing.
func (p *planner) checkPushes() {
	for _, c := range p.Changes {
		switch _, pulls := c.Site.Observer.(images.Publisher); {
		case pulls && p.oneShot && c.Desired.Sandbox != nil:
			p.refuse(c, "", "", `sandform run does not work on %s. Apply the sandbox and use exec, or give it runtime = "docker" or "process".`, c.Site.Name)
		case pulls && c.Desired.Image != nil && c.Image.Built && c.Desired.Image.Push == "":
			p.refuse(c, "", "", "The nodes of %s pull their images from a registry. Set push to one that they can reach.", c.Site.Name)
		}
	}
}
