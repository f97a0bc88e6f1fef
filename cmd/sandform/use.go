package main

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/internal/attach"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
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

var insidePattern = regexp.MustCompile(`(?s)^([\w.-]+(?:\[.*?\])?):(.+)$`)

// inside splits NAME:PATH. A host path with a colon in it is written with a leading ./ or /.
func inside(arg string) (name, path string, ok bool) {
	match := insidePattern.FindStringSubmatch(arg)
	if match == nil || filepath.VolumeName(arg) != "" {
		return "", "", false
	}
	return match[1], match[2], true
}

func (a *app) cpCommand() *cobra.Command {
	return &cobra.Command{
		Use: "cp SOURCE DESTINATION", Short: "Copy to or from a sandbox; one side is NAME:PATH", Args: cobra.ExactArgs(2),
		RunE: a.onProject(func(command *cobra.Command, project *sandform.Project, args []string) error {
			fromName, fromPath, out := inside(args[0])
			toName, toPath, in := inside(args[1])
			if args[0] == "-" || args[1] == "-" {
				return errors.New("cp does not stream; use sandform exec NAME -- cat PATH")
			}
			if in == out {
				return errors.New("exactly one side must be NAME:PATH; write a host path that has a colon as ./PATH")
			}
			box, err := project.Sandbox(fromName + toName)
			switch {
			case err != nil:
				return err
			case in:
				return box.CopyIn(command.Context(), a.path(args[0]), toPath)
			}
			return box.CopyOut(command.Context(), fromPath, a.path(args[1]))
		}),
	}
}

// completeAddresses offers what the configuration declares. It asks no engine, so it is instant.
func (a *app) completeAddresses(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	var names []string
	if config, err := sandform.Validate(a.source); err == nil {
		for _, r := range config.Resources {
			names = append(names, string(r.Address.Block()), string(r.Address))
		}
	}
	return schema.SortSet(names), cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeSandboxes(command *cobra.Command, args []string, prefix string) (names []string, directive cobra.ShellCompDirective) {
	all, directive := a.completeAddresses(command, args, prefix)
	for _, address := range all {
		if schema.Address(address).Kind() == schema.KindSandbox && len(args) == 0 {
			names = append(names, strings.TrimPrefix(address, "sandbox."))
		}
	}
	return names, directive
}
