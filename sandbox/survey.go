package sandbox

import (
	"context"

	"github.com/sandform/sandform/schema"
)

// Surveyor is an Observer that runs containers, and can say what a benchmark asks of them.
type Surveyor interface {
	// Posture describes the container that a sandbox would get.
	Posture(s *schema.Sandbox) (Posture, error)
	// Provenance describes an image that is in the runtime.
	Provenance(ctx context.Context, imageID string) (Provenance, error)
	// InSwarm reports whether the engine is a node of a swarm.
	InSwarm() (bool, error)
}

// Namespace is a kind of Linux namespace, by the name of docker run's flag for it.
type Namespace string

// The namespaces that a container can share with its host.
const (
	NetworkNamespace Namespace = "network"
	PIDNamespace     Namespace = "pid"
	IPCNamespace     Namespace = "ipc"
	UTSNamespace     Namespace = "uts"
	UserNamespace    Namespace = "userns"
)

// Posture is how a container is confined, where no attribute of a sandbox says so.
type Posture struct {
	HostNamespaces  []Namespace
	AppArmor        bool
	SELinux         bool
	NoNewPrivileges bool
	CPUShares       bool
	Ulimits         bool
	DefaultBridge   bool
	CgroupParent    string
	SharedMounts    []string // their targets
}

// Provenance is how an image was made.
type Provenance struct {
	Config schema.ImageConfig
	// Steps are its history's instructions, oldest first. They may hold secrets.
	Steps []string
}

// Container is any container of an engine, whoever made it.
type Container struct {
	ID, Name, State string
	// Project and Address are what its labels claim, if it is Sandform's.
	Project string
	Address schema.Address

	// Spec has what is in effect, the engine's defaults included. A limit of zero is none, and mounts and networks go by the engine's names.
	Spec    *schema.Sandbox
	Seccomp []byte // its own profile
	Posture Posture
	// RootUnknown is set when its user is a name that could not be looked up.
	RootUnknown bool
	// Programs are the names of those that run in it. ProgramsErr says why there may be more.
	Programs    []string
	ProgramsErr error
	// Unmapped names the engine's settings that it has and that Spec has no place for.
	Unmapped []string
}
