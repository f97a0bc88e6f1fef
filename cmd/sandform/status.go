package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/sandbox"
)

// onProject adapts a command that works on what has been applied.
func (a *app) onProject(do func(command *cobra.Command, project *sandform.Project, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		project, err := sandform.Open(command.Context(), a.source)
		if err != nil {
			return err
		}
		defer project.Close()
		return do(command, project, args)
	}
}

func (a *app) statusCommand() *cobra.Command {
	command := &cobra.Command{Use: "status", Short: "List the project's objects and their state", Args: cobra.NoArgs}
	asJSON := jsonFlag(command)
	command.RunE = a.onProject(func(_ *cobra.Command, project *sandform.Project, _ []string) error {
		resources, strays := project.Resources(), append([]sandbox.Stray{}, project.Strays()...)
		if *asJSON {
			return printJSON(struct {
				Resources []sandform.Resource `json:"resources"`
				Strays    []sandbox.Stray     `json:"strays"`
			}{resources, strays})
		}
		rows := [][]string{{"ADDRESS", "STATE", "SITE", "NAME", "PORTS", "LIMITS BY"}}
		for _, r := range resources {
			var ports []string
			if r.Recorded != nil && r.Recorded.Sandbox != nil {
				for _, port := range r.Recorded.Sandbox.Network.Publish {
					ports = append(ports, string(port))
				}
			}
			rows = append(rows, []string{string(r.Address), r.State, r.Site, r.Name, strings.Join(ports, " "), r.Limits})
		}
		for _, stray := range strays {
			rows = append(rows, []string{"-", "stray", "", stray.Name})
		}
		if len(rows) == 1 {
			rows = [][]string{{"Nothing is applied."}}
		}
		return printTable(rows)
	})
	return command
}
