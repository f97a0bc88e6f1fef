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
func compareLaunch(parent string, runs int) error {
	dir := filepath.Join(parent, "launch")
	const config = "project { name = \"bench-launch\" }\nsandbox \"default\" {\n  on_demand = true\n  limits { memory = \"256MiB\" }\n}\n"
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "main.sf.hcl"), []byte(config), 0o644); err != nil {
		return err
	}
	seen, err := measure(dir, "sandform", "run", "--", "awk", `$2 ~ "^/etc/" { print $2 }`, "/proc/mounts")
	if err != nil {
		return err
	}
	contenders := []struct {
		name string
		args []string
	}{
		{"`sandform run`, from `go build`", strings.Fields("sandform run -- true")},
		{"`sandform run`, from `scripts/build`", strings.Fields("sandform-static run -- true")},
		{"bubblewrap, with the same files", bubblewrap(strings.Fields(seen.output))},
		{"bubblewrap, with only /usr", bubblewrap(nil)},
		{"firejail", strings.Fields("firejail --quiet --noprofile --net=none --private --private-tmp --private-dev --caps.drop=all --nonewprivs --seccomp true")},
		{"sandbox-runtime", strings.Fields("srt true")},
	}
	times := make([][]float64, len(contenders))
	for range runs {
		for i, contender := range contenders {
			time.Sleep(30 * time.Millisecond) // for the kernel to tidy up after the last one
			s, err := measure(dir, contender.args...)
			if err != nil {
				return err
			}
			times[i] = append(times[i], s.milliseconds)
		}
	}
	fmt.Println("| Launching `true` | ms | ÷ first row | ÷ second row |")
	fmt.Println("|---|---|---|---|")
	for i, contender := range contenders {
		took := median(times[i])
		fmt.Printf("| %s | %.1f | %.2f | %.2f |\n", contender.name, took, took/median(times[0]), took/median(times[1]))
	}
	return nil
}

// compareProcess applies the peers' configuration on the process runtime, from an empty image store. peer is their faster first apply.
func compareProcess(parent string, count, rounds int, peer float64) error {
	dir := filepath.Join(parent, "process")
	config := strings.Replace(sandformConfig(count, "a"), "  count ", "  runtime = \"process\"\n  count ", 1)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "main.sf.hcl"), []byte(config), 0o644); err != nil {
		return err
	}
	var applies, sizes []float64
	for round := range rounds {
		sandform := []string{"env", fmt.Sprintf("XDG_CACHE_HOME=%s/cache%d", dir, round), "XDG_STATE_HOME=" + dir + "/state", "sandform"}
		applied, err := measure(dir, append(sandform, "apply", "-auto-approve")...)
		time.Sleep(3 * time.Second) // until they are idle
		processes, megabytes := residents(dir + "/state")
		if _, failure := measure(dir, append(sandform, "destroy", "-auto-approve", "-destroy-data")...); err != nil || failure != nil {
			return errors.Join(err, failure)
		}
		if processes != 3*count {
			return fmt.Errorf("%d sandboxes have %d processes, not a supervisor, a first process and a command each", count, processes)
		}
		applies, sizes = append(applies, applied.milliseconds), append(sizes, megabytes/float64(count))
	}
	fmt.Printf("| %d | %.0f | %.0f | %.1f | %.1f |\n", count, median(applies), peer, peer/median(applies), median(sizes))
	return nil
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
