//go:build unix

package main

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sandform/sandform/internal/enginetest"
)

// driver is what the conformance suite needs to know of a runtime. It goes behind Sandform's back.
type driver struct {
	name    string
	require func(*testing.T)
	image   func() string // one with busybox
	// objects lists all that a project has, a line each: its type, name, identity and state.
	objects func(project string) []string
	// stored returns everything that the runtime would tell of a project, its records unpacked.
	stored func(project string) string
	// disturb changes the memory limit of the sandbox with that object name.
	disturb func(name string) error
	// squat starts a sandbox that is not Sandform's, where names are shared. With an address, it has the project's labels.
	squat func(project, name, address string) error
	// loseRecord deletes a project's records.
	loseRecord func(project string) error
	// unenforceable is a line of a sandbox block that the runtime cannot honour.
	unenforceable string
	cleanUp       func(project string)
	// prepare and commands, if set, add to each script's environment and to what it can use.
	prepare  func(env *testscript.Env, project string) error
	commands map[string]scriptCommand
}

var drivers = []*driver{dockerDriver, processDriver}

func (d *driver) addCommands(commands map[string]scriptCommand) {
	maps.Copy(commands, d.commands)
	add := func(name string, do func(ts *testscript.TestScript, project string, args []string)) {
		commands[name] = func(ts *testscript.TestScript, _ bool, args []string) { do(ts, ts.Getenv("PROJECT"), args) }
	}
	add("objects", func(ts *testscript.TestScript, project string, _ []string) {
		fmt.Fprint(ts.Stdout(), strings.Join(append(d.objects(project), ""), "\n"))
	})
	add("stored", func(ts *testscript.TestScript, project string, _ []string) {
		fmt.Fprint(ts.Stdout(), d.stored(project))
	})
	add("disturb", func(ts *testscript.TestScript, project string, args []string) {
		ts.Check(d.disturb(project + "-" + args[0]))
	})
	add("squat", func(ts *testscript.TestScript, project string, args []string) {
		ts.Check(d.squat(project, project+"-"+args[0], strings.Join(args[1:], "")))
	})
	add("loserecord", func(ts *testscript.TestScript, project string, _ []string) { ts.Check(d.loseRecord(project)) })
	add("unenforceable", func(ts *testscript.TestScript, _ string, args []string) {
		edit(ts, args[0], "UNENFORCEABLE", d.unenforceable)
	})
}

// siteFiles finds files of a project at a site that is on this machine.
func siteFiles(site, project, pattern string) []string {
	paths, _ := filepath.Glob(filepath.Join(private, "state", "sandform", site, "projects", project+"*", pattern))
	return paths
}

// contentsUnder returns what all the files in some folders hold, with records unpacked.
func contentsUnder(dirs []string) string {
	var all bytes.Buffer
	for _, dir := range dirs {
		_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
			text, _ := os.ReadFile(path)
			if record, err := gzip.NewReader(bytes.NewReader(text)); err == nil {
				text, _ = io.ReadAll(record)
			}
			all.Write(text)
			return nil
		})
	}
	return all.String()
}

func removeFiles(paths []string) (err error) {
	for _, path := range paths {
		err = errors.Join(err, os.Remove(path))
	}
	return err
}

func docker(args ...string) ([]string, error) {
	var stderr bytes.Buffer
	command := exec.Command("docker", args...)
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		err = fmt.Errorf("docker %s: %w: %s", args[0], err, &stderr)
	}
	return strings.FieldsFunc(string(output), func(r rune) bool { return r == '\n' }), err
}

// dockerList lists by name, not by label, so that it also sees what lacks its labels.
func dockerList(project, format string, command ...string) []string {
	lines, err := docker(append(command, "--format", format)...)
	if err != nil {
		return []string{err.Error()}
	}
	marks := []string{project}
	for _, name := range []string{project, project + ".baseline"} {
		sum := sha256.Sum256([]byte(name))
		marks = append(marks, fmt.Sprintf("helper-%x", sum[:8]))
	}
	return slices.DeleteFunc(lines, func(line string) bool {
		return !slices.ContainsFunc(marks, func(mark string) bool { return strings.Contains(line, mark) })
	})
}

var dockerDriver = &driver{
	name:          "docker",
	image:         func() string { return enginetest.Image },
	require:       func(t *testing.T) { enginetest.Require(t) },
	unenforceable: `oci_runtime = "no-such-runtime"`,
	objects: func(project string) []string {
		return slices.Sorted(slices.Values(slices.Concat(
			dockerList(project, "sandbox {{.Names}} {{.ID}} {{.State}}", "ps", "-a"),
			dockerList(project, "volume {{.Name}}", "volume", "ls"),
			dockerList(project, "network {{.Name}} {{.ID}}", "network", "ls"),
			dockerList(project, "image {{.Repository}}:{{.Tag}} {{.ID}}", "images"),
		)))
	},
	stored: func(project string) string {
		all, _ := docker(slices.Concat([]string{"inspect"},
			dockerList(project, "{{.Names}}", "ps", "-a"), dockerList(project, "{{.Name}}", "volume", "ls"))...)
		for _, line := range dockerList(project, `{{.Name}} {{.Label "sandform.record"}}`, "volume", "ls") {
			_, label, _ := strings.Cut(line, " ")
			if record, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(label))); err == nil {
				text, _ := io.ReadAll(record)
				all = append(all, string(text))
			}
		}
		return strings.Join(all, "\n")
	},
	disturb: func(name string) error {
		_, err := docker("update", "--memory=300m", "--memory-swap=300m", name)
		return err
	},
	squat: func(project, name, address string) error {
		args := []string{"run", "-d", "--network=none", "--name", name}
		if address != "" {
			args = append(args, "--label=sandform.project="+project, "--label=sandform.address="+address)
		}
		_, err := docker(append(args, enginetest.Image, "sleep", "9999")...)
		return err
	},
	loseRecord: func(project string) error {
		_, err := docker(append([]string{"volume", "rm"}, dockerList(project+".record-", "{{.Name}}", "volume", "ls")...)...)
		return err
	},
	cleanUp: func(project string) {
		remove := func(names []string, command ...string) {
			if len(names) > 0 {
				_, _ = docker(append(command, names...)...)
			}
		}
		remove(dockerList(project, "{{.Names}}", "ps", "-a"), "rm", "-f", "-v")
		remove(dockerList(project, "{{.Name}}", "volume", "ls"), "volume", "rm")
		remove(dockerList(project, "{{.Name}}", "network", "ls"), "network", "rm")
		remove(dockerList(project, "{{.Repository}}:{{.Tag}}", "images"), "rmi")
	},
}
