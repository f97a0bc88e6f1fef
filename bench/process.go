//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// bubblewrap returns a command line with the same namespaces as a bare sandbox. With etc, it also has the same parts of /etc.
func bubblewrap(etc []string) []string {
	args := strings.Fields("bwrap --unshare-all --die-with-parent --clearenv --cap-drop ALL --ro-bind /usr /usr --proc /proc --dev /dev --tmpfs /tmp")
	for _, folder := range []string{"/bin", "/sbin", "/lib", "/lib64"} {
		if to, err := os.Readlink(folder); err == nil {
			args = append(args, "--symlink", to, folder)
		} else {
			args = append(args, "--ro-bind-try", folder, folder)
		}
	}
	if etc != nil {
		args = append(args, "--tmpfs", os.Getenv("HOME"))
	}
	for _, path := range etc {
		args = append(args, "--ro-bind", path, path)
	}
	return append(args, "/usr/bin/true")
}

// compareLaunch times one sandboxed true, as a whole process, with the tools taking turns.
func compareLaunch(b bench) error {
	dir := b.dir
	const config = "project { name = \"bench-launch\" }\nsandbox \"default\" {\n  on_demand = true\n  limits { memory = \"256MiB\" }\n}\n"
	if err := write(dir+"/main.sf.hcl", config); err != nil {
		return err
	}
	seen, err := measure(dir, "sandform", "run", "--", "awk", `$2 ~ "^/etc/" { print $2 }`, "/proc/mounts")
	if err != nil {
		return err
	}
	const firejail = "firejail --quiet --noprofile --net=none --private --private-tmp --private-dev --caps.drop=all --nonewprivs --seccomp true"
	contenders := []struct {
		name   string
		args   []string
		target target
	}{
		{"", strings.Fields("sandform-static run -- true"), nil},
		{"bubblewrap with the same files", bubblewrap(strings.Fields(seen.output)), within(2.5)},
		{"bubblewrap with only /usr", bubblewrap(nil), within(2.5)},
		{"firejail", strings.Fields(firejail), faster(3)},
		{"sandbox-runtime", strings.Fields("srt true"), faster(20)},
		{"Sandform from a plain `go build`", strings.Fields("sandform run -- true"), nil},
	}
	times := make([][]float64, len(contenders))
	for range 4 * b.rounds * b.plans {
		for i, contender := range contenders {
			time.Sleep(30 * time.Millisecond) // for the kernel to tidy up after the last one
			s, err := measure(dir, contender.args...)
			if err != nil {
				return err
			}
			times[i] = append(times[i], s.milliseconds)
		}
	}
	for i, contender := range contenders[1:] {
		b.report(row{"`run -- true`, from `scripts/build`", milliseconds, median(times[0]), contender.name, median(times[i+1]), contender.target})
	}
	return nil
}

// applyAsProcesses applies the peers' configuration on the process runtime, from an empty image store.
// It returns the time of that, and the proportional memory of each sandbox.
func applyAsProcesses(b bench, count int) (took, each float64, err error) {
	dir := filepath.Join(b.dir, fmt.Sprint("process", count))
	config := strings.Replace(sandformConfig(count, "a"), "  count ", "  runtime = \"process\"\n  count ", 1)
	if err := write(dir+"/main.sf.hcl", config); err != nil {
		return 0, 0, err
	}
	var applies, sizes []float64
	for round := range b.rounds {
		sandform := []string{"env", fmt.Sprintf("XDG_CACHE_HOME=%s/cache%d", dir, round), "XDG_STATE_HOME=" + dir + "/state", "sandform"}
		applied, err := measure(dir, append(sandform, "apply", "-auto-approve")...)
		time.Sleep(3 * time.Second) // until they are idle
		processes, size := residents(dir + "/state")
		if _, failure := measure(dir, append(sandform, "destroy", "-auto-approve", "-destroy-data")...); err != nil || failure != nil {
			return 0, 0, errors.Join(err, failure)
		}
		if processes != 3*count {
			return 0, 0, fmt.Errorf("%d sandboxes have %d processes, not a supervisor, a first process and a command each", count, processes)
		}
		applies, sizes = append(applies, applied.milliseconds), append(sizes, size/float64(count))
	}
	return median(applies), median(sizes), nil
}

var proportionalSize = regexp.MustCompile(`(?m)^Pss:\s+(\d+) kB`)

// residents counts the supervisors that keep their state in dir, with all their descendants, and adds up their proportional memory.
func residents(dir string) (processes int, megabytes float64) {
	var pending []string
	commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range commands {
		if text, _ := os.ReadFile(path); strings.HasPrefix(string(text), "sandform-supervisor\x00"+dir) {
			pending = append(pending, filepath.Base(filepath.Dir(path)))
		}
	}
	for ; len(pending) > 0; pending = pending[1:] {
		rollup, _ := os.ReadFile("/proc/" + pending[0] + "/smaps_rollup")
		if match := proportionalSize.FindSubmatch(rollup); match != nil {
			kibibytes, _ := strconv.Atoi(string(match[1]))
			processes, megabytes = processes+1, megabytes+float64(kibibytes<<10)/1e6
		}
		lists, _ := filepath.Glob("/proc/" + pending[0] + "/task/*/children")
		for _, list := range lists {
			children, _ := os.ReadFile(list)
			pending = append(pending, strings.Fields(string(children))...)
		}
	}
	return processes, megabytes
}
