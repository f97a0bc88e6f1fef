package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/schema"
)

// completeAddresses offers what the configuration declares. It asks no engine, so it is instant.
func (a *app) completeAddresses(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	var names []string
	if config, err := sandform.Validate(a.source); err == nil {
		for _, r := range config.Resources {
			names = append(names, string(r.Address.Block()), string(r.Address))
		}
	}
	return schema.SortSet(names), cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeSandboxes(command *cobra.Command, args []string, prefix string) (names []string, directive cobra.ShellCompDirective) {
	all, directive := a.completeAddresses(command, args, prefix)
	for _, address := range all {
		if schema.Address(address).Kind() == schema.KindSandbox && len(args) == 0 {
			names = append(names, strings.TrimPrefix(address, "sandbox."))
		}
	}
	return names, directive
}
