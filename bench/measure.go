//go:build linux

package main

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// sample is one run of a command.
type sample struct {
	milliseconds float64
	megabytes    float64 // the peak resident size of its largest process, from weigh alone
	output       string
}

func measure(dir string, args ...string) (sample, error) {
	var output bytes.Buffer
	command := exec.Command(args[0], args[1:]...)
	command.Dir, command.Stdout, command.Stderr = dir, &output, &output
	began := time.Now()
	if err := command.Run(); err != nil {
		return sample{}, fmt.Errorf("%s: %w\n%s", strings.Join(args, " "), err, &output)
	}
	return sample{milliseconds: time.Since(began).Seconds() * 1e3, output: output.String()}, nil
}

// weigh measures memory too. It goes through GNU time, since Linux counts this process's own peak in that of a child that Go starts.
func weigh(dir string, args ...string) (sample, error) {
	const mark = "peak KiB "
	s, err := measure(dir, append([]string{"time", "-f", mark + "%M"}, args...)...)
	if err != nil {
		return s, err
	}
	at := strings.LastIndex(s.output, mark)
	kibibytes, err := strconv.Atoi(strings.TrimSpace(s.output[at+len(mark):]))
	s.megabytes, s.output = float64(kibibytes<<10)/1e6, s.output[:at]
	return s, err
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// write makes a file and its folders.
func write(path, content string) error {
	return cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644))
}
