package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/internal/textfile"
)

func (a *app) javaScriptCommands() []*cobra.Command {
	return []*cobra.Command{a.evalCommand(), a.sendCommand(), a.attachCommand(), a.snapshotCommand(), a.restoreCommand()}
}

// onScript makes a command that works on the JavaScript sandbox that its first argument names. What the guest says goes to stderr.
func (a *app) onScript(use, short string, count int, do func(ctx context.Context, script *sandform.Script, args []string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, ValidArgsFunction: a.completeSandboxes,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != count {
				return errors.New("write sandform " + use)
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error {
			script, err := sandform.OpenScript(command.Context(), a.source, args[0])
			if err != nil {
				return err
			}
			return do(command.Context(), script.With(sandform.PrintingHost(func(text string) { fmt.Fprintln(os.Stderr, printable.Text(text)) })), args[1:])
		},
	}
}

func (a *app) evalCommand() *cobra.Command {
	return a.onScript("eval NAME SOURCE", "Evaluate JavaScript in a sandbox, and print the result as JSON; - reads stdin", 2,
		func(ctx context.Context, script *sandform.Script, args []string) error {
			source, err := textOrStdin(args[0])
			if err != nil {
				return err
			}
			return a.printResult(script.Evaluate(ctx, string(source)))
		})
}

func (a *app) sendCommand() *cobra.Command {
	return a.onScript("send NAME JSON", "Pass a message to a sandbox's receiveMessage, and print the answer; - reads stdin", 2,
		func(ctx context.Context, script *sandform.Script, args []string) error {
			text, err := textOrStdin(args[0])
			if err != nil {
				return err
			}
			var message bytes.Buffer
			if err := json.Compact(&message, text); err != nil {
				return fmt.Errorf(`the message is not JSON (%w); a string needs its quotes, as in '"text"'`, err)
			}
			return a.printResult(script.Send(ctx, message.Bytes()))
		})
}

func textOrStdin(arg string) ([]byte, error) {
	if arg != "-" {
		return []byte(arg), nil
	}
	text, err := io.ReadAll(io.LimitReader(textfile.Reader(os.Stdin), textfile.MaxSize+1))
	if len(text) > textfile.MaxSize {
		return nil, fmt.Errorf("stdin is larger than the limit of %d MiB", textfile.MaxSize>>20)
	}
	return text, err
}

// printResult prints nothing for undefined, which JSON cannot spell.
func (a *app) printResult(result json.RawMessage, err error) error {
	if code, explained := sandform.ScriptFailure(err); code != 0 {
		a.complain(explained)
		return exitCode(code)
	}
	if err == nil && result != nil {
		_, err = fmt.Println(printable.JSON(string(result)))
	}
	return err
}

func (a *app) attachCommand() *cobra.Command {
	return a.onScript("attach NAME", "Call a sandbox and answer its messages, in lines of JSON on stdin and stdout", 1,
		func(ctx context.Context, script *sandform.Script, _ []string) error {
			return script.Attach(ctx, os.Stdin, os.Stdout)
		})
}

func (a *app) snapshotCommand() *cobra.Command {
	var out string
	command := a.onScript("snapshot NAME -out=FILE", "Copy a sandbox's heap to a file", 1, func(_ context.Context, script *sandform.Script, _ []string) error {
		if out == "" || out == "-" {
			return errors.New("name a file: sandform snapshot NAME -out=FILE")
		}
		heap, err := script.Snapshot()
		if err != nil {
			return err
		}
		if err := sandform.WriteSnapshot(a.path(out), heap); err != nil {
			return fmt.Errorf("writing %s: %w", out, err)
		}
		a.sayWritten([]string{a.path(out)})
		return nil
	})
	command.Flags().StringVar(&out, "out", "", "write the snapshot to `FILE`")
	return command
}

func (a *app) restoreCommand() *cobra.Command {
	command := a.onScript("restore NAME FILE", "Make a snapshot a sandbox's heap, and keep the one before", 2,
		func(ctx context.Context, script *sandform.Script, args []string) error {
			heap, err := sandform.ReadSnapshot(a.path(args[0]))
			if err != nil {
				return err
			}
			kept, err := script.Restore(ctx, heap)
			if err == nil {
				a.say("Restored. The heap before is kept as the snapshot %s", kept)
			}
			return err
		})
	command.ValidArgsFunction = func(command *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 1 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return a.completeSandboxes(command, args, prefix)
	}
	return command
}
