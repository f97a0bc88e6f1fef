package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/plan/planfile"
	"github.com/sandform/sandform/plan/render"
)

// showReview leaves out the text of a plan that has mistakes and no refusal: the mistakes say it all.
func (a *app) showReview(review *sandform.Review, as outputFormat, document *plan.Document) error {
	a.warn(review.Plan.Config)
	if document.Errored && !plan.Refuses(review.Checks) && as == formatText {
		return nil
	}
	return a.printAs(as, document)
}

func (a *app) reviewAs(ctx context.Context, as outputFormat, f *planFlags) (*sandform.Review, *plan.Document, error) {
	options, err := f.parsed()
	if err != nil {
		return nil, nil, err
	}
	review, err := sandform.Plan(ctx, a.source, options)
	if err != nil {
		return nil, nil, err
	}
	document := review.Document()
	return review, document, errors.Join(a.showReview(review, as, document), review.Err())
}

func (a *app) planCommand() *cobra.Command {
	var (
		f            planFlags
		out, against string
		detailed     bool
	)
	command := &cobra.Command{Use: "plan", Short: "Show what apply would change, and judge it by the policies", Args: cobra.NoArgs}
	as := formatFlags(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		if command.Flags().Changed("against") {
			return a.planAgainst(command, against, *as, detailed)
		}
		review, document, err := a.reviewAs(command.Context(), *as, &f)
		if err != nil {
			return err
		}
		if out != "" {
			if err := planfile.New(review.Plan, document).Write(a.path(out)); err != nil {
				return err
			}
			if *as == formatText {
				a.say("Saved. To carry out exactly this: sandform apply %s", out)
			}
		}
		if detailed && review.Plan.Differs() {
			return exitCode(exitDiffers)
		}
		return nil
	}
	a.addPlanFlags(command, &f)
	command.Flags().BoolVar(&f.options.Rollback, "rollback", false, "plan what sandform rollback would do")
	command.Flags().StringVar(&out, "out", "", "save the plan to `FILE`")
	command.Flags().StringVar(&against, "against", "", "compare HEAD with the commit `GIT_REF`, and ask no engine")
	command.Flags().BoolVar(&detailed, "detailed-exitcode", false, "exit with 2 if anything differs")
	return command
}

func (a *app) planAgainst(command *cobra.Command, ref string, as outputFormat, detailed bool) error {
	if ref == "" { // most likely a CI variable that is not set
		return errors.New("-against needs a git ref, such as origin/main")
	}
	for _, flag := range []string{"out", "target", "replace", "destroy", "destroy-data", "rollback"} {
		if command.Flags().Changed(flag) {
			return fmt.Errorf("-against compares two commits and plans no apply, so it takes no -%s", flag)
		}
	}
	document, err := sandform.Against(command.Context(), a.source, ref)
	if document == nil {
		return err
	}
	switch err = errors.Join(a.printAs(as, document), err); {
	case err != nil:
		return err
	case plan.Refuses(document.Checks):
		return sandform.ErrRefused
	case document.Errored:
		return exitCode(exitError)
	case detailed && render.HasChanges(document):
		return exitCode(exitDiffers)
	}
	return nil
}

func (a *app) driftCommand() *cobra.Command {
	f := planFlags{options: plan.Options{DriftOnly: true}}
	command := &cobra.Command{Use: "drift", Short: "Exit with 2 if anything has moved since it was applied", Args: cobra.NoArgs}
	as := formatFlags(command)
	watch := command.Flags().Bool("watch", false, "keep looking, and print each finding once, until interrupted")
	interval := command.Flags().Duration("interval", sandform.DefaultWatchInterval, "with -watch, look at least this often")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if *watch {
			return a.watch(command.Context(), *as, &f, *interval)
		} else if command.Flags().Changed("interval") {
			return errors.New("-interval needs -watch")
		}
		review, _, err := a.reviewAs(command.Context(), *as, &f)
		if err == nil && review.Plan.Drifted() {
			return exitCode(exitDiffers)
		}
		return err
	}
	a.addTargetFlag(command, &f)
	return command
}
