package main

import (
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

func (a *app) logsCommand() *cobra.Command {
	var request sandbox.LogRequest
	command := &cobra.Command{
		Use: "logs NAME", Short: "Print what a sandbox has printed", Args: cobra.ExactArgs(1), ValidArgsFunction: a.completeSandboxes,
		RunE: a.onProject(func(command *cobra.Command, project *sandform.Project, args []string) error {
			box, err := project.Sandbox(args[0])
			if err != nil {
				return err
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
		signals := make(chan os.Signal, 4)
		signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
		defer signal.Stop(signals)
		signal.Ignore(syscall.SIGPIPE) // a reader that has gone ends the command, not just this process
		if run.Args, run.Signals = args[1:], signals; *stdin {
			run.Stdin = os.Stdin
		}
		if *tty || !flags.Changed("tty") && *stdin && isTerminal(os.Stdin) && isTerminal(os.Stdout) {
			defer attachTerminal(&run)()
		} else {
			stdout, flushOut := untrusted(os.Stdout)
			defer flushOut()
			stderr, flushErr := untrusted(os.Stderr)
			defer flushErr()
			run.Stdout, run.Stderr = stdout, stderr
		}
		code, err := box.Exec(command.Context(), run)
		if errors.Is(err, syscall.EPIPE) {
			return exitCode(128 + syscall.SIGPIPE)
		} else if err == nil && code != 0 {
			return exitCode(code)
		}
		return err
	})
	return command
}

// attachTerminal hands the user's terminal to the command, and returns what takes it back.
func attachTerminal(run *sandbox.Command) (restore func()) {
	size := func() sandbox.Size {
		columns, rows, _ := term.GetSize(int(os.Stdout.Fd())) // zero leaves the default
		return sandbox.Size{Rows: rows, Columns: columns}
	}
	resized := make(chan sandbox.Size, 1)
	stopWatching := onResize(func() {
		select {
		case resized <- size():
		default:
		}
	})
	run.Terminal, run.Stdout, run.Stderr = &sandbox.Terminal{Size: size(), Resized: resized}, os.Stdout, os.Stderr
	if name := os.Getenv("TERM"); name != "" {
		run.Env = append([]string{"TERM=" + name}, run.Env...)
	}
	cooked, err := term.MakeRaw(int(os.Stdin.Fd()))
	return func() {
		if stopWatching(); err == nil {
			_ = term.Restore(int(os.Stdin.Fd()), cooked) // the terminal may be gone
		}
	}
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
		if name, found := strings.CutPrefix(address, "sandbox."); found && len(args) == 0 {
			names = append(names, name)
		}
	}
	return names, directive
}
