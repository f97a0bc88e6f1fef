//go:build unix

package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"hash/fnv"
	"io/fs"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

var faultSeed = flag.Uint64("faults.seed", 1, "the seed of the fault tests")

// victim is a project that a fault test hurts. It has a cache and a temporary folder of its own, to show what is left there.
type victim struct {
	*session
	runtime     *driver
	random      *rand.Rand
	cache, temp string
	step        string          // for a failure to name
	version     int             // the variable of that name
	cgroups     map[string]bool // the names that its sandboxes' may have
}

// newVictim makes a project from each testdata/faults/CONFIG.sf.hcl.
func newVictim(t *testing.T, runtime *driver, configs ...string) *victim {
	runtime.require(t)
	name := fnv.New64()
	name.Write([]byte(t.Name()))
	v := &victim{
		session: newSession(t), runtime: runtime, random: rand.New(rand.NewPCG(*faultSeed, name.Sum64())),
		cache: t.TempDir(), temp: t.TempDir(), step: "setting up", cgroups: map[string]bool{},
	}
	t.Cleanup(func() {
		if runtime == kubernetesDriver {
			runtime.cleanUp(v.project)
		}
		if t.Failed() {
			t.Logf("-faults.seed=%d, %s", *faultSeed, v.step)
		}
	})
	v.env = append(v.env, "XDG_CACHE_HOME="+v.cache, "TMPDIR="+v.temp, "SECRET=hush", "SF_VAR_base="+runtime.image(), "SF_VAR_port="+v.freePort())
	if runtime.name != dockerDriver.name {
		v.env = append(v.env, "DOCKER_HOST=unix://"+filepath.Join(v.temp, "no-engine.sock"))
	}
	helpers := filepath.Join(private, "cache", "sandform", "helper") // shared, as they are slow to compile
	v.check(errors.Join(os.MkdirAll(helpers, 0o700), os.Mkdir(filepath.Join(v.cache, "sandform"), 0o700)))
	v.check(os.Symlink(helpers, filepath.Join(v.cache, "sandform", "helper")))
	switch runtime {
	case jsDriver:
		v.useJavaScript()
	case kubernetesDriver:
		configs := t.TempDir()
		v.check(prepareNamespace(v.project, configs))
		v.env = append(v.env, "KUBECONFIG="+filepath.Join(configs, "apply"), "SF_VAR_registry="+clusterRegistry())
	}
	text := `variable "release" {}` + "\n"
	for _, config := range configs {
		text += v.read(filepath.Join(repository, "testdata", "faults", config+".sf.hcl"))
	}
	v.configure(runtime.name, text)
	v.want(0)
	return v
}

func (v *victim) check(err error) {
	v.t.Helper()
	if err != nil {
		v.t.Fatal(err)
	}
}

func (v *victim) freePort() string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	v.check(err)
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func (v *victim) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(v.dir, name)
}

func (v *victim) read(name string) string {
	v.t.Helper()
	text, err := os.ReadFile(v.path(name))
	v.check(err)
	return string(text)
}

func (v *victim) write(name, text string) {
	v.t.Helper()
	v.check(errors.Join(os.MkdirAll(filepath.Dir(v.path(name)), 0o755), os.WriteFile(v.path(name), []byte(text), 0o644)))
}

// want makes that the version that is configured.
func (v *victim) want(version int) {
	v.version = version
	v.env = slices.DeleteFunc(v.env, func(entry string) bool { return strings.HasPrefix(entry, "SF_VAR_release=") })
	v.env = append(v.env, "SF_VAR_release="+strconv.Itoa(version))
}

// output returns what a command that must succeed prints.
func (v *victim) output(args ...string) string {
	v.t.Helper()
	var stderr bytes.Buffer
	command := v.command(args...)
	command.Stderr = &stderr
	text, err := command.Output()
	if err != nil {
		v.t.Fatalf("sandform %s: %v\n%s%s", strings.Join(args, " "), err, text, &stderr)
	}
	return strings.TrimSpace(string(text))
}

func (v *victim) expect(want string, args ...string) {
	v.t.Helper()
	if got := v.output(args...); got != want {
		v.t.Fatalf("sandform %s printed %q, not %q", strings.Join(args, " "), got, want)
	}
}

