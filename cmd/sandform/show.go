package main

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/plan/planfile"
	"github.com/sandform/sandform/plan/render"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

func (a *app) showCommand() *cobra.Command {
	command := &cobra.Command{Use: "show [FILE]", Short: "Print a saved plan, or what was last applied", Args: cobra.MaximumNArgs(1)}
	as := formatFlags(command)
	rulesOf := command.Flags().String("rules", "", "print each rule of the sandbox `NAME` instead, with where it comes from")
	applied := a.onProject(func(_ *cobra.Command, project *sandform.Project, _ []string) error {
		recorded := slices.DeleteFunc(project.Resources(), func(r sandform.Resource) bool { return r.Recorded == nil })
		if *as == formatJSON {
			return printJSON(struct {
				Resources []sandform.Resource     `json:"resources"`
				Outputs   map[string]state.Output `json:"outputs,omitempty"`
			}{recorded, project.Outputs()})
		}
		if len(recorded) == 0 {
			a.say("Nothing is applied.")
		}
		for _, r := range recorded {
			if err := render.Spec(os.Stdout, r.Address, *r.Recorded); err != nil {
				return err
			}
		}
		a.sayOutputs(project.Outputs())
		return nil
	})
	command.RunE = func(command *cobra.Command, args []string) error {
		switch {
		case *rulesOf != "" && len(args) > 0:
			return errors.New("give -rules or a plan, not both")
		case len(args) == 0 && *as != formatText && *as != formatJSON:
			return fmt.Errorf("-format=%s is for a plan; name a saved one", *as)
		case *rulesOf != "":
			return a.showRules(schema.ParseAddress(*rulesOf), *as == formatJSON)
		case len(args) == 0:
			return applied(command, args)
		}
		file, err := planfile.Read(a.path(args[0]))
		if err != nil {
			return err
		}
		return a.printAs(*as, file.Document)
	}
	return command
}

func (a *app) showRules(address schema.Address, asJSON bool) error {
	rules, err := sandform.Rules(a.source, address)
	if err != nil {
		return err
	} else if asJSON {
		return printJSON(rules)
	}
	var rows [][]string
	for _, rule := range rules {
		from := "default"
		if rule.File != "" {
			from = fmt.Sprint(rule.File, ":", rule.Line)
		}
		rows = append(rows, []string{rule.Attribute, rule.Value, from})
	}
	return printTable(rows)
}
