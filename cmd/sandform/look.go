package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/plan/planfile"
	"github.com/sandform/sandform/plan/render"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// onProject adapts a command that works on what has been applied.
func (a *app) onProject(do func(command *cobra.Command, project *sandform.Project, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		project, err := sandform.Open(command.Context(), a.source)
		if err != nil {
			return err
		}
		defer project.Close()
		return do(command, project, args)
	}
}

func jsonFlag(command *cobra.Command) *bool { return command.Flags().Bool("json", false, "print JSON") }

func printTable(rows [][]string) error {
	var table bytes.Buffer
	writer := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			fmt.Fprint(writer, printable.Line(cell), "\t")
		}
		fmt.Fprintln(writer)
	}
	err := writer.Flush()
	for line := range strings.Lines(table.String()) {
		fmt.Println(strings.TrimRight(line, " \n"))
	}
	return err
}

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

func (a *app) statusCommand() *cobra.Command {
	command := &cobra.Command{Use: "status", Short: "List the project's objects and their state", Args: cobra.NoArgs}
	asJSON := jsonFlag(command)
	command.RunE = a.onProject(func(_ *cobra.Command, project *sandform.Project, _ []string) error {
		resources, strays := project.Resources(), append([]sandbox.Stray{}, project.Strays()...)
		if *asJSON {
			return printJSON(struct {
				Resources []sandform.Resource `json:"resources"`
				Strays    []sandbox.Stray     `json:"strays"`
			}{resources, strays})
		}
		rows := [][]string{{"ADDRESS", "STATE", "SITE", "NAME", "PORTS", "LIMITS BY"}}
		for _, r := range resources {
			var ports []string
			if r.Recorded != nil && r.Recorded.Sandbox != nil {
				for _, port := range r.Recorded.Sandbox.Network.Publish {
					ports = append(ports, string(port))
				}
			}
			rows = append(rows, []string{string(r.Address), r.State, r.Site, r.Name, strings.Join(ports, " "), r.Limits})
		}
		for _, stray := range strays {
			rows = append(rows, []string{"-", "stray", "", stray.Name})
		}
		if len(rows) == 1 {
			rows = [][]string{{"Nothing is applied."}}
		}
		return printTable(rows)
	})
	return command
}

func (a *app) sayOutputs(outputs map[string]state.Output) {
	for _, name := range slices.Sorted(maps.Keys(outputs)) {
		a.say("%s = %s", name, cmp.Or(string(outputs[name].Value), "(sensitive)"))
	}
}

func (a *app) outputCommand() *cobra.Command {
	command := &cobra.Command{Use: "output [NAME]", Short: "Print the applied outputs; a sensitive one only by name", Args: cobra.MaximumNArgs(1)}
	asJSON, raw := jsonFlag(command), command.Flags().Bool("raw", false, "print one string, number or bool with no quotes or line break")
	command.MarkFlagsMutuallyExclusive("json", "raw")
	command.RunE = a.onProject(func(_ *cobra.Command, project *sandform.Project, args []string) (err error) {
		outputs := map[string]state.Output{}
		maps.Copy(outputs, project.Outputs())
		switch {
		case len(args) == 0 && *raw:
			return errors.New("-raw needs the name of an output")
		case len(args) == 0 && *asJSON:
			return printJSON(outputs)
		case len(args) == 0:
			a.sayOutputs(outputs)
			return nil
		}
		output, found := outputs[args[0]]
		if !found {
			return fmt.Errorf("no output %q has been applied.%s", args[0], schema.DidYouMean(args[0], slices.Collect(maps.Keys(outputs))))
		}
		if output.Sensitive {
			if output, err = project.Reveal(args[0]); err != nil {
				return err
			}
		}
		if !*raw {
			return printJSON(output.Value)
		}
		text := string(output.Value)
		if strings.HasPrefix(text, "[") || strings.HasPrefix(text, "{") || text == "null" {
			return errors.New("-raw prints only a string, a number or a bool; use -json")
		}
		_ = json.Unmarshal(output.Value, &text) // a number or a bool stays as it is spelled
		out, flush := untrusted(os.Stdout)
		defer flush()
		_, err = fmt.Fprint(out, text)
		return err
	})
	return command
}

func (a *app) historyCommand() *cobra.Command {
	command := &cobra.Command{Use: "history", Short: "List the last applies", Args: cobra.NoArgs}
	asJSON := jsonFlag(command)
	command.RunE = a.onProject(func(_ *cobra.Command, project *sandform.Project, _ []string) error {
		events := project.History()
		if *asJSON {
			return printJSON(events)
		}
		if len(events) == 0 {
			a.say("Nothing has been applied.")
		}
		for _, event := range events {
			if event.Failed {
				event.Summary += "; stopped short"
			}
			a.say("%d  %s  %s  %s", event.Serial, event.Time.Format(time.RFC3339), event.Who, event.Summary)
			for _, change := range event.Changes {
				a.say("     %s", change)
			}
			for _, approver := range event.Approvers {
				a.say("     approved by %s", approver)
			}
		}
		return nil
	})
	return command
}

func (a *app) doctorCommand() *cobra.Command {
	command := &cobra.Command{Use: "doctor", Short: "Check that this machine can plan and apply", Args: cobra.NoArgs}
	asJSON := jsonFlag(command)
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		found := sandform.Doctor(command.Context(), a.source)
		var rows [][]string
		var verdict error
		for _, diagnosis := range found {
			mark := "ok"
			if !diagnosis.OK {
				mark, verdict = "FAIL", exitCode(exitError)
			}
			rows = append(rows, []string{mark, diagnosis.Subject, diagnosis.Finding})
		}
		if *asJSON {
			return cmp.Or(printJSON(found), verdict)
		}
		return cmp.Or(printTable(rows), verdict)
	}
	return command
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		Run: func(*cobra.Command, []string) { a.say("sandform %s %s/%s", version(), runtime.GOOS, runtime.GOARCH) },
	}
}
