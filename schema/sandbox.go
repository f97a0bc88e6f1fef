package schema

import (
	"crypto/sha256"
	"fmt"
	"path"
	"strings"
	"time"
)

// Sandbox is what a sandbox block asks for, and what a runtime observes.
type Sandbox struct {
	Name         string            `json:"name,omitempty" sf:"computed,inplace,neutral" doc:"The object's name in the runtime."`
	Status       string            `json:"status,omitempty" sf:"computed,inplace,neutral" doc:"ok while it runs or once it has finished with status 0; otherwise what is wrong."`
	Runtime      string            `json:"runtime,omitempty" doc:"docker, process, js or kubernetes. Default: the project's, else js with a script, docker with an image, and process otherwise."`
	Script       string            `json:"script,omitempty" sf:"long,neutral" doc:"JavaScript to run once, for the heap that it leaves."`
	Snapshot     HostPath          `json:"snapshot,omitempty" sf:"neutral" doc:"A JavaScript heap to start from. A script runs on top of it."`
	SnapshotHash string            `json:"snapshot_hash,omitempty" sf:"computed,neutral" doc:"The digest of that file."`
	Image        string            `json:"image,omitempty" sf:"ref=image,neutral" doc:"An image block, or a reference such as \"python:3.13\"."`
	ImageDigest  string            `json:"image_digest,omitempty" sf:"computed,neutral" doc:"The image's digest."`
	ImageID      string            `json:"image_id,omitempty" sf:"computed,neutral" doc:"The image's ID in the runtime."`
	Entrypoint   []string          `json:"entrypoint,omitempty" sf:"neutral" doc:"Replaces the image's entrypoint, and drops its command."`
	Command      []string          `json:"command,omitempty" sf:"neutral" doc:"Replaces the image's command. With none at all, the sandbox idles."`
	User         User              `json:"user,omitempty" sf:"by=user" doc:"USER or USER:GROUP, by name or number."`
	Workdir      InnerPath         `json:"workdir,omitempty" sf:"neutral" doc:"The working directory. Default: the image's."`
	Env          map[string]string `json:"env,omitempty" sf:"neutral" doc:"Added to the image's environment. A sensitive value is delivered as a secret."`
	PassEnv      []string          `json:"pass_env,omitempty" sf:"set,grant,by=variables" doc:"Names or patterns to take from the environment of apply. Recorded by name only."`
	Labels       map[string]string `json:"labels,omitempty" sf:"neutral" doc:"Added to the image's labels."`
	Restart      Restart           `json:"restart,omitempty" sf:"inplace,neutral" doc:"no (default), on-failure, always or unless-stopped."`
	StopSignal   string            `json:"stop_signal,omitempty" sf:"computed,neutral" doc:"The image's stop signal."`
	StopTimeout  Duration          `json:"stop_timeout,omitempty" sf:"neutral" doc:"How long a stop waits before it kills, in whole seconds. Default: 10s."`
	OCIRuntime   string            `json:"oci_runtime,omitempty" doc:"One of the engine's OCI runtimes, such as runsc. Default: the engine's."`
	OnDemand     bool              `json:"on_demand,omitempty" sf:"guard" doc:"Plan checks it, and only run starts it."`
	MaxAge       Duration          `json:"max_age,omitempty" sf:"recorded,bound" doc:"Plans its replacement once it is this old. Default: never."`

	Secrets     []Secret     `json:"secret,omitempty" sf:"set,grant" doc:"A value that stays out of records, plans and docker inspect."`
	Credentials []Credential `json:"credential,omitempty" sf:"set,grant,by=credentials" doc:"A value that its gateway puts into requests, and that it never sees."`
	Filesystem  Filesystem   `json:"filesystem,omitzero" doc:"Host paths, seen at the same absolute path."`
	Mounts      []Mount      `json:"mount,omitempty" sf:"set,grant,by=mounts" doc:"A volume, a host path or a tmpfs at a path of your choice."`
	Network     Connectivity `json:"network,omitzero" doc:"Without it there is only loopback."`
	Limits      Limits       `json:"limits,omitzero" doc:"Resource bounds."`
	Privileges  Privileges   `json:"privileges,omitzero" doc:"Power over the kernel."`
	Health      *Health      `json:"health,omitempty" sf:"neutral" doc:"A check that gates apply and depends_on. Default: the image's."`
	Audit       *Audit       `json:"audit,omitempty" sf:"recorded,guard" doc:"Gives the sandbox a baseline."`
	Rollout     *Rollout     `json:"rollout,omitempty" sf:"recorded,neutral" doc:"Changes the block's instances in stages, and all or none of them."`

	Unmanaged map[string]string `json:"unmanaged,omitempty" sf:"computed,grant" doc:"Runtime settings that differ from what Sandform sets."`
}

