package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
)

func (a *app) historyCommand() *cobra.Command {
	command := &cobra.Command{Use: "history", Short: "List the last applies", Args: cobra.NoArgs}
	asJSON := jsonFlag(command)
	command.RunE = a.onProject(func(_ *cobra.Command, project *sandform.Project, _ []string) error {
		events := project.History()
		if *asJSON {
			return printJSON(events)
		}
		if len(events) == 0 {
			a.say("Nothing has been applied.")
		}
		for _, event := range events {
			if event.Failed {
				event.Summary += "; stopped short"
			}
			a.say("%d  %s  %s  %s", event.Serial, event.Time.Format(time.RFC3339), event.Who, event.Summary)
			for _, change := range event.Changes {
				a.say("     %s", change)
			}
			for _, approver := range event.Approvers {
				a.say("     approved by %s", approver)
			}
		}
		return nil
	})
	return command
}
