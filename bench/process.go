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