// StatusOK is the status of a sandbox that runs, or that has finished well.
const StatusOK = "ok"

// Secret names a value and where it comes from. The value itself is never stored.
type Secret struct {
	Name     string   `json:"name" sf:"label" doc:"The variable's or the file's name."`
	FromEnv  string   `json:"from_env,omitempty" doc:"An environment variable of apply."`
	FromFile HostPath `json:"from_file,omitempty" doc:"A file. As a variable, it loses its final line breaks."`
	As       Delivery `json:"as,omitempty" doc:"env (default), or file for /run/secrets/NAME."`
	Version  string   `json:"version,omitempty" sf:"computed,sensitive" doc:"A slow, salted digest that changes with the value."`

	// inline is the value of a sensitive env entry; nil when its variable was not given.
	inline *string
	madeOf string // the variables of that
}

func (s Secret) String() string {
	switch {
	case s.FromEnv != "":
		return fmt.Sprintf("%s (%s, from $%s)", s.Name, s.As, s.FromEnv)
	case s.FromFile != "":
		return fmt.Sprintf("%s (%s, from %s)", s.Name, s.As, s.FromFile)
	}
	return fmt.Sprintf("%s (%s, from a sensitive value)", s.Name, s.As)
}

// Filesystem grants host paths.
type Filesystem struct {
	Read         []HostPath `json:"read,omitempty" sf:"set,grant,by=read" doc:"Files and folders to read."`
	Write        []HostPath `json:"write,omitempty" sf:"set,grant,by=write" doc:"Files and folders to read and write."`
	List         []HostPath `json:"list,omitempty" sf:"set,grant,by=list" doc:"Folders whose entries show, with their metadata, but not what is in those."`
	Hide         []Pattern  `json:"hide,omitempty" sf:"set,guard,by=hide" doc:"Patterns to mask in every host path. One with no slash matches names at any depth."`
	WritableRoot bool       `json:"writable_root,omitempty" sf:"grant" doc:"Lets the sandbox change its image's files. Default: false."`
	System       bool       `json:"system,omitempty" sf:"grant" doc:"With no image, shows the system's programs and libraries. Default: true."`
	Binds        []Bind     `json:"binds,omitempty" sf:"computed,set,grant,by=binds" doc:"Every host path that is mounted, with symbolic links resolved."`
	Hidden       []Mask     `json:"hidden,omitempty" sf:"computed,set,guard,by=binds" doc:"What the hide patterns match."`
}

// HiddenFiles lists the masks that are not folders, for which a mount is not enough.
func (f Filesystem) HiddenFiles(anchors Anchors) (targets []string) {
	for _, mask := range f.Hidden {
		if !mask.Folder {
			targets = append(targets, anchors.Abs(mask.Target))
		}
	}
	return targets
}

// Listed returns where the folders of list are mounted.
func (f Filesystem) Listed(anchors Anchors) (targets []string) {
	for _, bind := range f.Binds {
		if bind.ListOnly {
			targets = append(targets, anchors.Abs(bind.Target))
		}
	}
	return targets
}

// Guarded lists the mount points that a sandbox must not outlive: the hidden folders, and what is
// read-only inside something writable. The kernel drops one when the host replaces its file.
func (f Filesystem) Guarded(anchors Anchors) (targets []string) {
	for _, mask := range f.Hidden {
		if mask.Folder {
			targets = append(targets, anchors.Abs(mask.Target))
		}
	}
	writable := map[string]bool{}
	for _, bind := range f.Binds {
		writable[anchors.Abs(bind.Target)] = bind.Writable
	}
	for _, bind := range f.Binds {
		target := anchors.Abs(bind.Target)
		for dir := path.Dir(target); !bind.Writable && dir != path.Dir(dir); dir = path.Dir(dir) {
			if writable[dir] {
				targets = append(targets, target)
				break
			}
		}
	}
	return targets
}

