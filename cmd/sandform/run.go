package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/internal/attach"
	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/internal/textfile"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/plan/render"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/egress"
	"github.com/sandform/sandform/sandbox/hostfs"
	"github.com/sandform/sandform/schema"
)

func (a *app) runCommand() *cobra.Command {
	return a.oneShotCommand(&cobra.Command{
		Use: "run [NAME] [-- COMMAND [ARGUMENT...]]", Short: "Run a command in a new sandbox, and exit with its code",
	}, nil)
}

func (a *app) shellCommand() *cobra.Command {
	command := a.oneShotCommand(&cobra.Command{Use: "shell [NAME]", Short: "Run a shell in a new sandbox, or a REPL in a JavaScript one"}, sandbox.Shell())
	inNew := command.RunE
	command.RunE = func(command *cobra.Command, args []string) error {
		hasRules := false
		command.LocalNonPersistentFlags().VisitAll(func(flag *pflag.Flag) { hasRules = hasRules || flag.Changed })
		if hasRules || len(args) > 1 || command.ArgsLenAtDash() >= 0 {
			return inNew(command, args)
		}
		script, err := sandform.OpenScript(command.Context(), a.source, append(args, string(schema.DefaultSandbox))[0])
		if err != nil { // a new sandbox needs no record, and says what else is wrong
			return inNew(command, args)
		}
		var attached attach.Attachment
		var streams sandbox.Command
		detach := attached.Everything(&streams)
		code, err := script.Shell(command.Context(), streams)
		detach()
		return passOn(attached.Outcome(code, err))
	}
	return command
}

func (a *app) oneShotCommand(command *cobra.Command, fixed []string) *cobra.Command {
	var (
		rules     schema.Run
		timeout   time.Duration
		learnInto string
		trust     bool
	)
	flags := command.Flags()
	flags.StringArrayVar(&rules.Read, "read", nil, "let it read `PATH`")
	flags.StringArrayVar(&rules.Write, "write", nil, "let it read and write `PATH`")
	flags.StringArrayVar(&rules.Env, "env", nil, "set a variable, as `NAME=VALUE`, or pass one on by its name")
	flags.StringVar(&rules.Image, "image", "", "run in `IMAGE`")
	flags.StringArrayVar(&rules.Set, "set", nil, "set an attribute, as `ATTRIBUTE=VALUE`; a list is added to")
	flags.DurationVar(&timeout, "timeout", 0, "end the command after this long, and exit with 124")
	flags.StringArrayVar(&rules.Allow, "allow", nil, "let it reach `HOST:PORT`")
	flags.BoolVar(&trust, "trust", false, "with no configuration, trust the rules beside the script as they are now")
	flags.StringVar(&learnInto, "learn", "", "watch the command, and add what it uses to its rules; a new sandbox goes into `FILE`")
	flags.Lookup("learn").NoOptDefVal = usualFile
	command.Annotations, command.ValidArgsFunction = map[string]string{passesExitCode: "yes"}, a.completeSandboxes

	command.RunE = func(command *cobra.Command, args []string) (err error) {
		names := args
		if dash := command.ArgsLenAtDash(); dash >= 0 {
			names, rules.Command = args[:dash], args[dash:]
		}
		switch {
		case len(names) > 1 || fixed != nil && len(rules.Command) > 0:
			return errors.New("write sandform " + command.Use)
		case slices.Contains(rules.Read, "") || slices.Contains(rules.Write, ""): // as from a variable that is not set
			return errors.New("a path cannot be empty")
		case timeout < 0:
			return errors.New("-timeout cannot be negative")
		case fixed != nil:
			rules.Command = fixed
		}
		rules.Arguments = a.scriptArguments
		rules.Address = append(addresses(names), schema.DefaultSandbox)[0]
		if rules.Dir, err = os.Getwd(); err != nil {
			return fmt.Errorf("the working directory is gone: %w", err)
		}
		rules.Dir = hostfs.Real(rules.Dir)
		_, unconfigured := a.source.Find()
		var attached attach.Attachment
		offered := false
		var tried []egress.Entry
		options := sandform.RunOptions{
			Rules: rules, Progress: newProgress(os.Stderr, a.colour(os.Stderr)).show, Show: a.showRefusal,
			Trust: func(offer sandform.Offer) error { offered = true; return a.askTrust(offer, trust) },
			Attach: func(run *sandbox.Command) func() {
				run.Timeout, run.Tried = timeout, func(entries []egress.Entry) { tried = entries }
				return attached.Everything(run)
			},
		}
		if learnInto != "" {
			if learnInto == usualFile {
				learnInto = ""
			}
			learnt, err := sandform.Learn(command.Context(), a.source, learnInto, options)
			if err != nil {
				return err
			}
			summarise(learnt)
			return passOn(attached.Outcome(learnt.Code, nil))
		}
		code, err := sandform.Run(command.Context(), a.source, options)
		printRefusals(tried)
		if code != 0 && errors.Is(unconfigured, schema.ErrNoConfiguration) && isTerminal(os.Stderr) && !offered {
			fmt.Fprintln(os.Stderr, "sandform: there are no rules here, so that ran closed. If you trust it, add -learn to have rules written from what it uses.")
		}
		a.warnOfPlanting(unconfigured, rules)
		return passOn(attached.Outcome(code, err))
	}
	return command
}

