package main

import (
	"errors"
	"path/filepath"
	"regexp"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
)

// inside splits NAME:PATH. A host path with a colon in it is written with a leading ./ or /.
func inside(arg string) (name, path string, ok bool) {
	match := regexp.MustCompile(`(?s)^([\w.-]+(?:\[.*?\][\w.-]*)*?):(.+)$`).FindStringSubmatch(arg)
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
