package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/plan/approval"
	"github.com/sandform/sandform/plan/planfile"
	"github.com/sandform/sandform/schema"
)

func (a *app) approveCommand() *cobra.Command {
	var (
		f           planFlags
		options     sandform.ApproveOptions
		autoApprove bool
	)
	command := &cobra.Command{Use: "approve [FILE]", Short: "Sign the changes that need approval, of the plan or of a saved one", Args: cobra.MaximumNArgs(1)}
	command.RunE = func(command *cobra.Command, args []string) error {
		ctx := command.Context()
		switch {
		case options.Key == "":
			return errors.New("say which SSH key signs: -key=~/.ssh/id_ed25519, or its .pub file if an agent has it")
		case options.Lasts <= 0:
			return errors.New("-expires must be more than zero")
		}
		if rest, inHome := strings.CutPrefix(options.Key, "~/"); inHome { // no shell expands it after an equals sign
			home, _ := os.UserHomeDir()
			options.Key = filepath.Join(home, rest)
		}
		options.Key = a.path(options.Key)
		document, rule, err := a.planToApprove(ctx, &f, args)
		if err != nil {
			return err
		}
		options.Confirm = func(signed *plan.Document) error {
			if err := a.printAs(formatText, signed); err != nil || autoApprove {
				return err
			}
			return a.confirm(ctx, "Sign these changes to "+signed.Project+"?")
		}
		written, err := sandform.Approve(ctx, a.source, document, options)
		if errors.Is(err, sandform.ErrNothingToApprove) {
			a.say("Nothing in the plan needs approval.")
			return nil
		}
		if a.sayWritten(written); err == nil && rule != nil {
			if doubt := approval.CheckSigner(ctx, written[0], rule); doubt != nil {
				fmt.Fprintln(os.Stderr, "Warning: this approval may not count:", printable.Line(doubt.Error()))
			}
		}
		return err
	}
	a.addPlanFlags(command, &f)
	command.Flags().BoolVar(&f.options.Rollback, "rollback", false, "approve what sandform rollback would do")
	command.Flags().StringVar(&options.Key, "key", "", "sign with the SSH key in `FILE`, or through the agent for a public key")
	command.Flags().DurationVar(&options.Lasts, "expires", 7*24*time.Hour, "how long the approval can be used")
	command.Flags().BoolVar(&autoApprove, "auto-approve", false, "do not ask first")
	return command
}

// planToApprove also returns the rule in force, if it can tell. For a saved plan, which needs no engine, the checkout's stands in.
func (a *app) planToApprove(ctx context.Context, f *planFlags, args []string) (document *plan.Document, rule *schema.Approval, err error) {
	if len(args) > 0 {
		saved, err := planfile.Read(a.path(args[0]))
		if err != nil {
			return nil, nil, err
		}
		if config, err := sandform.Validate(a.source); err == nil {
			rule = config.Approval
		}
		return saved.Document, rule, nil
	}
	options, err := f.parsed()
	if err != nil {
		return nil, nil, err
	}
	review, err := sandform.Plan(ctx, a.source, options)
	if err != nil {
		return nil, nil, err
	}
	if err := review.Err(); err != nil {
		return nil, nil, errors.Join(a.showReview(review, formatText, review.Document()), err)
	}
	return review.Document(), review.Plan.Rule(), nil
}