// askTrust shows a script's own rules, and returns nil if the user trusts them.
func (a *app) askTrust(offer sandform.Offer, trusted bool) error {
	fmt.Fprintln(os.Stderr, printable.Line(shortPath(offer.Script)), "comes with rules of its own.")
	for _, file := range offer.Files {
		if file.Text == nil {
			fmt.Fprintf(os.Stderr, "\nThey read %s.\n", printable.Line(shortPath(file.Path)))
			continue
		}
		fmt.Fprintf(os.Stderr, "\n%s:\n", printable.Line(shortPath(file.Path)))
		for line := range strings.Lines(string(file.Text)) {
			fmt.Fprintln(os.Stderr, "  |", printable.Line(strings.TrimSuffix(strings.ReplaceAll(line, "\t", "  "), "\n")))
		}
	}
	if fmt.Fprintln(os.Stderr); trusted {
		return nil
	} else if a.source.Ask == nil {
		return fmt.Errorf("%w; read them, and then add -trust", sandform.ErrUntrusted)
	}
	fmt.Fprint(os.Stderr, "Run it under these rules, now and until they change? Type yes to go on: ")
	if answer, _ := a.readLine(); !strings.EqualFold(strings.TrimSpace(answer), "yes") {
		return sandform.ErrUntrusted
	}
	return nil
}

// asScript recognises the command line that the kernel makes of a file that starts with #!/usr/bin/env -S sandform run -config.
// All that follows the file is for its command, and none of it is a flag of Sandform's.
func (a *app) asScript(args []string) []string {
	if len(args) < 3 || args[0] != "run" || strings.TrimLeft(args[1], "-") != "config" {
		return args
	}
	if text, err := textfile.Read(args[2]); err != nil || !bytes.HasPrefix(text, []byte("#!")) {
		return args
	}
	a.scriptArguments = args[3:]
	file, _ := filepath.Abs(args[2])                        // it has just been read
	return []string{"run", "--config=" + hostfs.Real(file)} // it may be a link in a folder of PATH
}

// showRefusal keeps stdout for the command.
func (a *app) showRefusal(review *sandform.Review) {
	if plan.Refuses(review.Checks) {
		_ = render.Checks(os.Stderr, review.Checks, a.colour(os.Stderr)) // the error follows, if it can
	}
}

// warnOfPlanting speaks up if a run with no configuration has left one, which the next run would obey.
func (a *app) warnOfPlanting(before error, rules schema.Run) {
	couldWrite := len(rules.Write) > 0 || slices.ContainsFunc(rules.Set, func(set string) bool { return strings.HasPrefix(set, "filesystem.write") })
	if !couldWrite || !errors.Is(before, schema.ErrNoConfiguration) {
		return
	}
	if location, err := a.source.Find(); err == nil {
		fmt.Fprintf(os.Stderr, "Warning: a configuration has appeared in %q during this run. Read it before you run again, as it will apply.\n", location.Dir)
	}
}
