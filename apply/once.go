package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/hostfs"
	"github.com/sandform/sandform/schema"
)

// Once carries out a plan of plan.OneShot: it gets the images, runs the sandbox's
// command, and returns that command's exit code. It takes no lock and records nothing.
func Once(ctx context.Context, p *plan.Plan, runtime sandbox.Runtime, attach func(*sandbox.Command) func(), options Options) (int, error) {
	if err := p.RequireSecrets(); err != nil {
		return 0, err
	}
	if slices.ContainsFunc(p.Changes, (*plan.Change).MustRealize) {
		a := newApplier(p, map[string]sandbox.Runtime{p.Sites[0].Name: runtime}, options)
		if err := a.makeImages(ctx); err != nil {
			return 0, err
		}
	}
	c := p.Changes[slices.IndexFunc(p.Changes, func(c *plan.Change) bool { return c.Desired.Sandbox != nil })]
	request := c.Request
	request.Spec = request.Spec.Clone()
	s := request.Spec.Sandbox
	var command sandbox.Command
	if command.Args = slices.Concat(s.Entrypoint, s.Command); len(command.Args) == 0 && s.Runtime != schema.RuntimeJS {
		return 0, fmt.Errorf("%s has no command; give one after --", c.Address)
	}
	s.Entrypoint, s.Command, s.Health = nil, nil, nil
	if err := errors.Join(hostfs.Prepare(request.Anchors, s.Filesystem.Binds), context.Cause(ctx)); err != nil {
		return 0, err
	}
	if attach != nil {
		defer attach(&command)()
	}
	command.Timeout = s.Limits.Shorter(command.Timeout)
	return runtime.Run(ctx, request, command)
}
