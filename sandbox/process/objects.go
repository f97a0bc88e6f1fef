//go:build linux && (amd64 || arm64)

package process

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/egress"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state/local"
)

// storedVersion is the format of sandbox.json and volume.json.
const storedVersion = 1

// stored is an object as it was asked for.
type stored struct {
	Version    int            `json:"version"`
	Address    schema.Address `json:"address"`
	Spec       schema.Spec    `json:"spec"`
	Anchors    schema.Anchors `json:"anchors,omitzero"`
	Supersedes string         `json:"supersedes,omitempty"`
	Created    time.Time      `json:"created"`
}

// status is what a supervisor last saw.
type status struct {
	State    string       `json:"state"` // as in sandbox.Object
	Restarts int          `json:"restarts,omitempty"`
	Checked  bool         `json:"checked,omitempty"` // its health is known, or it has no check
	Limiter  limiter      `json:"limiter"`
	Rules    egress.Rules `json:"rules,omitzero"` // those in force
}

const (
	stateStopped = "stopped"
	asideSuffix  = ".old"
)

// folder is one sandbox's.
type folder string

func (s *site) folder(id string) folder {
	return folder(filepath.Join(s.dir, "sandboxes", filepath.Base(id)))
}
func (f folder) path(name string) string { return filepath.Join(string(f), name) }
func (f folder) cgroup() string          { return cgroupPrefix + filepath.Base(string(f)) }

func (s *site) volumeDir(address schema.Address) string {
	return filepath.Join(s.dir, "volumes", address.ObjectName(s.project))
}

func load(path string) (asked stored, err error) {
	err = local.ReadJSON(path, &asked)
	if asked.Version > storedVersion {
		return asked, fmt.Errorf("%s was written by a newer Sandform; upgrade this one", path)
	}
	if err == nil && !asked.Spec.Exists() {
		err = fmt.Errorf("%s is damaged", path)
	}
	if local.UnlessMissing(err) != nil {
		err = fmt.Errorf("%w; move its folder elsewhere and apply, then copy back any data that it held", err)
	}
	return asked, err
}

func (f folder) load() (stored, error) { return load(f.path("sandbox.json")) }

// supervised reports whether the sandbox's supervisor lives.
func (f folder) supervised() bool {
	fd, err := unix.Open(f.path("alive"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	// Unlocked by hand, since a process being forked just now has a copy of the descriptor.
	defer unix.Flock(fd, unix.LOCK_UN) //nolint:errcheck // closing does the same
	return errors.Is(unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}

func (f folder) status() (now status, started bool) {
	alive := f.supervised() // first, so that a supervisor that ends in between has written why
	started = !errors.Is(local.ReadJSON(f.path("status.json"), &now), fs.ErrNotExist)
	switch {
	case !started:
		now.State = "never started"
	case !alive && now.State != sandbox.StateDone && !strings.HasPrefix(now.State, stateStopped):
		now.State = stateStopped // as after a reboot
	}
	return now, started
}

func (f folder) object(project string) (*sandbox.Object, error) {
	asked, err := f.load()
	if err != nil {
		return nil, err
	}
	now, started := f.status()
	spec := asked.Spec.Sandbox
	object := &sandbox.Object{
		Address: asked.Address, ID: filepath.Base(string(f)), Name: spec.Name, Spec: asked.Spec, State: now.State, Restarts: now.Restarts,
		Created: asked.Created, Anchors: asked.Anchors, Supersedes: asked.Supersedes, Unfinished: !started,
		Aside:   spec.Name == asked.Address.ObjectName(project)+asideSuffix,
		Running: slices.Contains([]string{sandbox.StateRunning, sandbox.StateHealthy, sandbox.StateUnhealthy, sandbox.StateRestarting}, now.State),
	}
	spec.Status = now.State
	if now.State == sandbox.StateRunning || now.State == sandbox.StateHealthy || now.State == sandbox.StateDone {
		spec.Status = schema.StatusOK
	}
	if object.Running {
		object.Starting, object.Limits = !now.Checked, now.Limiter.String()
		spec.Limits = now.Limiter.read(f.cgroup(), spec.Limits)
		sandbox.SetRules(&spec.Network, now.Rules)
	}
	return object, nil
}

func volumeObject(dir string) (*sandbox.Object, error) {
	asked, err := load(filepath.Join(dir, "volume.json"))
	if err == nil {
		_, err = os.Stat(filepath.Join(dir, "data"))
	}
	name := filepath.Base(dir)
	return &sandbox.Object{Address: asked.Address, ID: name, Name: name, Spec: schema.Spec{Volume: &schema.Volume{Name: name}}, State: "present"}, err
}

func (s *site) Observe(context.Context) (*sandbox.Inventory, error) {
	sandboxes, err := s.List("sandboxes", "")
	volumes, volumesErr := s.List("volumes", "")
	err = errors.Join(err, volumesErr)
	inventory := &sandbox.Inventory{Holds: Holds(s.project)}
	add := func(object *sandbox.Object, failure error) {
		if err = errors.Join(err, local.UnlessMissing(failure)); failure == nil {
			inventory.Objects = append(inventory.Objects, object)
		}
	}
	for _, dir := range sandboxes {
		add(folder(dir).object(s.project))
	}
	for _, dir := range volumes {
		add(volumeObject(dir))
	}
	slices.SortFunc(inventory.Objects, func(a, b *sandbox.Object) int { return strings.Compare(a.Name, b.Name) })
	return inventory, err
}

func (s *site) Inspect(_ context.Context, object *sandbox.Object) (*sandbox.Object, error) {
	if object.Spec.Volume != nil {
		return volumeObject(s.volumeDir(object.Address))
	}
	return s.folder(object.ID).object(s.project)
}

// Fixed holds an rlimit fixed, as it cannot be raised, nor lowered for the processes that there are.
func (s *site) Fixed(object *sandbox.Object, want schema.Spec) (fields []string) {
	if want.Sandbox == nil || !object.Running {
		return nil
	}
	now, _ := s.folder(object.ID).status()
	for field, controller := range map[string]string{"limits.memory": memory, "limits.swap": memory, "limits.pids": pids, "limits.cpus": cpu} {
		if now.Limiter.Dirs[controller] == "" {
			fields = append(fields, field)
		}
	}
	return fields
}
