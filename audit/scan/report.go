package scan

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// maxReport bounds a report's size in memory, which leaves room for about 400,000 files.
const maxReport = 64 << 20

// ErrTooMuch means that a report has outgrown its bound.
var ErrTooMuch = errors.New("there are too many files to inspect; ignore the folders that hold them")

// Finding is one item of a report. The helper prints one a line, to hold none in the sandbox's memory.
type Finding struct {
	Entry   *Entry   `json:"entry,omitempty"`
	Mount   Text     `json:"mount,omitempty"`
	Process *Process `json:"process,omitempty"`
	Port    *Port    `json:"port,omitempty"`
	Gap     *Gap     `json:"gap,omitempty"`
	End     bool     `json:"end,omitempty"` // nothing is missing
}

// Report is all that a scan found.
type Report struct {
	Entries   []Entry
	Mounts    []string
	Processes []Process
	Ports     []Port
	Gaps      []Gap

	size int
}

// Add takes in a finding, or returns ErrTooMuch.
func (r *Report) Add(found Finding) error {
	const overhead = 128
	r.size += overhead
	switch {
	case found.Entry != nil:
		r.size += len(found.Entry.Path) + len(found.Entry.Content) + len(found.Entry.Type)
		r.Entries = append(r.Entries, *found.Entry)
	case found.Mount != "":
		r.size += len(found.Mount)
		r.Mounts = append(r.Mounts, string(found.Mount))
	case found.Process != nil:
		r.size += len(found.Process.Name) + len(found.Process.Path)
		r.Processes = append(r.Processes, *found.Process)
	case found.Port != nil:
		r.size += len(found.Port.Protocol) + len(found.Port.Address)
		r.Ports = append(r.Ports, *found.Port)
	case found.Gap != nil:
		r.size += len(found.Gap.Kind) + len(found.Gap.Name) + len(found.Gap.Reason)
		r.Gaps = append(r.Gaps, *found.Gap)
	}
	if r.size > maxReport {
		return ErrTooMuch
	}
	return nil
}

// Read adds the findings that the helper prints. After an error the report holds those that came before.
func (r *Report) Read(from io.Reader) error {
	const longestLine = 1 << 20
	lines := bufio.NewScanner(from)
	lines.Buffer(nil, longestLine)
	for lines.Scan() {
		var found Finding
		if err := json.Unmarshal(lines.Bytes(), &found); err != nil {
			return fmt.Errorf("the scan's report is garbled: %w", err)
		}
		if found.End {
			return nil
		}
		if err := r.Add(found); err != nil {
			return err
		}
	}
	if err := lines.Err(); err != nil {
		return err
	}
	return errors.New("the scan's report is cut short")
}