// Bind is a host path as it is really mounted.
type Bind struct {
	Source   HostPath `json:"source"`
	Target   HostPath `json:"target"` // relative where a relative grant is seen at its own absolute path
	Writable bool     `json:"writable,omitempty"`
	ListOnly bool     `json:"list_only,omitempty"`
}

func (b Bind) String() string {
	if b.ListOnly {
		return fmt.Sprintf("%s at %s (names only)", b.Source, b.Target)
	}
	return fmt.Sprintf("%s at %s (%s)", b.Source, b.Target, accessWord(b.Writable))
}

// Mask is a path in the sandbox that is covered with an empty file or folder.
type Mask struct {
	Target HostPath `json:"target"`
	Folder bool     `json:"folder,omitempty"`
}

func (m Mask) String() string { return string(m.Target) }

// Mount puts exactly one of a volume, a host path or a tmpfs at Target.
type Mount struct {
	Target   MountPoint `json:"target" sf:"required" doc:"Where the sandbox sees it; ~ is its home."`
	Volume   string     `json:"volume,omitempty" sf:"ref=volume" doc:"A volume block."`
	Source   HostPath   `json:"source,omitempty" doc:"A host path."`
	Tmpfs    Bytes      `json:"tmpfs,omitempty" doc:"The size of a folder in memory."`
	Writable bool       `json:"writable,omitempty" doc:"Default: false, except for a tmpfs."`
}

func (m Mount) String() string {
	what := m.Volume + string(m.Source)
	if m.Tmpfs > 0 {
		what = "tmpfs of " + m.Tmpfs.String()
	}
	return fmt.Sprintf("%s at %s (%s)", what, m.Target, accessWord(m.Writable))
}

func accessWord(writable bool) string {
	if writable {
		return "writable"
	}
	return "read-only"
}

// Limits bounds what a sandbox may use. There is no unlimited.
type Limits struct {
	Memory  Bytes    `json:"memory,omitempty" sf:"inplace,bound" doc:"Memory, /tmp included. Default: 1GiB, or 64MiB for JavaScript."`
	Swap    Bytes    `json:"swap,omitempty" sf:"inplace,grant" doc:"Swap, on top of memory. Default: none."`
	CPUs    float64  `json:"cpus,omitempty" sf:"inplace,bound" doc:"Processor time, in cores. Default: 1."`
	Pids    int64    `json:"pids,omitempty" sf:"inplace,bound" doc:"Processes and threads. Default: 512, but none on Kubernetes."`
	Steps   int64    `json:"steps,omitempty" sf:"inplace,bound" doc:"The meter's limit for one call of JavaScript. Default: a billion."`
	Timeout Duration `json:"timeout,omitempty" sf:"recorded,bound" doc:"The longest that one run, exec or call may take. Default: none, or 30s for JavaScript."`
}

// Shorter returns the shorter of a timeout and the limit's own, where zero is none.
func (l Limits) Shorter(timeout time.Duration) time.Duration {
	if own := time.Duration(l.Timeout); timeout == 0 || own > 0 && own < timeout {
		return own
	}
	return timeout
}

// Privileges loosens the kernel's confinement.
type Privileges struct {
	Capabilities []Capability      `json:"capabilities,omitempty" sf:"set,grant,by=capabilities" doc:"Linux capabilities, in any case, with or without CAP_. They need a root user."`
	Privileged   bool              `json:"privileged,omitempty" sf:"grant" doc:"Turns confinement off."`
	Devices      []Device          `json:"devices,omitempty" sf:"set,grant,by=devices" doc:"HOST_PATH[:PATH][:rwm]."`
	Seccomp      string            `json:"seccomp,omitempty" sf:"by=seccomp" doc:"default, unconfined, or the path of a JSON profile."`
	SeccompHash  string            `json:"seccomp_hash,omitempty" sf:"computed,by=seccomp" doc:"The digest of that profile."`
	Sysctls      map[string]string `json:"sysctls,omitempty" doc:"Kernel parameters of the sandbox's own namespaces."`
}

