package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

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
