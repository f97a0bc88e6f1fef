//go:build linux && (amd64 || arm64)

// Package child is a process sandbox's first process. It is this same program,
// started again in new namespaces by package fork: it builds the sandbox's
// root, confines itself, and then starts commands for whoever is at its sockets.
//
// It runs from its init function and imports as little as it can, so that it
// takes over before the program's other packages have spent time or memory.
package child

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/sandform/sandform/sandbox/learn/watch"
)

// Launch is the first message on the link, the socket at descriptor 3. It comes with
// descriptors: the listener if there is one, a socket if a mount is Veiled, and then two for each of Cgroups.
// A FUSE device is sent on that socket, and the sandbox ends with any Event that comes back.
// The answer is an Event. The sandbox ends when the link is closed.
type Launch struct {
	Hostname string
	// Image is an unpacked root, or "" for an empty one.
	Image string
	// Changes is the folder that keeps what is written to Image; "" keeps it in memory.
	Changes      string
	WritableRoot bool
	// MemorySize bounds each folder in memory that has no size of its own. Zero leaves that to a cgroup.
	MemorySize int64
	Mounts     []Mount   // parents first
	Listings   []Listing `json:",omitempty"`
	// Guard lists mount points that the sandbox must not outlive.
	Guard   []string
	Sysctls map[string]string
	Env     Texts
	Workdir string

	Cgroups []Cgroup
	Rlimits map[int]uint64
	// ForbidModes holds the set-ID bits that no file may be given.
	ForbidModes uint32
	// MayHaveWayOut has the netfilter sockets made that a gateway asks for, as seccomp would refuse them later.
	MayHaveWayOut bool
	// Listens says that further sessions arrive at a listener.
	// Otherwise the link itself carries the only one, whose end is the sandbox's.
	Listens bool
}

// HasVeil reports whether any mount is Veiled.
func (l *Launch) HasVeil() bool {
	return slices.ContainsFunc(l.Mounts, func(m Mount) bool { return m.Kind == Veiled })
}

// Texts are strings that keep every byte, where JSON would replace those that are not UTF-8.
type Texts []string

// MarshalJSON implements json.Marshaler.
func (t Texts) MarshalJSON() ([]byte, error) {
	raw := make([][]byte, len(t))
	for i, text := range t {
		raw[i] = []byte(text)
	}
	return json.Marshal(raw)
}

// UnmarshalJSON implements json.Unmarshaler.
func (t *Texts) UnmarshalJSON(data []byte) error {
	var raw [][]byte
	err := json.Unmarshal(data, &raw)
	for _, text := range raw {
		*t = append(*t, string(text))
	}
	return err
}

// Cgroup is a folder that commands are put in. Its descriptors are its list of members, and its parent folder.
type Cgroup struct {
	Name string
	// ByThread says that the list takes a thread, as in cgroup v1, which is far quicker.
	ByThread bool
}

// MountKind is what a Mount puts at its target.
type MountKind int

// The kinds of mount.
const (
	Grant  MountKind = iota // the host's Source, in whose path no link is followed
	System                  // the host's Source, read-only, if it exists
	Veiled                  // as Grant, but served by package veil, in the order of these mounts
	Memory                  // an empty folder
	Inner                   // Source of the sandbox itself, read-only
	File                    // a new file that holds Data
	Link                    // a new symbolic link to Source
	Folder                  // a new folder, unless there is one
)

// Mount is one part of the sandbox's files.
type Mount struct {
	Kind     MountKind
	Target   string
	Source   string `json:",omitempty"`
	Writable bool   `json:",omitempty"`
	Mode     uint32 `json:",omitempty"` // of Memory and File
	Size     int64  `json:",omitempty"` // of Memory
	Data     []byte `json:",omitempty"`
	// Covered is as in package veil.
	Covered map[string]bool `json:",omitempty"`
	// Covers says that Target must exist already, and Optional that the mount is left out if it does not.
	Covers   bool `json:",omitempty"`
	Optional bool `json:",omitempty"`
}

// Request opens a session, and sets exactly one field.
type Request struct {
	// Run comes with a descriptor for each standard stream that is not on its terminal.
	Run *Run `json:",omitempty"`
	// Root asks for a descriptor of the sandbox's root.
	Root bool `json:",omitempty"`
	// Sockets turns the session into the gateway's link that package wire describes.
	// One that comes with a socket opens another session on that instead, and a further Request follows it.
	Sockets bool `json:",omitempty"`
	// Pack and Unpack come with the descriptor to write the archive to, or read it from.
	Pack   string  `json:",omitempty"`
	Unpack *Unpack `json:",omitempty"`
}

// Unpack says where an archive goes.
type Unpack struct{ Destination, Name string }

// Run is a command. If its session closes first, it is killed with all that it started.
type Run struct {
	Args    Texts
	Env     Texts
	Workdir string
	Timeout time.Duration
	// Terminal, if set, makes one. Its other end comes back with the Started event.
	Terminal *Terminal
	// SharesGroup leaves the command in the caller's process group, where the caller's terminal reaches it.
	SharesGroup bool
	// Main sends its signals to it alone, and not to its process group.
	Main bool
	// Watch has a recording sent with its end. It must be the sandbox's only command.
	Watch bool
	// Health keeps it out of audits.
	Health bool
}

// Terminal is a new pseudo-terminal.
type Terminal struct {
	Rows, Columns int
	Streams       [3]bool // which of the standard streams it is
}

// Control is sent during a Run. One that comes with a socket opens another session on it.
type Control struct {
	Signal int
	End    bool
}

// Event is the first process's side of every exchange.
type Event struct {
	Error string `json:",omitempty"`

	Started  bool `json:",omitempty"`
	Stopped  bool `json:",omitempty"`
	Exited   bool `json:",omitempty"`
	TimedOut bool `json:",omitempty"`
	// BrokenOff says that Error is only that the other side stopped reading.
	BrokenOff bool `json:",omitempty"`
	// Code is spelled as a shell does. With Error, it is 126 or 127 if the command could not start.
	Code int `json:",omitempty"`

	Recording *watch.Recording `json:",omitempty"`

	// Health lists, in the answer to Root, the health checks that are running.
	Health []int `json:",omitempty"`
}