// The seccomp settings that are not the path of a profile.
const (
	SeccompDefault    = "default"
	SeccompUnconfined = "unconfined"
)

// Health is a command that succeeds while the sandbox works.
type Health struct {
	Command     []string `json:"command" sf:"required,neutral" doc:"Healthy when it exits with 0."`
	Interval    Duration `json:"interval,omitempty" sf:"neutral" doc:"Time between checks. Default: 10s."`
	Timeout     Duration `json:"timeout,omitempty" sf:"neutral" doc:"The longest that a check may take. Default: 5s."`
	Retries     int64    `json:"retries,omitempty" sf:"neutral" doc:"Failures in a row that make it unhealthy. Default: 3."`
	StartPeriod Duration `json:"start_period,omitempty" sf:"neutral" doc:"Time at the start in which failures do not count."`
}

// Audit says what a baseline covers and what a departure leads to.
type Audit struct {
	Watch          []InnerPath `json:"watch,omitempty" sf:"set,guard" doc:"Paths in mounts to cover too."`
	Ignore         []Pattern   `json:"ignore,omitempty" sf:"set,grant,by=ignore" doc:"Patterns of paths, or of JavaScript names, to leave out; ** crosses folders."`
	AllowProcesses []Pattern   `json:"allow_processes,omitempty" sf:"set,grant" doc:"Names or paths of programs that may always run."`
	OnDrift        OnDrift     `json:"on_drift,omitempty" sf:"strict=stop|replace" doc:"What apply does about a departure: report (default), stop or replace."`
}

// Volume is a folder that outlives the sandboxes that mount it.
type Volume struct {
	Size      Bytes             `json:"size,omitempty" sf:"neutral" doc:"Only on Kubernetes: what its claim asks for. Default there: 1GiB."`
	Name      string            `json:"name,omitempty" sf:"computed,neutral" doc:"The object's name in the runtime."`
	Unmanaged map[string]string `json:"unmanaged,omitempty" sf:"computed,grant" doc:"Runtime settings that differ from what Sandform sets."`
}

// Network connects its members to each other and to nothing else.
type Network struct {
	Name      string            `json:"name,omitempty" sf:"computed,neutral" doc:"The object's name in the runtime."`
	Unmanaged map[string]string `json:"unmanaged,omitempty" sf:"computed,grant" doc:"Runtime settings that differ from what Sandform sets."`
}

// Paths that every runtime keeps for itself inside a sandbox.
const (
	HelperDir  = "/.sandform"
	SecretsDir = "/run/secrets"
)

// LabelPrefix starts every label that Sandform sets; users cannot.
const LabelPrefix = "sandform."

func (s *Sandbox) setDefaults() {
	s.Status = StatusOK
	s.Restart = RestartNo
	s.StopTimeout = Duration(10 * time.Second)
	s.Limits = Limits{Memory: 1 << 30, CPUs: 1, Pids: 512}
	s.Privileges.Seccomp = SeccompDefault
	s.Filesystem.System = true
}

func (h *Health) setDefaults() {
	h.Interval, h.Timeout, h.Retries = Duration(10*time.Second), Duration(5*time.Second), 3
}

func (a *Audit) setDefaults()  { a.OnDrift = OnDriftReport }
func (s *Secret) setDefaults() { s.As = AsEnv }

// SeccompProfile returns the path of the sandbox's own profile, if it has one.
func (p Privileges) SeccompProfile() (HostPath, bool) {
	return HostPath(p.Seccomp), strings.Contains(p.Seccomp, "/")
}

// SeccompHash returns the digest of a profile's compact JSON.
func SeccompHash(profile []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(profile)) }

// UserLabels returns the labels that are not Sandform's own.
func UserLabels(all map[string]string) map[string]string {
	var labels map[string]string
	for name, value := range all {
		if !strings.HasPrefix(name, LabelPrefix) {
			if labels == nil {
				labels = map[string]string{}
			}
			labels[name] = value
		}
	}
	return labels
}

// CleanInner returns a path from an image as the runtime reads it.
func CleanInner(inner string) string { return path.Join("/", inner) }
