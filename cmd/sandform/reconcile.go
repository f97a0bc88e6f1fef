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
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// planFlags are what the reconciling commands have in common.
type planFlags struct {
	options          plan.Options
	targets, replace []string
	locking          sandform.Locking
}

func (a *app) addCommonFlags(command *cobra.Command, f *planFlags) {
	command.Flags().IntVar(&f.options.Parallelism, "parallelism", plan.DefaultParallelism, "work on at most `N` resources at once")
	command.Flags().DurationVar(&f.locking.Timeout, "lock-timeout", 0, "wait this long for the project's lock, where one is taken")
	f.locking.Waiting = func(holder state.Holder) {
		a.progress.note(fmt.Sprintf("Waiting for the %s of %s (process %d).", holder.Operation, holder.Who, holder.PID))
	}
}

func (a *app) addTargetFlag(command *cobra.Command, f *planFlags) {
	a.addCommonFlags(command, f)
	command.Flags().StringArrayVar(&f.targets, "target", nil, "cover only `ADDRESS` and what it needs")
	_ = command.RegisterFlagCompletionFunc("target", a.completeAddresses) // it is defined just above
}

func (a *app) addPlanFlags(command *cobra.Command, f *planFlags) {
	a.addTargetFlag(command, f)
	command.Flags().BoolVar(&f.options.DestroyData, "destroy-data", false, "also delete the volumes that are no longer wanted")
	if !f.options.Destroy {
		command.Flags().BoolVar(&f.options.Destroy, "destroy", false, "destroy everything")
		command.Flags().StringArrayVar(&f.replace, "replace", nil, "replace `ADDRESS` even if it has not changed")
		_ = command.RegisterFlagCompletionFunc("replace", a.completeAddresses) // it is defined just above
	}
}

func (f *planFlags) parsed() (plan.Options, error) {
	f.options.Targets, f.options.Replace = addresses(f.targets), addresses(f.replace)
	switch {
	case f.options.Parallelism < 1:
		return f.options, errors.New("-parallelism must be 1 or more")
	case f.options.Destroy && len(f.replace) > 0:
		return f.options, errors.New("-replace and -destroy contradict each other; give one")
	}
	return f.options, nil
}

func addresses(names []string) (parsed []schema.Address) {
	for _, name := range names {
		parsed = append(parsed, schema.ParseAddress(name))
	}
	return parsed
}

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

func (a *app) baselineCommand() *cobra.Command {
	var f planFlags
	record := &cobra.Command{
		Use: "record [ADDRESS...]", Short: "Write baselines from disposable sandboxes", ValidArgsFunction: a.completeSandboxes,
		RunE: func(command *cobra.Command, args []string) error {
			options, err := a.applyOptions(&f)
			if err != nil {
				return err
			}
			ctx, stop := a.interruptible(command.Context())
			defer stop()
			written, err := sandform.RecordBaselines(ctx, a.source, addresses(args), options)
			a.sayWritten(written)
			return err
		},
	}
	a.addCommonFlags(record, &f)
	accept := &cobra.Command{
		Use: "accept [ADDRESS...]", Short: "Approve what is inside the live sandboxes", ValidArgsFunction: a.completeSandboxes,
		RunE: func(command *cobra.Command, args []string) error {
			written, err := sandform.AcceptBaselines(command.Context(), a.source, addresses(args))
			a.sayWritten(written)
			return err
		},
	}
	command := &cobra.Command{
		Use: "baseline", Short: "Record or accept what is approved inside sandboxes", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("say which: sandform baseline record, or sandform baseline accept")
		},
	}
	command.AddCommand(record, accept)
	return command
}
