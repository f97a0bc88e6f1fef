package main

import (
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/internal/attach"
	"github.com/sandform/sandform/sandbox"
)

func (a *app) execCommand() *cobra.Command {
	var run sandbox.Command
	command := &cobra.Command{
		Use: "exec NAME -- COMMAND [ARGUMENT...]", Short: "Run a command in a sandbox, and exit with its code",
		Annotations: map[string]string{passesExitCode: "yes"}, ValidArgsFunction: a.completeSandboxes,
		Args: func(command *cobra.Command, args []string) error {
			if dash := command.ArgsLenAtDash(); len(args) < 2 || dash == 0 || dash > 1 {
				return errors.New("name a sandbox and a command: sandform exec NAME -- COMMAND")
			}
			return nil
		},
	}
	flags := command.Flags()
	flags.DurationVar(&run.Timeout, "timeout", 0, "end the command after this long, and exit with 124")
	flags.StringArrayVar(&run.Env, "env", nil, "set a variable, as `NAME=VALUE`")
	flags.StringVar(&run.Workdir, "workdir", "", "run in `DIR`")
	tty := flags.BoolP("tty", "t", false, "give the command a terminal (default: when stdin and stdout are one)")
	stdin := flags.BoolP("stdin", "i", true, "pass stdin to the command")

	command.RunE = a.onProject(func(command *cobra.Command, project *sandform.Project, args []string) error {
		box, err := project.Sandbox(args[0])
		if err != nil {
			return err
		}
		for _, entry := range run.Env {
			if strings.IndexByte(entry, '=') < 1 {
				return errors.New("write -env NAME=VALUE")
			}
		}
		if run.Timeout < 0 {
			return errors.New("-timeout cannot be negative")
		}
		if run.Args = args[1:]; *stdin {
			run.Stdin = os.Stdin
		}
		var attached attach.Attachment
		attached.RelaySignals(&run)
		if *tty || !flags.Changed("tty") && *stdin && attach.OnTerminal() {
			attached.RelayTerminal(&run, false)
		} else {
			stdout, flushOut := untrusted(os.Stdout)
			defer flushOut()
			stderr, flushErr := untrusted(os.Stderr)
			defer flushErr()
			run.Stdout, run.Stderr = stdout, stderr
		}
		code, err := box.Exec(command.Context(), run)
		attached.Detach()
		return passOn(attached.Outcome(code, err))
	})
	return command
}
