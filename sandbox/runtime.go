package sandbox

import (
	"context"
	"io"
	"time"

	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// Runtime is one project's objects at one site.
type Runtime interface {
	Observer
	Mutator
	Access
	state.Locker
	io.Closer
	// Run runs a command as Exec does, in a new sandbox that has no other. It needs no lock, and
	// leaves nothing behind but the data in volumes, even if this process is killed.
	Run(ctx context.Context, request Request, command Command) (int, error)
	// Diagnose says what the site can enforce.
	Diagnose(ctx context.Context) []Diagnosis
}

// Observer is all that planning is given. None of it changes anything.
type Observer interface {
	images.Reader
	audit.Inspector
	state.Source
	// Observe returns everything that carries the project's labels.
	Observe(ctx context.Context) (*Inventory, error)
	// Fixed lists the fields that are declared in-place but that this object cannot change to want's.
	Fixed(object *Object, want schema.Spec) []string
	// Check objects to what the site could not enforce or create. leaving says
	// whether a sandbox will have given up its ports by then.
	Check(ctx context.Context, proposals []Proposal, leaving func(schema.Address) bool) ([]Objection, error)
	Host() Host
}

// Mutator changes objects. The caller holds the site's lock.
type Mutator interface {
	images.Writer
	state.Sink
	// Create makes a volume or a network, or makes and starts a sandbox. On failure it leaves no object.
	Create(ctx context.Context, request Request) (*Object, error)
	// Update changes the in-place fields, and gets a sandbox that is not ok running
	// again, which it notes in object.Starting. A wanted status other than ok stops it.
	Update(ctx context.Context, object *Object, request Request) error
	// Inspect returns one object as the runtime now reports it.
	Inspect(ctx context.Context, object *Object) (*Object, error)
	// SetAside stops a sandbox and frees its name, volumes and ports. Restore undoes that.
	SetAside(ctx context.Context, object *Object) error
	Restore(ctx context.Context, object *Object) error
	// Move gives an object that HoldsData the request's address, and changes nothing else. Nothing is using it.
	// Wherever it is killed, the data is whole at the old address, or else at the new.
	Move(ctx context.Context, object *Object, request Request) (*Object, error)
	// Remove stops and deletes an object. One that is already gone is no error.
	Remove(ctx context.Context, object *Object) error
	// Sweep deletes the runtime's own supporting objects that nothing uses.
	Sweep(ctx context.Context) error
}

// Inventory is what carries a project's labels at a site.
type Inventory struct {
	// Objects may hold several for one address.
	Objects []*Object
	// Strays are those that the runtime already knows are not the project's.
	Strays []Stray
	// Holds is set if there is anything at all, the runtime's own supporting objects included.
	Holds bool
}

// Object is a sandbox, a volume or a network as it really is.
type Object struct {
	Address schema.Address
	ID      string
	Name    string
	Spec    schema.Spec
	// State is one of the State constants, or else words for people: "paused", "stopped (exit 1)".
	State string
	// Restarts counts the times that its command has been started again.
	Restarts int
	// Limits says what enforces each limit, where that varies.
	Limits string

	Running    bool // paused counts
	Starting   bool // it has just started, or its health is not known yet
	Aside      bool // it has the name that SetAside gives
	Unfinished bool // Create was cut short
	// Created is when a sandbox was made.
	Created time.Time
	// Retired is set for a sandbox whose memory is data. Remove keeps that at this path, or deletes it if the caller has cleared this.
	Retired string
	// Supersedes is as in the Request that made it. For a volume it is the one that Move copied.
	Supersedes string
	// Anchors are those of the checkout that made it, if it mounts host paths.
	Anchors schema.Anchors
}

// HoldsData reports whether there is something in the object that no configuration could make again.
func (o *Object) HoldsData() bool { return o.Spec.Volume != nil || o.Retired != "" }

// The states that apply waits for, or through.
const (
	StateRunning    = "running"
	StateHealthy    = "healthy"
	StateUnhealthy  = "unhealthy"
	StateRestarting = "restarting"
	StateDone       = "done"
)

// Stray is something that the project did not make but that poses as its own, or sits on its network.
type Stray struct {
	Type   string `json:"type"` // the runtime's word, such as "container"
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

// Proposal is an object that a plan would create or change.
type Proposal struct {
	Address schema.Address
	Spec    schema.Spec
	New     bool // no object of the project's has its name yet
	// Sets tells a field that the user wrote from one left at its default.
	Sets func(path string) bool
}

// Objection is a reason why a proposal cannot be carried out.
type Objection struct {
	Address schema.Address
	Field   string
	Reason  string // one sentence that says what to do
}

// Request is an object to create, or to update to.
type Request struct {
	Address schema.Address
	Spec    schema.Spec
	Anchors schema.Anchors
	Secrets map[string][]byte // by name
	Passed  []string          // NAME=VALUE for pass_env
	Seccomp []byte            // the profile, if the sandbox has its own
	// Supersedes is the ID that the record has for the address. It tells the work of a killed apply from a swap by hand.
	Supersedes string
}

// Host describes the machine that a site's sandboxes run on.
type Host struct {
	// Shared is set when its paths are this machine's.
	Shared bool
	// AsCaller is set when a sandbox uses host files as this process's user, whatever its own.
	AsCaller bool
	// Sockets lists the paths through which the runtime is controlled, or that hold its data. It may be slow.
	Sockets func() []string
}

// Diagnosis is one line of sandform doctor.
type Diagnosis struct {
	Subject string `json:"subject"`
	Finding string `json:"finding"`
	OK      bool   `json:"ok"`
}

// DefaultHome is the home of a sandbox that needs one and has no other.
const DefaultHome = "/home/sandbox"

// PosesAsOurs is the reason of a stray that has the project's labels.
const PosesAsOurs = "has the project's labels, but the project did not make it"
