package main

import (
	"bufio"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/plan/render"
	"github.com/sandform/sandform/policy"
)

func (a *app) auditCommand() *cobra.Command {
	command := &cobra.Command{Use: "audit [CONTAINER...]", Short: "Check any Docker containers against the built-in policies and the CIS benchmark"}
	asJSON := jsonFlag(command)
	all := command.Flags().Bool("all", false, "check stopped containers too")
	command.RunE = func(command *cobra.Command, names []string) error {
		audit, err := sandform.Audit(command.Context(), names, *all)
		switch {
		case err != nil:
			return err
		case *asJSON:
			err = printJSON(audit)
		default:
			err = a.printAudit(audit)
		}
		if err == nil && audit.Failed > 0 {
			return exitCode(exitRefused)
		}
		return err
	}
	return command
}

func (a *app) printAudit(audit *policy.Audit) error {
	out, colour := bufio.NewWriter(os.Stdout), a.colour(os.Stdout)
	section := func(title string, findings []policy.Finding) {
		fmt.Fprintln(out, render.Bold.Paint(colour, printable.Line(title)))
		for _, finding := range findings {
			style, word, messages := render.Red, "fail", finding.Messages
			switch finding.Status {
			case plan.Warned:
				style, word = render.Yellow, "warn"
			case plan.Unknown:
				style, word, messages = render.Plain, "skip", []string{"The engine could not tell."}
			}
			for _, message := range messages {
				fmt.Fprintf(out, "  %s  %-21s %s\n", style.Paint(colour, word), finding.Policy, printable.Line(message))
			}
		}
		fmt.Fprintln(out)
	}
	if len(audit.Engine) > 0 {
		section("The engine", audit.Engine)
	}
	for _, c := range audit.Containers {
		title := fmt.Sprintf("%s (%s, %s)", c.Name, c.Image, c.State)
		if c.Address != "" {
			title += fmt.Sprintf(", labelled %s of the project %s", c.Address, c.Project)
		}
		section(title, c.Findings)
	}
	summary := fmt.Sprintf("Containers: %d. Checks: %d passed, %d warned, %d failed", len(audit.Containers), audit.Passed, audit.Warned, audit.Failed)
	if audit.Unchecked > 0 {
		summary += fmt.Sprintf(", %d skipped", audit.Unchecked)
	}
	fmt.Fprintln(out, render.Bold.Paint(colour, summary+"."))
	return out.Flush()
}
