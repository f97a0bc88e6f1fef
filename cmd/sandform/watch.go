package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/schema"
)

// watch keeps stdout for documents, so that a program can read them as a stream.
func (a *app) watch(ctx context.Context, as outputFormat, f *planFlags, interval time.Duration) error {
	options, err := f.parsed()
	switch {
	case err != nil:
		return err
	case as == formatSARIF || as == formatJUnit:
		return fmt.Errorf("-format=%s is one whole report, and -watch has no end; use text, json, markdown or github", as)
	case interval < time.Second:
		return errors.New("-interval must be 1s or more")
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	now := func() string { return time.Now().Format(time.RFC3339) }
	note := func(text string) { fmt.Fprintln(os.Stderr, now(), printable.Text(text)) }
	return sandform.Watch(ctx, a.source, sandform.WatchOptions{
		Plan: options, Interval: interval,
		Found: func(document *plan.Document) error {
			if as == formatText {
				a.say("%s", now())
			}
			return a.printAs(as, document)
		},
		Settled: func(address schema.Address) { note("Settled: " + printable.Line(string(address))) },
		Trouble: func(err error) {
			if err != nil {
				note("Cannot look, and will keep trying: " + err.Error())
			} else {
				note("Looking again.")
			}
		},
	})
}
