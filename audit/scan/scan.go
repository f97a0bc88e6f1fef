// Package scan looks at the files, processes and ports of a running container.
// The same code runs in Sandform and in the helper, so that both find the same,
// and it imports only what the helper is built from.
package scan

import (
	"errors"
	"strings"
	"time"
)

// Bounds on what a sandbox can make a scan do. Whatever lies beyond one is a Gap.
const (
	MaxFileSize = 1 << 30
	maxHashed   = 4 << 30
	maxDepth    = 128
	// TimeLimit is the longest that one scan may take.
	TimeLimit = 30 * time.Second
)

// ErrNotLocal means that a container can only be scanned from inside.
var ErrNotLocal = errors.New("the container's root cannot be read from here")

// Request says what to scan.
type Request struct {
	// Since is when the container was made. A file of the root that is older is the image's.
	Since time.Time `json:"since"`
	// Whole names files and folders to read whatever their age, without entering other mounts.
	Whole []Text `json:"whole,omitempty"`
	// Ignore holds patterns, as Ignores takes them.
	Ignore []string `json:"ignore,omitempty"`
	// Health is the command of the health check, whose processes are left out.
	Health []string `json:"health,omitempty"`

	// These are for a sandbox whose first process is not the helper.
	SkipRoot bool  `json:"-"` // read only Whole
	OwnInit  bool  `json:"-"` // leave process 1 out
	Checks   []int `json:"-"` // leave these health checks out, with what they started
}

// Type is a kind of file.
type Type string

// The kinds of file.
const (
	Regular Type = "file"
	Folder  Type = "folder"
	Link    Type = "link"
	Pipe    Type = "pipe"
	Socket  Type = "socket"
	Device  Type = "device"
)

// Attributes are what make two files the same.
type Attributes struct {
	Type    Type   `json:"type"`
	Mode    uint32 `json:"mode,omitempty"` // the 07777 bits; 0 for a link
	UID     uint32 `json:"uid,omitempty"`
	GID     uint32 `json:"gid,omitempty"`
	Size    int64  `json:"size,omitempty"`    // of a regular file
	Content Text   `json:"content,omitempty"` // a regular file's SHA-256, or a link's target
}

// Entry is a file that a scan came across.
type Entry struct {
	Path Text `json:"path"`
	Attributes
	Age    time.Duration `json:"age,omitempty"`    // since it last changed
	Old    bool          `json:"old,omitempty"`    // it predates the container, so its content was not read
	Listed bool          `json:"listed,omitempty"` // a folder of which every child is reported, ignored or a mount point
}

// Process is a running program.
type Process struct {
	Name    Text   `json:"name"`
	Path    Text   `json:"path,omitempty"` // "" if it cannot be read
	UID     uint32 `json:"uid"`
	PID     int    `json:"pid"`
	Started uint64 `json:"started"`
}

// Port is a socket that waits for anyone.
type Port struct {
	Protocol string `json:"protocol"`
	Address  string `json:"address"`
	Number   uint16 `json:"number"`
	Inode    uint64 `json:"inode"`
}

// The kinds of thing that a scan looks at.
const (
	KindFile    = "file"
	KindProcess = "process"
	KindPort    = "port"
)

// Everything is the name in a Gap that covers all processes or all ports.
const Everything = "*"

// Gap is something that could not be inspected. A path covers what is under it.
type Gap struct {
	Kind   string `json:"kind"`
	Name   Text   `json:"name"`
	Reason string `json:"reason"`
}

// Within reports whether the clean, absolute path inner is outer or lies under it.
func Within(inner, outer string) bool {
	rest, found := strings.CutPrefix(inner, outer)
	return found && (rest == "" || rest[0] == '/' || outer == "/")
}
