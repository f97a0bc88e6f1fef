package sandform

import (
	"context"
	"slices"

	"github.com/sandform/sandform/apply"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/hostfs"
	"github.com/sandform/sandform/schema"
)

// RunOptions say what to run once.
type RunOptions struct {
	Rules schema.Run
	// Attach is called once the sandbox has passed its policies and has its image. It gives
	// the command its streams; the arguments come from the rules. detach is called at the end.
	Attach func(command *sandbox.Command) (detach func())
	// Trust is asked about the rules beside a script, where there are no others. With none, or an error, nothing runs.
	Trust func(Offer) error
	// Show and Progress are as for Apply. Show is called only for a refusal.
	Show     func(*Review)
	Progress func(apply.Event)
}

// Run runs a command in a new sandbox, straight from the configuration, or in a bare one where there is none.
// It returns the command's exit code, takes no lock, and leaves nothing but images and the data in volumes.
func Run(ctx context.Context, source Source, options RunOptions) (int, error) {
	code, _, err := run(ctx, source, options)
	return code, err
}

// run also returns the sandbox as it was planned.
func run(ctx context.Context, source Source, options RunOptions) (int, *schema.Sandbox, error) {
	config, err := source.loadRun(&options.Rules, options.Trust)
	if err != nil {
		return 0, nil, err
	}
	if err := hostfs.MakeOutputs(config.Anchors, config.OneShot.Spec.Sandbox); err != nil {
		return 0, nil, err
	}
	runtime, err := routeTo(config, config.OneShot.Site).connect(ctx)
	if err != nil {
		return 0, nil, err
	}
	defer runtime.Close()
	if err := refuseUngated(ctx, config, runtime); err != nil {
		return 0, nil, err
	}
	p, err := plan.OneShot(ctx, config, runtime)
	if err != nil {
		return 0, nil, err
	}
	running := ApplyOptions{Show: options.Show, Progress: options.Progress}.forRun(&Review{Plan: p})
	if p.Approval != nil {
		return 0, nil, unapprovedRun(p.Approval)
	}
	if err := running.Judge(ctx, p); err != nil {
		return 0, nil, err
	}
	code, err := apply.Once(ctx, p, runtime, options.Attach, running)
	return code, p.Changes[slices.IndexFunc(p.Changes, func(c *plan.Change) bool { return c.Desired.Sandbox != nil })].Desired.Sandbox, err
}
