package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/sandbox"
)

func (a *app) logsCommand() *cobra.Command {
	var request sandbox.LogRequest
	var network bool
	command := &cobra.Command{
		Use: "logs NAME", Short: "Print what a sandbox has printed", Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeSandboxes,
		RunE: a.onProject(func(command *cobra.Command, project *sandform.Project, args []string) error {
			box, err := project.Sandbox(args[0])
			if err != nil {
				return err
			}
			if network {
				return printNetworkLog(command.Context(), box, request)
			}
			stdout, flushOut := untrusted(os.Stdout)
			defer flushOut()
			stderr, flushErr := untrusted(os.Stderr)
			defer flushErr()
			request.Stdout, request.Stderr = stdout, stderr
			return box.Logs(command.Context(), request)
		}),
	}
	command.Flags().BoolVarP(&request.Follow, "follow", "f", false, "keep printing")
	command.Flags().BoolVar(&network, "network", false, "list the connections that were allowed and refused instead")
	command.Flags().IntVar(&request.Tail, "tail", -1, "print only the last `N` lines")
	command.Flags().BoolVar(&request.Timestamps, "timestamps", false, "start each line with its time")
	return command
}
