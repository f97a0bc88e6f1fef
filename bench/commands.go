//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// timeCommands takes one audited sandbox through its whole life on each runtime, by commands and then from Go.
func timeCommands(runtimes ...string) func(bench) error {
	return func(b bench) error {
		var trials []*trial
		var steps []string
		for _, runtime := range runtimes {
			t := newTrial(filepath.Join(b.dir, runtime), measure)
			t.write("main.sf.hcl", "project { name = \"bench-commands\" }\nsandbox \"s\" {\n  %s\n  audit { ignore = [\"/tmp/data\"] }\n}\noutput \"o\" { value = 42 }\n",
				workload(runtime, `"a"`))
			t.do(func() error { return writeTree(filepath.Join(t.dir, "data"), 100, 1e6) })
			for range b.rounds {
				useCommands(t, runtime, b.plans)
				useAPI(t, runtime)
			}
			if err := t.end(); err != nil {
				return err
			}
			trials = append(trials, t)
			steps = append(steps, slices.DeleteFunc(slices.Clone(t.steps), func(step string) bool { return slices.Contains(steps, step) })...)
		}
		for _, step := range steps {
			var times []string
			for i, t := range trials {
				if t.samples[step] != nil {
					times = append(times, runtimes[i]+" "+milliseconds.format(t.result(step).milliseconds))
				}
			}
			b.reportEach(step, times)
		}
		return nil
	}
}

func useCommands(t *trial, runtime string, repeats int) {
	named := func(name, arguments, want string) { t.command("`"+name+"`", "sandform "+name+" "+arguments, want) }
	named("baseline record", "", "")
	named("apply", "-auto-approve", "")
	for range repeats {
		named("fmt", "", "")
		named("validate", "", "")
		named("plan", "", noChanges)
		named("drift", "", "")
		named("status", "", "sandbox.s")
		named("show", "", "sandbox")
		named("output", "", "42")
		named("history", "", "1 added")
		named("graph", "", "")
	}
	if runtime == "js" {
		named("eval", "s 6*7", "42")
		named("send", "s 3", "3")
		named("snapshot", "s -out=heap", "")
		named("restore", "s heap", "")
	} else {
		named("logs", "s", "started")
		named("exec", "s -- echo inside", "inside")
		t.command("`cp` of 100 files, 1 MB", "sandform cp data s:/tmp/data", "")
		named("run", "s -- echo once", "once")
	}
	named("destroy", "-auto-approve -destroy-data", "")
}

func useAPI(t *trial, runtime string) {
	ctx, source := context.Background(), sandform.Source{Dir: t.dir}
	t.call("Go: `Validate`", func() error { _, err := sandform.Validate(source); return err })
	t.call("Go: `Apply`", func() error { _, err := sandform.Apply(ctx, source, sandform.ApplyOptions{}); return err })
	t.call("Go: `Plan`", func() error { _, err := sandform.Plan(ctx, source, plan.Options{}); return err })
	var project *sandform.Project
	if t.call("Go: `Open`", func() (err error) { project, err = sandform.Open(ctx, source); return err }); t.err != nil {
		return
	}
	defer project.Close()
	t.call("Go: `Exec`, or `Evaluate`", func() error {
		s, err := project.Sandbox("s")
		if err != nil {
			return err
		}
		if script, err := s.Script(); err == nil {
			_, err = script.Evaluate(ctx, "6*7")
			return err
		}
		return exited(s.Exec(ctx, sandbox.Command{Args: []string{"true"}, Stdout: io.Discard, Stderr: io.Discard}))
	})
	if runtime != "js" {
		t.call("Go: `Run`", func() error {
			return exited(sandform.Run(ctx, source, sandform.RunOptions{
				Rules:  schema.Run{Address: "sandbox.s", Command: []string{"true"}},
				Attach: func(*sandbox.Command) func() { return func() {} },
			}))
		})
	}
	t.command("", destroyLine, "")
}

func exited(code int, err error) error {
	if err == nil && code != 0 {
		return fmt.Errorf("the command exited with %d", code)
	}
	return err
}
