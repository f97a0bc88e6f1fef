package main

import (
	"errors"
	"os"
	"runtime/debug"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/plan/render"
)

func (a *app) validateCommand() *cobra.Command {
	return &cobra.Command{
		Use: "validate", Short: "Check the configuration and judge it by its policies, with no engine", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			collectLessOften()
			config, err := sandform.Validate(a.source)
			if err != nil {
				return err
			}
			a.warn(config)
			checks := sandform.JudgeDeclared(config)
			// The built-ins alone are not worth a line unless they object.
			objects := slices.ContainsFunc(checks, func(c plan.Check) bool { return c.Status != plan.Pass && c.Status != plan.Unknown })
			if objects || len(config.Policies)+len(config.Packs) > 0 {
				if err := render.Verdicts(os.Stdout, checks, a.colour(os.Stdout)); err != nil {
					return err
				}
			}
			if plan.Refuses(checks) {
				a.complain(errors.New("a policy refused the configuration; change it, or add a waiver"))
				return exitCode(exitRefused)
			}
			a.say("The configuration is valid.")
			return nil
		},
	}
}

// collectLessOften suits a short command that evaluates much and keeps little. At Go's default, collecting is a quarter of its time.
func collectLessOften() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(300)
	}
}
