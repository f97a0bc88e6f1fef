package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/plan/render"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/egress"
	"github.com/sandform/sandform/sandbox/hostfs"
	"github.com/sandform/sandform/schema"
)

func (a *app) runCommand() *cobra.Command {
	return a.oneShotCommand(&cobra.Command{
		Use: "run [NAME] [-- COMMAND [ARGUMENT...]]", Short: "Run a command in a new sandbox, and exit with its code",
	}, nil)
}

func (a *app) shellCommand() *cobra.Command {
	return a.oneShotCommand(&cobra.Command{Use: "shell [NAME]", Short: "Run a shell in a new sandbox"},
		[]string{"sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"})
}

func (a *app) oneShotCommand(command *cobra.Command, fixed []string) *cobra.Command {
	var (
		rules   schema.Run
		timeout time.Duration
	)
	flags := command.Flags()
	flags.StringArrayVar(&rules.Read, "read", nil, "let it read `PATH`")
	flags.StringArrayVar(&rules.Write, "write", nil, "let it read and write `PATH`")
	flags.StringArrayVar(&rules.Env, "env", nil, "set a variable, as `NAME=VALUE`, or pass one on by its name")
	flags.StringVar(&rules.Image, "image", "", "run in `IMAGE`")
	flags.StringArrayVar(&rules.Set, "set", nil, "set an attribute, as `ATTRIBUTE=VALUE`; a list is added to")
	flags.DurationVar(&timeout, "timeout", 0, "end the command after this long, and exit with 124")
	flags.StringArrayVar(&rules.Allow, "allow", nil, "let it reach `HOST:PORT`")
	command.Annotations, command.ValidArgsFunction = map[string]string{passesExitCode: "yes"}, a.completeSandboxes

	command.RunE = func(command *cobra.Command, args []string) (err error) {
		names := args
		if dash := command.ArgsLenAtDash(); dash >= 0 {
			names, rules.Command = args[:dash], args[dash:]
		}
		switch {
		case len(names) > 1 || fixed != nil && len(rules.Command) > 0:
			return errors.New("write sandform " + command.Use)
		case slices.Contains(rules.Read, "") || slices.Contains(rules.Write, ""): // as from a variable that is not set
			return errors.New("a path cannot be empty")
		case timeout < 0:
			return errors.New("-timeout cannot be negative")
		case fixed != nil:
			rules.Command = fixed
		}
		rules.Address = append(addresses(names), schema.DefaultSandbox)[0]
		if rules.Dir, err = os.Getwd(); err != nil {
			return fmt.Errorf("the working directory is gone: %w", err)
		}
		rules.Dir = hostfs.Real(rules.Dir)
		_, unconfigured := a.source.Find()
		var attached attachment
		var tried []egress.Entry
		code, err := sandform.Run(command.Context(), a.source, sandform.RunOptions{
			Rules: rules, Progress: newProgress(os.Stderr, a.colour(os.Stderr)).show, Show: a.showRefusal,
			Attach: func(run *sandbox.Command) func() {
				run.Stdin, run.Stdout, run.Stderr, run.Timeout = os.Stdin, os.Stdout, os.Stderr, timeout
				run.Tried = func(entries []egress.Entry) { tried = entries }
				if attached.relaySignals(run, userSignals...); onTerminal() {
					attached.relayTerminal(run, true)
				}
				return attached.detach
			},
		})
		printRefusals(tried)
		a.warnOfPlanting(unconfigured, rules)
		return attached.passOn(code, err)
	}
	return command
}

// showRefusal keeps stdout for the command.
func (a *app) showRefusal(review *sandform.Review) {
	if plan.Refuses(review.Checks) {
		_ = render.Checks(os.Stderr, review.Checks, a.colour(os.Stderr)) // the error follows, if it can
	}
}

// warnOfPlanting speaks up if a run with no configuration has left one, which the next run would obey.
func (a *app) warnOfPlanting(before error, rules schema.Run) {
	couldWrite := len(rules.Write) > 0 || slices.ContainsFunc(rules.Set, func(set string) bool { return strings.HasPrefix(set, "filesystem.write") })
	if !couldWrite || !errors.Is(before, schema.ErrNoConfiguration) {
		return
	}
	if location, err := a.source.Find(); err == nil {
		fmt.Fprintf(os.Stderr, "Warning: a configuration has appeared in %q during this run. Read it before you run again, as it will apply.\n", location.Dir)
	}
}
