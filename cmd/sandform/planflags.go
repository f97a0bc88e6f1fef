package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// planFlags are what the reconciling commands have in common.
type planFlags struct {
	options          plan.Options
	targets, replace []string
	locking          sandform.Locking
}

func (a *app) addCommonFlags(command *cobra.Command, f *planFlags) {
	command.Flags().IntVar(&f.options.Parallelism, "parallelism", plan.DefaultParallelism, "work on at most `N` resources at once")
	command.Flags().DurationVar(&f.locking.Timeout, "lock-timeout", 0, "wait this long for the project's lock, where one is taken")
	f.locking.Waiting = func(holder state.Holder) {
		a.progress.note(fmt.Sprintf("Waiting for the %s of %s (process %d).", holder.Operation, holder.Who, holder.PID))
	}
}

func (a *app) addTargetFlag(command *cobra.Command, f *planFlags) {
	a.addCommonFlags(command, f)
	command.Flags().StringArrayVar(&f.targets, "target", nil, "cover only `ADDRESS` and what it needs")
	_ = command.RegisterFlagCompletionFunc("target", a.completeAddresses) // it is defined just above
}

func (a *app) addPlanFlags(command *cobra.Command, f *planFlags) {
	a.addTargetFlag(command, f)
	command.Flags().BoolVar(&f.options.DestroyData, "destroy-data", false, "also delete the volumes that are no longer wanted")
	if !f.options.Destroy {
		command.Flags().BoolVar(&f.options.Destroy, "destroy", false, "destroy everything")
		command.Flags().StringArrayVar(&f.replace, "replace", nil, "replace `ADDRESS` even if it has not changed")
		_ = command.RegisterFlagCompletionFunc("replace", a.completeAddresses) // it is defined just above
	}
}

func (f *planFlags) parsed() (plan.Options, error) {
	f.options.Targets, f.options.Replace = addresses(f.targets), addresses(f.replace)
	switch {
	case f.options.Parallelism < 1:
		return f.options, errors.New("-parallelism must be 1 or more")
	case f.options.Destroy && len(f.replace) > 0:
		return f.options, errors.New("-replace and -destroy contradict each other; give one")
	}
	return f.options, nil
}

func addresses(names []string) (parsed []schema.Address) {
	for _, name := range names {
		parsed = append(parsed, schema.ParseAddress(name))
	}
	return parsed
}
