package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/plan/planfile"
)

func (a *app) applyCommand() *cobra.Command {
	return a.changeCommand(&cobra.Command{
		Use: "apply [FILE]", Short: "Carry out the plan, or a saved one", Args: cobra.MaximumNArgs(1),
	}, plan.Options{})
}

func (a *app) destroyCommand() *cobra.Command {
	return a.changeCommand(&cobra.Command{
		Use: "destroy", Short: "Remove all that the project made, except its data", Args: cobra.NoArgs,
	}, plan.Options{Destroy: true})
}

func (a *app) rollbackCommand() *cobra.Command {
	return a.changeCommand(&cobra.Command{
		Use: "rollback", Short: "Return to what was applied before the last change", Args: cobra.NoArgs,
	}, plan.Options{Rollback: true})
}

func (a *app) changeCommand(command *cobra.Command, preset plan.Options) *cobra.Command {
	f, autoApprove := planFlags{options: preset}, false
	a.addPlanFlags(command, &f)
	command.Flags().BoolVar(&autoApprove, "auto-approve", false, "do not ask first")
	command.RunE = func(command *cobra.Command, args []string) error {
		options, err := a.applyOptions(&f)
		if err != nil {
			return err
		}
		if len(args) > 0 {
			if o := options.Plan; len(o.Targets)+len(o.Replace) > 0 || o.Destroy || o.DestroyData {
				return errors.New("a saved plan has its own -target, -replace, -destroy and -destroy-data; give them to plan")
			}
			if options.Saved, err = planfile.Read(a.path(args[0])); err != nil {
				return err
			}
		} else if !autoApprove {
			options.Approve = func(ctx context.Context, _ *sandform.Review) error { return a.confirm(ctx, "Carry out this plan?") }
		}
		return a.apply(command.Context(), options)
	}
	return command
}

func (a *app) applyOptions(f *planFlags) (sandform.ApplyOptions, error) {
	options, err := f.parsed()
	return sandform.ApplyOptions{Plan: options, Locking: f.locking, Progress: a.progress.show, Show: func(review *sandform.Review) {
		_ = a.showReview(review, formatText, review.Document()) // an apply does not stop for want of a reader
	}}, err
}

func (a *app) apply(ctx context.Context, options sandform.ApplyOptions) error {
	ctx, stop := a.interruptible(ctx)
	defer stop()
	result, err := sandform.Apply(ctx, a.source, options)
	if result == nil {
		return err
	}
	a.sayWritten(result.Written)
	outcome, t := "Applied", result.Totals
	if err != nil {
		outcome = "Stopped short"
	}
	a.say("%s: %d added, %d changed, %d destroyed.", outcome, t.Add, t.Change, t.Destroy)
	if err == nil && len(result.Outputs) > 0 {
		a.say("")
		a.sayOutputs(result.Outputs)
	}
	return err
}
