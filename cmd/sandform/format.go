package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/plan/render"
	"github.com/sandform/sandform/sandbox/hostfs"
)

// outputFormat is how a plan is printed.
type outputFormat string

const (
	formatText     outputFormat = "text"
	formatJSON     outputFormat = "json"
	formatMarkdown outputFormat = "markdown"
	formatSARIF    outputFormat = "sarif"
	formatJUnit    outputFormat = "junit"
	formatGitHub   outputFormat = "github"
)

func jsonFlag(command *cobra.Command) *bool { return command.Flags().Bool("json", false, "print JSON") }

// choiceFlag adds -format, whose default is the first choice.
func choiceFlag(command *cobra.Command, choices ...outputFormat) *outputFormat {
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
	}
	chosen, list := choices[0], strings.Join(names, ", ")
	command.Flags().Func("format", fmt.Sprintf("print as `FORMAT`: %s (default %s)", list, chosen), func(name string) error {
		if chosen = outputFormat(name); !slices.Contains(choices, chosen) {
			return errors.New("it is one of " + list)
		}
		return nil
	})
	_ = command.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp)) // it is defined just above
	return &chosen
}

// formatFlags adds -format, and -json for short.
func formatFlags(command *cobra.Command) *outputFormat {
	chosen := choiceFlag(command, formatText, formatJSON, formatMarkdown, formatSARIF, formatJUnit, formatGitHub)
	asJSON := jsonFlag(command)
	command.PreRunE = func(command *cobra.Command, _ []string) error {
		if *asJSON && command.Flags().Changed("format") && *chosen != formatJSON {
			return fmt.Errorf("-json and -format=%s contradict each other; give one", *chosen)
		} else if *asJSON {
			*chosen = formatJSON
		}
		return nil
	}
	return chosen
}

func (a *app) printAs(as outputFormat, document *plan.Document) error {
	switch as {
	case formatJSON:
		return printJSON(document)
	case formatMarkdown:
		return render.Markdown(os.Stdout, document, a.inRepository())
	case formatSARIF:
		return printJSON(render.SARIF(document, a.inRepository(), version()))
	case formatJUnit:
		return render.JUnit(os.Stdout, document, a.inRepository())
	case formatGitHub:
		return render.GitHub(os.Stdout, document, a.inRepository())
	}
	return render.Text(os.Stdout, document, a.colour(os.Stdout))
}

// inRepository names files from the top of the checkout that holds the configuration, or with none from the working directory.
func (a *app) inRepository() render.Locator {
	resolve := func(path string) string {
		absolute, _ := filepath.Abs(path) // with no working directory, no file has a place
		return hostfs.Real(absolute)
	}
	root, start := resolve("."), resolve(cmp.Or(a.source.Dir, "."))
	if a.source.File != "" {
		start = resolve(filepath.Dir(a.path(a.source.File)))
	}
	for dir, below := start, ""; dir != below; dir, below = filepath.Dir(dir), dir {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			root = dir
			break
		}
	}
	known := map[string]string{}
	return func(file string) string {
		if _, seen := known[file]; !seen {
			known[file] = ""
			if rel, err := filepath.Rel(root, filepath.Join(resolve(filepath.Dir(file)), filepath.Base(file))); err == nil && filepath.IsLocal(rel) {
				known[file] = filepath.ToSlash(rel)
			}
		}
		return known[file]
	}
}
