// Command sandform keeps sandboxes as code. It turns flags into calls of the
// root package, and their results into text.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
	_ "github.com/sandform/sandform/cmd/sandform/headstart"
	"github.com/sandform/sandform/sandbox"
)

// The exit codes.
const (
	exitError   = 1
	exitDiffers = 2
	exitRefused = 3
	exitTimeout = 124
	exitOwn     = 125 // Sandform's own failure, where the other codes are a command's
)

// exitCode ends the program with a code and no message.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

// passOn makes a command's outcome this program's.
func passOn(code int, err error) error {
	if err == nil && code != 0 {
		return exitCode(code)
	}
	return err
}

var errInterrupted = errors.New("interrupted")

func main() { os.Exit(run(os.Args[1:])) }

func run(args []string) int {
	a := newApp()
	root := a.commands()
	root.SetArgs(withTwoDashes(a.asScript(args)))
	command, err := root.ExecuteContextC(context.Background())
	if err == nil {
		return 0
	}
	if code, silent := errors.AsType[exitCode](err); silent {
		return int(code)
	}
	a.complain(err)
	switch passesThrough := command.Annotations[passesExitCode] != ""; {
	case passesThrough && errors.Is(err, sandbox.ErrTimeout):
		return exitTimeout
	case passesThrough:
		return exitOwn
	case errors.Is(err, sandform.ErrRefused), errors.Is(err, sandform.ErrUnapproved):
		return exitRefused
	}
	return exitError
}

// passesExitCode annotates a command that exits with the code of what it runs.
const passesExitCode = "passes exit code"

// withTwoDashes lets a long flag have one dash, as Terraform's do.
func withTwoDashes(args []string) []string {
	const shorthands = "-fhit"
	spelled := make([]string, len(args))
	for i, arg := range args {
		if arg == "--" {
			return append(spelled[:i], args[i:]...)
		}
		name, _, _ := strings.Cut(arg, "=")
		if len(name) > 2 && name[0] == '-' && name[1] >= 'a' && name[1] <= 'z' && strings.Trim(name, shorthands) != "" {
			arg = "-" + arg
		}
		spelled[i] = arg
	}
	return spelled
}

// interruptible returns a context that ends at the first Ctrl-C. The second ends the process.
func (a *app) interruptible(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE) // a closed pager must not leave a change half made
	go func() {
		select {
		case <-signals:
			signal.Stop(signals)
			a.progress.note("Interrupted: finishing or undoing what is in hand. Interrupt again to quit at once.")
			cancel(errInterrupted)
		case <-ctx.Done():
			signal.Stop(signals)
		}
	}()
	return ctx, func() { cancel(nil) }
}

func (a *app) commands() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use: "sandform", Short: "Sandboxes as code: plan, check and apply them, and notice when they drift.",
		Version: version(), SilenceErrors: true, SilenceUsage: true,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.source.Dir, "chdir", "", "use the configuration in `DIR`, and take file arguments as relative to it")
	flags.StringVar(&a.source.File, "config", "", "use `FILE` as the whole configuration")
	flags.StringArrayVar(&a.source.Vars, "var", nil, "set a variable, as `NAME=VALUE`")
	flags.StringArrayVar(&a.source.VarFiles, "var-file", nil, "set variables from `FILE`")
	flags.BoolVar(&a.input, "input", true, "ask for approval and for missing variables")
	flags.BoolVar(&a.noColor, "no-color", false, "print no colour")
	_ = root.MarkPersistentFlagDirname("chdir") // it is defined just above
	root.PersistentPreRun = func(*cobra.Command, []string) { a.configure() }
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		if command.Annotations[passesExitCode] != "" {
			return fmt.Errorf("%s; the command and its own flags go after --", strings.ReplaceAll(err.Error(), "--", "-"))
		}
		return fmt.Errorf("%s; see %s -help", strings.ReplaceAll(err.Error(), "--", "-"), command.CommandPath())
	})
	cobra.AddTemplateFunc("oneDash", func(usages string) string { return strings.ReplaceAll(usages, " --", "  -") })
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".FlagUsages |", ".FlagUsages | oneDash |"))

	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Write:", []*cobra.Command{a.initCommand(), a.validateCommand(), a.fmtCommand(), a.convertCommand()}},
		{"Reconcile:", []*cobra.Command{
			a.planCommand(), a.applyCommand(), a.destroyCommand(), a.driftCommand(), a.baselineCommand(), a.approveCommand(), a.rollbackCommand(),
		}},
		{"Look:", []*cobra.Command{
			a.showCommand(), a.statusCommand(), a.outputCommand(), a.historyCommand(), a.graphCommand(), a.logsCommand(),
			a.auditCommand(), a.doctorCommand(), a.versionCommand(),
		}},
		{"Use:", []*cobra.Command{a.runCommand(), a.shellCommand(), a.execCommand(), a.cpCommand()}},
		{"JavaScript:", a.javaScriptCommands()},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, command := range group.commands {
			command.GroupID = group.title
			root.AddCommand(command)
		}
	}
	return root
}
