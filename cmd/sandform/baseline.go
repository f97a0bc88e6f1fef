package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
)

func (a *app) baselineCommand() *cobra.Command {
	var f planFlags
	record := &cobra.Command{
		Use: "record [ADDRESS...]", Short: "Write baselines from disposable sandboxes", ValidArgsFunction: a.completeSandboxes,
		RunE: func(command *cobra.Command, args []string) error {
			options, err := a.applyOptions(&f)
			if err != nil {
				return err
			}
			ctx, stop := a.interruptible(command.Context())
			defer stop()
			written, err := sandform.RecordBaselines(ctx, a.source, addresses(args), options)
			a.sayWritten(written)
			return err
		},
	}
	a.addCommonFlags(record, &f)
	accept := &cobra.Command{
		Use: "accept [ADDRESS...]", Short: "Approve what is inside the live sandboxes", ValidArgsFunction: a.completeSandboxes,
		RunE: func(command *cobra.Command, args []string) error {
			written, err := sandform.AcceptBaselines(command.Context(), a.source, addresses(args))
			a.sayWritten(written)
			return err
		},
	}
	command := &cobra.Command{
		Use: "baseline", Short: "Record or accept what is approved inside sandboxes", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("say which: sandform baseline record, or sandform baseline accept")
		},
	}
	command.AddCommand(record, accept)
	return command
}
