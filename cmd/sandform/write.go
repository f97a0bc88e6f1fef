package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/convert"
	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/plan/render"
	"github.com/sandform/sandform/schema"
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

func (a *app) validateCommand() *cobra.Command {
	return &cobra.Command{
		Use: "validate", Short: "Check the configuration and judge it by its policies, with no engine", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			collectLessOften()
			config, err := sandform.Validate(a.source)
			if err != nil {
				return err
			}
			a.warn(config)
			checks := sandform.JudgeDeclared(config)
			// The built-ins alone are not worth a line unless they object.
			if slices.ContainsFunc(checks, func(c plan.Check) bool { return c.Status != plan.Pass && c.Status != plan.Unknown }) || len(config.Policies)+len(config.Packs) > 0 {
				if err := render.Verdicts(os.Stdout, checks, a.colour(os.Stdout)); err != nil {
					return err
				}
			}
			if plan.Refuses(checks) {
				a.complain(errors.New("a policy refused the configuration; change it, or add a waiver"))
				return exitCode(exitRefused)
			}
			a.say("The configuration is valid.")
			return nil
		},
	}
}

// collectLessOften suits a short command that evaluates much and keeps little. At Go's default, collecting is a quarter of its time.
func collectLessOften() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(300)
	}
}

func (a *app) fmtCommand() *cobra.Command {
	var check, recursive bool
	command := &cobra.Command{
		Use: "fmt [PATH...]", Short: "Lay out *.sf.hcl and *.sfvars files, and list those that change",
		RunE: func(_ *cobra.Command, args []string) error {
			files, err := a.formattable(args, recursive)
			untidy := false
			for _, file := range files {
				changed, failure := format(file, !check)
				if err = errors.Join(err, failure); changed {
					untidy = true
					a.say("%s", shortPath(file))
				}
			}
			if err == nil && check && untidy {
				return exitCode(exitDiffers)
			}
			return err
		},
	}
	command.Flags().BoolVar(&check, "check", false, "change nothing, and exit with 2 if a file would change")
	command.Flags().BoolVar(&recursive, "recursive", false, "go into folders too")
	return command
}

func (a *app) formattable(args []string, recursive bool) (files []string, err error) {
	var roots []string
	for _, arg := range args {
		roots = append(roots, a.path(arg))
	}
	switch {
	case len(roots) > 0:
	case recursive:
		roots = []string{cmp.Or(a.source.Dir, ".")}
	default:
		location, err := a.source.Find()
		if roots = []string{location.Dir}; err != nil {
			return nil, err
		}
		if a.source.File != "" {
			roots = location.Files
		}
	}
	for _, root := range roots {
		err = errors.Join(err, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.IsDir() && path != root && (!recursive || entry.Name() == ".git"):
				return filepath.SkipDir
			case entry.IsDir(), strings.HasSuffix(path, ".json"):
			case path == root, strings.HasSuffix(path, ".sf.hcl"), strings.HasSuffix(path, ".sfvars"):
				files = append(files, path)
			}
			return nil
		}))
	}
	return files, err
}

func format(file string, write bool) (changed bool, err error) {
	tidy, err := schema.Format(file)
	if err != nil {
		return false, err
	}
	if file, err = filepath.EvalSymlinks(file); err != nil { // so that a link stays one
		return false, err
	}
	old, err := os.ReadFile(file)
	info, statErr := os.Stat(file)
	if err = cmp.Or(err, statErr); err != nil {
		return false, err
	}
	if bytes.Contains(old, []byte("\r\n")) { // git converts these on checkout, and would again
		tidy = bytes.ReplaceAll(tidy, []byte("\n"), []byte("\r\n"))
	}
	if changed = !bytes.Equal(old, tidy); changed && write {
		err = atomicfile.Write(file, tidy, info.Mode().Perm())
	}
	return changed, err
}

func (a *app) convertCommand() *cobra.Command {
	return &cobra.Command{
		Use: "convert SOURCE...", Short: "Print Compose files, container:NAME or a .py-sandboxes file as HCL", Args: cobra.MinimumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			result, err := a.convert(command.Context(), args)
			if err != nil {
				return err
			}
			for _, note := range result.Notes {
				fmt.Fprintln(os.Stderr, printable.Line(note))
			}
			_, err = os.Stdout.Write(result.HCL)
			return err
		},
	}
}

func (a *app) convert(ctx context.Context, sources []string) (convert.Result, error) {
	var composeFiles []string
	for _, source := range sources {
		if slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(source))) {
			composeFiles = append(composeFiles, a.path(source))
		}
	}
	switch name, isContainer := strings.CutPrefix(sources[0], "container:"); {
	case isContainer && len(sources) == 1:
		return sandform.ConvertContainer(ctx, name)
	case len(composeFiles) == len(sources):
		return convert.Compose(ctx, composeFiles...)
	case len(sources) > 1:
		return convert.Result{}, errors.New("only Compose files, named *.yaml, *.yml or *.json, can be converted together")
	}
	return convert.PySandboxes(a.path(sources[0]))
}
