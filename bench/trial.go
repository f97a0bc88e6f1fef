//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// trial does steps in one folder, and keeps what each took. After a failure it does nothing more.
type trial struct {
	dir     string
	run     func(dir string, args ...string) (sample, error)
	steps   []string // in the order in which they were first done
	samples map[string][]sample
	err     error
}

func newTrial(dir string, run func(string, ...string) (sample, error)) *trial {
	return &trial{dir: dir, run: run, samples: map[string][]sample{}, err: os.MkdirAll(dir, 0o755)}
}

// do runs something that is not measured.
func (t *trial) do(action func() error) {
	if t.err == nil {
		t.err = action()
	}
}

func (t *trial) write(name, format string, values ...any) {
	t.do(func() error { return write(filepath.Join(t.dir, name), fmt.Sprintf(format, values...)) })
}

func (t *trial) keep(step string, s sample) {
	if step != "" && t.samples[step] == nil {
		t.steps = append(t.steps, step)
	}
	t.samples[step] = append(t.samples[step], s)
}

// command measures a command as the named step, or with no name just runs it. Its output must hold want.
func (t *trial) command(step, line, want string) {
	t.do(func() error {
		s, err := t.run(t.dir, strings.Fields(line)...)
		if err == nil && !strings.Contains(s.output, want) {
			err = fmt.Errorf("%s does not say %q:\n%.2000s", line, want, s.output)
		}
		t.keep(step, s)
		return err
	})
}

// thrice repeats a step that changes nothing.
func (t *trial) thrice(step, line, want string) {
	for range 3 {
		t.command(step, line, want)
	}
}

// tree fills the folder "files", and lets them come to rest, as a user's have: on the disk, and older than any tick of its clock.
func (t *trial) tree(files, size int) {
	t.do(func() error {
		err := writeTree(filepath.Join(t.dir, "files"), files, size)
		syscall.Sync()
		time.Sleep(200 * time.Millisecond)
		return err
	})
}

// call measures a function as the named step.
func (t *trial) call(step string, action func() error) {
	t.do(func() error {
		began := time.Now()
		err := action()
		t.keep(step, sample{milliseconds: time.Since(began).Seconds() * 1e3})
		return err
	})
}

// result returns a step's median time and median peak.
func (t *trial) result(step string) sample {
	var times, peaks []float64
	for _, s := range t.samples[step] {
		times, peaks = append(times, s.milliseconds), append(peaks, s.megabytes)
	}
	return sample{milliseconds: median(times), megabytes: median(peaks)}
}

const (
	applyLine   = "sandform apply -auto-approve"
	destroyLine = "sandform destroy -auto-approve -destroy-data"
	noChanges   = "No changes."
)

// end destroys what a failure has left, and returns that failure.
func (t *trial) end() error {
	if t.err != nil {
		_, _ = measure(t.dir, strings.Fields(destroyLine)...)
	}
	return t.err
}
