//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/crane"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/internal/enginetest"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// timeCommands takes one audited sandbox through its whole life on each runtime, by commands and then from Go.
func timeCommands(b bench, image string, runtimes ...string) error {
	const config = `project { name = "bench-commands" }
sandbox "s" {
  %s
  audit { ignore = ["/tmp/data"] }
}
output "o" { value = 42 }
`
	var steps []string
	times := map[string][]string{}
	for _, runtime := range runtimes {
		t := newTrial(filepath.Join(b.dir, runtime), measure)
		t.write("main.sf.hcl", config, workload(runtime, image, `"a"`))
		t.do(func() error { return writeTree(filepath.Join(t.dir, "data"), 100, 1e6) })
		for range b.rounds {
			useCommands(t, runtime, b.plans)
		}
		for range b.rounds {
			useAPI(t, runtime)
		}
		if err := t.end(); err != nil {
			return err
		}
		for _, step := range t.steps {
			if times[step] == nil {
				steps = append(steps, step)
			}
			times[step] = append(times[step], runtime+" "+milliseconds.format(t.result(step).milliseconds))
		}
	}
	for _, step := range steps {
		b.reportEach(step, times[step])
	}
	return nil
}

func timeCommandsHere(b bench) error {
	return timeCommands(b, enginetest.Image, "process", "docker", "js")
}

func timeCommandsInCluster(b bench) error {
	if _, err := enginetest.Kubeconfig(); err != nil {
		return err
	}
	images := startRegistry()
	defer images.Close()
	ref := images.Listener.Addr().String() + "/busybox:bench"
	if _, err := measure(b.dir, "docker", "save", "-o", "busybox.tar", enginetest.Image); err != nil {
		return err
	}
	image, err := crane.Load(filepath.Join(b.dir, "busybox.tar"))
	if err != nil {
		return err
	}
	if err := crane.Push(image, ref); err != nil {
		return err
	}
	b.rounds = 1 // each pod takes seconds
	return timeCommands(b, ref, "kubernetes")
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
		named("history", "", "create sandbox.s")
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
