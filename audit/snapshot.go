// Package audit compares what is inside a sandbox with its approved baseline.
// It imports no runtime: each one is an Inspector.
package audit

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sandform/sandform/audit/scan"
	"github.com/sandform/sandform/schema"
)

// Inspector looks inside sandboxes.
type Inspector interface {
	// Capture takes one look. A part that it cannot read is a Gap; an error means that it saw nothing.
	Capture(ctx context.Context, id string, sandbox *schema.Sandbox) (Snapshot, error)
}

// Snapshot is what is inside a sandbox.
type Snapshot struct {
	Files     []File
	Processes []Process
	Ports     []Port
	Heap
	Uninspected []Gap
	// Vanished is nil while the sandbox runs. After that it says, for each
	// mount point, whether its files were in memory and went with the sandbox.
	Vanished map[string]bool
}

// Gap is what could not be inspected, and why.
type Gap = scan.Gap

// FileGap says that a path, and all under it, could not be inspected.
func FileGap(path, reason string) Gap {
	return Gap{Kind: KindFile, Name: scan.Text(path), Reason: reason}
}

// How a file differs from its image, or a sandbox from its baseline.
const (
	Added       = "added"
	Removed     = "removed"
	Changed     = "changed"
	Uninspected = "uninspected"
)

// The kinds of thing in a snapshot.
const (
	KindFile    = scan.KindFile
	KindProcess = scan.KindProcess
	KindPort    = scan.KindPort
)

// File is a file that is not as the image has it. One that is removed has only a path.
type File struct {
	Path   scan.Text `json:"path"`
	Change string    `json:"change"`
	Type   scan.Type `json:"type,omitempty"`
	Mode   string    `json:"mode,omitempty"`  // four octal digits
	Owner  string    `json:"owner,omitempty"` // UID:GID
	SHA256 string    `json:"sha256,omitempty"`
	Target scan.Text `json:"target,omitempty"` // of a link
	// Volatile frees the file's content and its presence, but not its type, mode or owner.
	Volatile bool `json:"volatile,omitempty"`

	Age time.Duration `json:"-"` // since it last changed, in a single look
}

// FileOf describes a scanned entry.
func FileOf(entry scan.Entry, change string) File {
	file := File{Path: entry.Path, Change: change, Type: entry.Type, Owner: fmt.Sprintf("%d:%d", entry.UID, entry.GID), Age: entry.Age}
	if entry.Type == scan.Link {
		file.Target = entry.Content
	} else {
		file.Mode, file.SHA256 = fmt.Sprintf("%04o", entry.Mode), string(entry.Content)
	}
	return file
}

// Process is a program that runs. Its arguments can hold secrets, so they are never read into one.
type Process struct {
	Name scan.Text `json:"name"`
	Path scan.Text `json:"path,omitempty"` // "" if it cannot be read
	UID  uint32    `json:"user"`

	Identity string `json:"-"` // tells it from a later run of the same program
}

// Port is a socket that waits for anyone.
type Port struct {
	Protocol string `json:"protocol"`
	Number   uint16 `json:"port"`
	Address  string `json:"address"`

	Identity string `json:"-"` // tells it from a later socket on the same port
}

func (p Port) name() string { return p.Protocol + "/" + strconv.Itoa(int(p.Number)) }

// lasting drops what holds for one look only.
func (f File) lasting() File       { f.Age = 0; return f }
func (p Process) lasting() Process { p.Identity = ""; return p }
func (p Port) lasting() Port       { p.Identity = ""; return p }

func (f File) volatile() File {
	f.SHA256, f.Target, f.Age, f.Volatile = "", "", 0, true
	return f
}

func (f File) compare(g File) int {
	if f.Path != g.Path {
		return cmp.Compare(f.Path, g.Path)
	}
	return cmp.Compare(fmt.Sprint(f), fmt.Sprint(g))
}

func (p Process) compare(q Process) int {
	return cmp.Or(cmp.Compare(p.Name, q.Name), cmp.Compare(p.Path, q.Path), cmp.Compare(p.UID, q.UID))
}

func (p Port) compare(q Port) int {
	return cmp.Or(cmp.Compare(p.Protocol, q.Protocol), cmp.Compare(p.Number, q.Number), cmp.Compare(p.Address, q.Address))
}

// IgnorePatterns returns a sandbox's ignore patterns as a scan takes them.
func IgnorePatterns(sandbox *schema.Sandbox) []string {
	var patterns []string
	if sandbox.Audit != nil {
		for _, pattern := range sandbox.Audit.Ignore {
			patterns = append(patterns, string(pattern))
		}
	}
	return patterns
}

// look captures a sandbox, less what its audit block leaves out.
func look(ctx context.Context, in Inspector, id string, sandbox *schema.Sandbox) (Snapshot, error) {
	snapshot, err := in.Capture(ctx, id, sandbox)
	if err != nil || sandbox.Audit == nil {
		return snapshot, err
	}
	ignored := scan.Ignores(IgnorePatterns(sandbox))
	snapshot.Files = without(snapshot.Files, func(file File) bool { return ignored.Match(string(file.Path)) })
	snapshot.Uninspected = without(snapshot.Uninspected, func(gap Gap) bool {
		return gap.Kind == KindFile && ignored.Match(string(gap.Name))
	})
	snapshot.Processes = without(snapshot.Processes, func(process Process) bool {
		return slices.ContainsFunc(sandbox.Audit.AllowProcesses, func(pattern schema.Pattern) bool {
			return doublestar.MatchUnvalidated(string(pattern), string(process.Name)) ||
				process.Path != "" && doublestar.MatchUnvalidated(string(pattern), string(process.Path))
		})
	})
	return snapshot, nil
}

func without[T any](items []T, drop func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), drop)
}

func pause(ctx context.Context, length time.Duration) error {
	select {
	case <-time.After(length):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
