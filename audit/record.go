package audit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sandform/sandform/audit/scan"
	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/schema"
)

const (
	samplePause = 40 * time.Millisecond
	// quietTime is how long nothing new must turn up. Changes in the first quietTime count as starting up.
	quietTime = 500 * time.Millisecond
	// stillTime is how old a file must be to count as final, so that one written every second or two is not.
	stillTime     = 2200 * time.Millisecond
	longestRecord = 4 * time.Second
)

// Record samples a sandbox until it has settled, and returns what a baseline should approve:
// every program and port that it saw, and the files, of which those that kept changing are volatile.
// It fails if any part cannot be inspected.
func Record(ctx context.Context, in Inspector, id string, sandbox *schema.Sandbox) (Snapshot, error) {
	if isHeap(sandbox) {
		return recordHeap(ctx, in, id, sandbox)
	}
	r := recording{files: map[scan.Text]*history{}, processes: map[Process]int{}, ports: map[Port]int{}}
	start := time.Now()
	var lastNews time.Duration
	for failures := 0; ; {
		elapsed := time.Since(start)
		sample, err := look(ctx, in, id, sandbox)
		if err == nil {
			err = gapError(sample.Uninspected)
		}
		switch {
		case ctx.Err() != nil:
			return Snapshot{}, context.Cause(ctx)
		case err != nil:
			if failures++; failures >= mostLooks || time.Since(start) > patience {
				return Snapshot{}, err
			}
		default:
			failures = 0
			if r.add(sample, elapsed > quietTime) {
				lastNews = elapsed
			}
			if settled := elapsed-lastNews >= quietTime && r.still(); r.samples > 1 && (settled || elapsed > longestRecord) {
				return r.snapshot(), nil
			}
		}
		if err := pause(ctx, samplePause); err != nil {
			return Snapshot{}, err
		}
	}
}

func gapError(gaps []Gap) error {
	if len(gaps) == 0 {
		return nil
	}
	text := printable.Line(fmt.Sprintf("%s %s cannot be inspected: %s", gaps[0].Kind, gaps[0].Name, gaps[0].Reason))
	if len(gaps) > 1 {
		text += fmt.Sprintf(" (and %d more)", len(gaps)-1)
	}
	if gaps[0].Kind == KindFile && gaps[0].Name != "/" {
		text += "; to leave it out, add it to the audit block's ignore"
	}
	return errors.New(text)
}

// recording sums up the samples so far.
type recording struct {
	samples   int
	files     map[scan.Text]*history
	processes map[Process]int // in how many samples
	ports     map[Port]int
}

// history is what became of one path.
type history struct {
	latest   File
	lastSeen int    // the number of the sample
	forms    []File // each type, mode and owner
	late     bool   // it appeared after the start
	volatile bool
}

// add takes in a sample, and reports whether it held anything new.
func (r *recording) add(sample Snapshot, started bool) (news bool) {
	r.samples++
	for _, file := range sample.Files {
		past := r.files[file.Path]
		if past == nil {
			past = &history{late: started}
			r.files[file.Path] = past
		} else if !past.volatile && past.latest.lasting() != file.lasting() {
			past.volatile, news = started, true
		}
		if !slices.Contains(past.forms, file.volatile()) {
			past.forms, news = append(past.forms, file.volatile()), true
		}
		past.latest, past.lastSeen = file, r.samples
	}
	for _, past := range r.files {
		if past.lastSeen != r.samples && !past.volatile {
			past.volatile, news = true, true
		}
	}
	newProcess, newPort := count(r.processes, sample.Processes), count(r.ports, sample.Ports)
	return news || newProcess || newPort
}

func count[T item[T]](counts map[T]int, sample []T) (news bool) {
	for _, each := range setOf(sample) {
		counts[each]++
		news = news || counts[each] == 1
	}
	return news
}

// young reports whether a file that seems final may yet be written again.
// A folder's age only follows its children, and an age of 0 is not known.
func (h *history) young() bool {
	return !h.volatile && h.latest.Type != scan.Folder && h.latest.Age > 0 && h.latest.Age < stillTime
}

func (r *recording) still() bool {
	return !slices.ContainsFunc(slices.Collect(maps.Values(r.files)), (*history).young)
}

func (r *recording) snapshot() Snapshot {
	var all Snapshot
	for _, past := range r.files {
		if past.volatile || past.late && past.young() {
			all.Files = append(all.Files, past.forms...)
		} else {
			all.Files = append(all.Files, past.latest)
		}
	}
	for process, samples := range r.processes {
		// With no path it would approve any program of that name, and one glimpse is of a process that was starting or ending.
		if process.Path != "" && !scan.Within(string(process.Path), schema.HelperDir) || samples > 1 && !r.hasPath(process) {
			all.Processes = append(all.Processes, process)
		}
	}
	for port, samples := range r.ports {
		if samples > 1 { // one glimpse is of a client's socket
			all.Ports = append(all.Ports, port)
		}
	}
	return Snapshot{Files: setOf(all.Files), Processes: setOf(all.Processes), Ports: setOf(all.Ports)}
}

// hasPath reports whether a process with no path was mostly seen with one.
func (r *recording) hasPath(process Process) bool {
	for other, samples := range r.processes {
		if other.Name == process.Name && other.UID == process.UID && other.Path != "" && samples > 2*r.processes[process] {
			return true
		}
	}
	return false
}
