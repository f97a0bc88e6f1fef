package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
)

const (
	formatMermaid outputFormat = "mermaid"
	formatDOT     outputFormat = "dot"
)

func (a *app) graphCommand() *cobra.Command {
	command := &cobra.Command{Use: "graph", Short: "Draw who can reach what, by the configuration", Args: cobra.NoArgs}
	as := choiceFlag(command, formatMermaid, formatDOT)
	command.RunE = func(*cobra.Command, []string) error {
		graph, err := sandform.Graph(a.source)
		if err != nil {
			return err
		} else if *as == formatDOT {
			return graph.DOT(os.Stdout)
		}
		return graph.Mermaid(os.Stdout)
	}
	return command
}