// start runs a command in the background. Its output is whole once it has been waited for.
func (v *victim) start(args ...string) (*exec.Cmd, *bytes.Buffer) {
	command, output := v.command(args...), &bytes.Buffer{}
	command.Stdout, command.Stderr, command.WaitDelay = output, output, time.Second
	v.check(command.Start())
	v.cgroups[fmt.Sprintf("sandform-run-%d-*", command.Process.Pid)] = true
	return command, output
}

var applyArgs = []string{"apply", "-auto-approve"}

// converge applies once, after which there must be nothing to do.
func (v *victim) converge() {
	v.t.Helper()
	v.succeed(applyArgs...)
	v.succeed("plan", "-detailed-exitcode")
}

// census counts what the project has, by kind, and lists it.
type census struct {
	counts map[string]int
	lines  []string
}

func (v *victim) census() census {
	c := census{counts: map[string]int{}}
	for _, line := range slices.Concat(v.runtime.objects(v.project), v.processes(), v.files(), v.liveCgroups()) {
		// How many records and kept heaps there are depends on how many applies went through.
		if kind, _, _ := strings.Cut(line, " "); !strings.Contains(line, "record-") && kind != "kept" {
			c.counts[kind]++
			c.lines = append(c.lines, line)
		}
	}
	return c
}

// cleanCensus is what later ones are held to. Nothing that passes may stay.
func (v *victim) cleanCensus() census {
	c := v.census()
	delete(c.counts, "process")
	delete(c.counts, "temporary")
	return c
}

// processes lists those, but for supervisors, that name the project or work in its folder.
func (v *victim) processes() (lines []string) {
	paths, _ := filepath.Glob("/proc/[0-9]*")
	for _, path := range paths {
		args, _ := os.ReadFile(path + "/cmdline")
		dir, _ := os.Readlink(path + "/cwd")
		named := bytes.HasPrefix(args, []byte("sandform")) && bytes.Contains(args, []byte(v.project))
		if (dir == v.dir || named) && !bytes.HasPrefix(args, []byte("sandform-supervisor")) {
			lines = append(lines, fmt.Sprintf("process %s %q", path, args))
		}
	}
	return lines
}

// files lists all in the temporary folder, and elsewhere what is half made.
func (v *victim) files(more ...string) (lines []string) {
	for _, root := range slices.Concat([]string{v.temp, v.dir, v.cache}, more, siteFiles(v.runtime.name, v.project, "")) {
		_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error {
			switch name, parent := filepath.Base(path), filepath.Dir(path); {
			case parent == v.temp, parent == filepath.Join(v.cache, "sandform", "locks"), filepath.Base(parent) == "incoming",
				strings.HasPrefix(name, ".tmp"), strings.HasSuffix(name, ".tmp"), strings.HasSuffix(name, ".partial"), strings.HasSuffix(name, ".removed"):
				lines = append(lines, "temporary "+path)
			case name == "image.tar":
				lines = append(lines, "cached "+path)
			case name == "root":
				return fs.SkipDir
			}
			return nil
		})
	}
	return lines
}

// noteCgroups remembers the sandboxes that there are now, since a cgroup's name does not tell its project.
func (v *victim) noteCgroups() {
	for _, dir := range projectFiles(v.project, "sandboxes/*") {
		v.cgroups["sandform-*"+filepath.Base(dir)] = true
	}
}

func (v *victim) liveCgroups() (lines []string) {
	if v.runtime != processDriver {
		return nil
	}
	v.noteCgroups()
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && strings.HasPrefix(entry.Name(), "sandform-") {
			for pattern := range v.cgroups {
				if ours, _ := filepath.Match(pattern, entry.Name()); ours {
					lines = append(lines, "cgroup "+path)
				}
			}
		}
		return nil
	})
	return lines
}

// requireCensus waits, as a janitor or a cluster may still be at work, until the project has as many of each thing as it had.
func (v *victim) requireCensus(clean census) {
	v.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(200 * time.Millisecond) {
		now := v.census()
		for _, kind := range []string{"image", "cached"} { // there may be none to roll back to
			if most, counted := clean.counts[kind]; counted && now.counts[kind] <= most {
				now.counts[kind] = most
			}
		}
		if maps.Equal(now.counts, clean.counts) {
			return
		}
		if time.Now().After(deadline) {
			v.t.Fatalf("the project has %v:\n%s\nand with no fault %v:\n%s", now.counts, strings.Join(now.lines, "\n"), clean.counts, strings.Join(clean.lines, "\n"))
		}
	}
}
