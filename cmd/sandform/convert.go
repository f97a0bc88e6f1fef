package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/convert"
	"github.com/sandform/sandform/internal/printable"
)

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
