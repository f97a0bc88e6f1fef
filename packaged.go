package sandform

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/internal/attach"
	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/internal/textfile"
	"github.com/sandform/sandform/internal/userdir"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/hostfs"
	"github.com/sandform/sandform/sandbox/learn"
	"github.com/sandform/sandform/schema"
)

// confinedVariable tells a program that Confine has started it.
const confinedVariable = "SANDFORM_CONFINED"

// Confine puts this program in the sandbox called default. Call it first in main: it runs the program again inside, with the same
// arguments and streams, and returns only there. Outside it exits with the program's code, or with 125 if that could not start.
//
// rules is usually an embed.FS. If it is nil or has no *.sf.hcl file, the configuration is searched for as by sandform run.
func Confine(rules fs.FS) {
	// The variable alone would let anybody who can set it turn the sandbox off.
	if _, err := os.Stat(schema.HelperDir); err == nil && os.Getenv(confinedVariable) != "" {
		return
	}
	program, err := os.Executable()
	program = hostfs.Real(program)
	var attached attach.Attachment
	code := 0
	if err == nil {
		run := schema.Run{Program: program, Command: append([]string{program}, os.Args[1:]...)}
		code, err = runPackaged(context.Background(), rules, run, func(command *sandbox.Command) func() {
			command.Env = []string{confinedVariable + "=1"}
			return attached.Everything(command)
		})
	}
	if code, err = attached.Outcome(code, err); err != nil {
		fmt.Fprintln(os.Stderr, "sandform:", printable.Text(err.Error()))
		if code = 125; errors.Is(err, sandbox.ErrTimeout) {
			code = 124
		}
	}
	os.Exit(code)
}

// RunCommand runs a command in the sandbox called default, and returns its exit code. rules is as for
// Confine. With no Args, it runs the sandbox's own command. The command's Env is a rule, so a lock refuses it.
func RunCommand(ctx context.Context, rules fs.FS, command sandbox.Command) (int, error) {
	return runPackaged(ctx, rules, schema.Run{Command: command.Args, Env: command.Env}, func(inside *sandbox.Command) func() {
		command.Args, command.Env = inside.Args, nil
		*inside = command
		return func() {}
	})
}

func runPackaged(ctx context.Context, rules fs.FS, run schema.Run, attach func(*sandbox.Command) func()) (int, error) {
	dir, err := os.Getwd()
	if err != nil {
		return 0, err
	}
	run.Address, run.Dir = schema.DefaultSandbox, hostfs.Real(dir)
	var source Source
	if rules != nil {
		if source.Dir, err = unpack(rules); err != nil {
			return 0, err
		}
	}
	var refusals []error
	code, err := Run(ctx, source, RunOptions{Rules: run, Attach: attach, Show: func(review *Review) { refusals = review.refusals() }})
	if err != nil {
		err = errors.Join(append([]error{err}, refusals...)...)
	}
	return code, err
}

// isShipped reports whether a file of rules belongs to a program: a script, an installed package, or one that embeds it.
func isShipped(file string) bool {
	text, _ := textfile.Read(file) // one that is not there is none of those
	installed := slices.ContainsFunc(strings.Split(filepath.ToSlash(file), "/"), func(part string) bool { return slices.Contains(learn.PackageFolders, part) })
	return installed || bytes.HasPrefix(text, []byte("#!")) || schema.Within(file, hostfs.Real(userdir.State()))
}

// unpack writes packaged rules where no sandbox can change them, and returns the folder of the topmost configuration, or "" with none.
func unpack(rules fs.FS) (string, error) {
	files, sum, top := map[string][]byte{}, sha256.New(), ""
	err := fs.WalkDir(rules, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if dir := path.Dir(name); schema.IsConfigFile(name) && (top == "" || dir == "." || top != "." && len(dir) < len(top)) {
			top = dir
		}
		files[name], err = fs.ReadFile(rules, name)
		fmt.Fprintf(sum, "%q %q\n", name, files[name])
		return err
	})
	if err != nil || top == "" {
		return "", err
	} else if userdir.State() == "" {
		return "", errors.New("packaged rules need a home folder; set HOME")
	}
	dir := filepath.Join(userdir.State(), "packaged", fmt.Sprintf("%x", sum.Sum(nil)[:16]))
	for name, text := range files {
		if _, missing := os.Stat(filepath.Join(dir, name)); missing != nil {
			err = errors.Join(err, atomicfile.Write(filepath.Join(dir, name), text, 0o600))
		}
	}
	return filepath.Join(dir, top), err
}

// refusals says what the policies have refused, for a caller that has no renderer.
func (r *Review) refusals() (reasons []error) {
	for _, check := range r.Checks {
		for _, instance := range check.Instances {
			for _, problem := range instance.Problems {
				if instance.Status == plan.Fail || instance.Status == plan.Errored {
					reasons = append(reasons, fmt.Errorf("%s: %s", check.Address.Name, problem.Message))
				}
			}
		}
	}
	return reasons
}
