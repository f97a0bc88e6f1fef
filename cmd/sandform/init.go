package main

import (
	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
)

func (a *app) initCommand() *cobra.Command {
	var options sandform.InitOptions
	command := &cobra.Command{
		Use: "init", Short: "Write a project if there is none, and pin its images", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			written, err := sandform.Init(command.Context(), a.source, options)
			if a.sayWritten(written); err == nil {
				a.say("Ready. Next: sandform plan")
			}
			return err
		},
	}
	command.Flags().StringVar(&options.Runtime, "runtime", "", "the `RUNTIME` of a new project (default: process on Linux, and docker elsewhere or with -image)")
	command.Flags().StringVar(&options.Image, "image", "", "the `IMAGE` that a new project builds on")
	command.Flags().BoolVar(&options.Upgrade, "upgrade", false, "move the pins to what their references name now, and drop unused ones")
	_ = command.RegisterFlagCompletionFunc("runtime", cobra.FixedCompletions(sandform.Runtimes(), cobra.ShellCompDirectiveNoFileComp))
	return command
}
