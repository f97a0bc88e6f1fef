package main

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
)

func (a *app) doctorCommand() *cobra.Command {
	command := &cobra.Command{Use: "doctor", Short: "Check that this machine can plan and apply", Args: cobra.NoArgs}
	asJSON := jsonFlag(command)
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		found := sandform.Doctor(command.Context(), a.source)
		var rows [][]string
		var verdict error
		for _, diagnosis := range found {
			mark := "ok"
			if !diagnosis.OK {
				mark, verdict = "FAIL", exitCode(exitError)
			}
			rows = append(rows, []string{mark, diagnosis.Subject, diagnosis.Finding})
		}
		if *asJSON {
			return cmp.Or(printJSON(found), verdict)
		}
		return cmp.Or(printTable(rows), verdict)
	}
	return command
}
