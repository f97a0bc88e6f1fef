package sandform

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/internal/netrule"
	"github.com/sandform/sandform/internal/textfile"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/egress"
	"github.com/sandform/sandform/sandbox/hostfs"
	"github.com/sandform/sandform/sandbox/learn"
	"github.com/sandform/sandform/sandbox/learn/watch"
	"github.com/sandform/sandform/schema"
)

// Learnt is the outcome of Learn.
type Learnt struct {
	learn.Lesson
	Code    int            // the command's
	File    string         // that holds the sandbox
	Anchors schema.Anchors // of that file
}

// Learn is Run with a wider reach, after which what the command used is added to its sandbox's block.
// A sandbox that is not declared goes into file, else the source's File, else the configuration's folder.
func Learn(ctx context.Context, source Source, file string, options RunOptions) (_ *Learnt, err error) {
	rules := options.Rules
	if strings.Contains(string(rules.Address), "[") {
		return nil, errors.New("an instance shares its block with others, which would widen too; learn into a sandbox of its own")
	}
	source, undo, err := source.declare(rules, file)
	defer func() {
		if err != nil && undo != nil {
			undo()
		}
	}()
	if err != nil {
		return nil, err
	}
	config, err := source.loadRun(&schema.Run{Address: rules.Address, Dir: rules.Dir, Image: rules.Image}, nil)
	if err != nil {
		return nil, err
	}
	learnt, declared := &Learnt{}, config.OneShot.Spec.Sandbox
	if learnt.File, err = learnableFile(config.OneShot.Where("", "").Filename); err != nil {
		return nil, err
	}
	learnt.Anchors = schema.AnchorsAt(filepath.Dir(learnt.File))
	if len(rules.Command) == 0 {
		rules.Command = slices.Concat(declared.Entrypoint, declared.Command)
	}
	reach, wide := learn.ReachOf(rules, declared, config.Anchors), options
	wide.Rules.Read, wide.Rules.Write = slices.Concat(rules.Read, reach.Read), slices.Concat(rules.Write, reach.Write)
	wide.Rules.Allow, wide.Rules.Hide = append(slices.Clip(rules.Allow), netrule.Anywhere), reach.Hide
	wide.Rules.Covered = reach.Covered

	var recording *watch.Recording
	var tried []egress.Entry
	wide.Attach = func(command *sandbox.Command) func() {
		detach := func() {}
		if options.Attach != nil {
			detach = options.Attach(command)
		}
		command.Watched, command.Tried = func(r *watch.Recording) { recording = r }, func(entries []egress.Entry) { tried = entries }
		return detach
	}
	trial := learn.Trial{Anchors: config.Anchors, Run: rules, Declared: declared}
	if learnt.Code, trial.Ran, err = run(ctx, source, wide); err != nil {
		return nil, err
	}
	if learnt.Lesson, err = trial.Lesson(recording, tried); err != nil {
		return nil, fmt.Errorf("the recording is incomplete, so no rule was written: %w", err)
	}
	return learnt, rewrite(learnt.File, func(text []byte) ([]byte, error) { return learnt.AddTo(text, rules.Address.Name(), learnt.Anchors) })
}

func learnableFile(name string) (string, error) {
	file, err := filepath.Abs(name)
	file = hostfs.Real(file)
	switch {
	case isShipped(file):
		return "", fmt.Errorf("%s is shipped with a program, so nothing is learnt into it; use a copy", name)
	case strings.HasSuffix(file, ".json"):
		return "", fmt.Errorf("%s is JSON, and rules can be learnt only into HCL", name)
	}
	return file, err
}

// declare makes sure that the run's sandbox has a block, before the run, so that the command cannot write where its rules will be.
func (s Source) declare(rules schema.Run, file string) (_ Source, undo func(), err error) {
	inDir := func(name string) string {
		abs, _ := filepath.Abs(schema.Anchors{Dir: cmp.Or(s.Dir, ".")}.Abs(schema.HostPath(name))) // the working directory is known to be there
		return hostfs.Real(abs)
	}
	location, err := s.Find()
	_, missing := os.Stat(inDir(s.File))
	if s.File != "" && os.IsNotExist(missing) || errors.Is(err, schema.ErrNoConfiguration) {
		location, err = noConfiguration(), nil
	}
	if err != nil {
		return s, nil, err
	}
	config, err := s.loadFrom(location, schema.Options{Run: &schema.Run{Address: rules.Address, Image: rules.Image, Learn: true}, LockedAt: s.usualLock()})
	if err != nil || config.OneShot.Where("", "").Filename != "" {
		return s, nil, err
	}

	target := filepath.Join(inDir(schema.Folder), "main.sf.hcl")
	switch {
	case file != "" || s.File != "":
		target = inDir(cmp.Or(file, s.File))
	case len(location.Files) > 0:
		target = filepath.Join(location.Dir, "learned.sf.hcl")
	}
	joins := slices.Contains(location.Files, target) || s.File == "" && filepath.Dir(target) == location.Dir && schema.IsConfigFile(target)
	before, absent := os.ReadFile(target)
	if !joins {
		if s.File = target; absent == nil { // a configuration of its own, which may have the sandbox
			return s.declare(rules, "")
		}
	}
	if _, err := learnableFile(target); err != nil {
		return s, nil, err
	}
	block := fmt.Sprintf("\nsandbox %q {\n  on_demand = true\n", rules.Address.Name())
	if rules.Image != "" {
		block += "image = " + learn.Quote(rules.Image) + "\n"
	}
	if rules.Image != "" && len(rules.Command) > 0 { // its arguments mean what they do here
		block += "workdir = path.cwd\n"
	}
	if !joins {
		block = fmt.Sprintf("project {\n  name = %q\n}\n", projectName(hostfs.ProjectFolder(schema.Anchors{Dir: filepath.Dir(target)}))) + block
	}
	_, noFolder := os.Stat(filepath.Dir(target))
	undo = func() { // the run's own failure is the one to report
		if absent == nil {
			_ = os.WriteFile(target, before, 0o644)
		} else if os.Remove(target); noFolder != nil {
			os.Remove(filepath.Dir(target))
		}
	}
	if block += "}\n"; os.IsNotExist(absent) { // there is nothing that a crash could lose, so no wait for the disk
		return s, undo, cmp.Or(os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, []byte(strings.TrimLeft(block, "\n")), 0o644))
	}
	return s, undo, rewrite(target, func(text []byte) ([]byte, error) { return bytes.TrimLeft(append(text, block...), "\n"), nil })
}

// rewrite changes a text file, which need not exist, and keeps its mode and its line ends.
func rewrite(file string, change func([]byte) ([]byte, error)) error {
	mode := os.FileMode(0o644)
	if info, err := os.Stat(file); err == nil {
		mode = info.Mode().Perm()
	}
	raw, _ := os.ReadFile(file)
	text, err := textfile.Read(file)
	if err == nil || os.IsNotExist(err) {
		text, err = change(text)
	}
	if err != nil {
		return err
	}
	if bytes.Contains(raw, []byte("\r\n")) {
		text = bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))
	}
	return atomicfile.Write(file, text, mode)
}
