package docker

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/network"

	"github.com/sandform/sandform/sandbox/helper/wire"
	"github.com/sandform/sandform/schema"
)

// settings is a container as the engine is asked for it, or reports it.
type settings struct {
	*container.Config
	Host *container.HostConfig
}

// origin is a sandbox's label of what cannot be read back from its settings.
// It is not taken on trust: the settings that it implies are compared with the real ones.
type origin struct {
	Version int `json:"version"`

	Image       string              `json:"image"`
	ImageDigest string              `json:"image_digest"`
	PassEnv     []string            `json:"pass_env,omitempty"`
	Secrets     []schema.Secret     `json:"secrets,omitempty"`
	Credentials []schema.Credential `json:"credentials,omitempty"`
	Filesystem  schema.Filesystem   `json:"filesystem,omitzero"`
	Mounts      []schema.Mount      `json:"mounts,omitempty"`
	Publish     []schema.Port       `json:"publish,omitempty"`
	Seccomp     string              `json:"seccomp,omitempty"` // the profile's path

	Supersedes    string         `json:"supersedes,omitempty"`
	Anchors       schema.Anchors `json:"anchors,omitzero"`
	Helper        installation   `json:"helper"`
	SecretsVolume string         `json:"secrets_volume,omitempty"`
	WayOut        wayOut         `json:"way_out,omitzero"`
	// VeiledFor is the user of a sandbox that has hidden files or listed folders.
	VeiledFor schema.User `json:"veiled_for,omitempty"`
	// DefaultRuntime is the engine's, if the sandbox left the choice to it.
	DefaultRuntime string `json:"default_runtime,omitempty"`
}

const originVersion = 1

// originIn returns the zero origin if there is none.
func originIn(labels map[string]string) (o origin) {
	_ = json.Unmarshal([]byte(labels[labelOrigin]), &o) // without one, the settings that it would explain show as drift
	return o
}

func (o origin) label() string {
	text, _ := json.Marshal(o) // plain data
	return string(text)
}

// confined returns the settings that every container of ours starts from. What
// the engine's own configuration could otherwise loosen is spelled out.
func confined() settings {
	return settings{&container.Config{}, &container.HostConfig{
		NetworkMode:    network.NetworkNone,
		ReadonlyRootfs: true,
		CapDrop:        []string{"ALL"},
		SecurityOpt:    []string{"no-new-privileges"},
		IpcMode:        container.IPCModePrivate,
		CgroupnsMode:   container.CgroupnsModePrivate,
		ShmSize:        64 << 20,
		Init:           new(false),
		LogConfig:      container.LogConfig{Type: "json-file", Config: map[string]string{"max-size": "10m", "max-file": "3"}},
	}}
}

// settingsOf maps a sandbox to a container that is created on firstNetwork, or on none. specOf is its inverse.
func (e *Engine) settingsOf(address schema.Address, s *schema.Sandbox, firstNetwork string, o origin, seccomp []byte) settings {
	c := confined()
	first := wire.Init{
		StopSignal: s.StopSignal, Link: len(s.Network.Publish) > 0, WayOut: o.WayOut.Volume != "",
		Guard: s.Filesystem.Guarded(o.Anchors), Veiled: o.VeiledFor != "", Command: s.Entrypoint,
	}
	c.Image, c.Entrypoint, c.Cmd = s.ImageID, first.Args(), s.Command
	c.Hostname, c.User, c.WorkingDir = address.Hostname(), string(s.User), string(s.Workdir)
	c.StopSignal, c.StopTimeout = s.StopSignal, stopTimeout(s)
	if s.StopTimeout == 0 {
		// One that is ignored: if a container ends between the signal and the kill, docker restart leaves it with no root.
		c.StopSignal = "SIGURG"
	}
	for _, name := range slices.Sorted(maps.Keys(s.Env)) {
		c.Env = append(c.Env, name+"="+s.Env[name])
	}
	c.Healthcheck = &container.HealthConfig{Test: []string{"NONE"}}
	if h := s.Health; h != nil {
		c.Healthcheck = &container.HealthConfig{
			Test:     append([]string{"CMD"}, wire.HealthArgs(h.Timeout.String(), h.Command)...),
			Interval: time.Duration(h.Interval), Timeout: time.Duration(h.Timeout) + healthGrace,
			Retries: int(h.Retries), StartPeriod: time.Duration(h.StartPeriod),
		}
	}

	// With no network at all, the engine skips half the work of starting a container.
	if c.NetworkDisabled = firstNetwork == ""; !c.NetworkDisabled {
		c.Host.NetworkMode = container.NetworkMode(firstNetwork)
		c.Host.DNS = []string{noResolver}
	}
	c.Host.RestartPolicy = restartPolicy(s.Restart)
	c.Host.Resources = resources(s.Limits)
	c.Host.Runtime = cmp.Or(s.OCIRuntime, o.DefaultRuntime)
	c.Host.ReadonlyRootfs = !s.Filesystem.WritableRoot
	c.grant(s.Privileges, seccomp)
	if o.WayOut.EnablesIPv6 {
		c.Host.Sysctls = map[string]string{ipv6Switch: "0"}
		maps.Copy(c.Host.Sysctls, s.Privileges.Sysctls)
	}
	e.addMounts(c, address, s, o)
	return c
}

const (
	// healthGrace lets the helper end a check that is late before the engine gives up on it.
	healthGrace = time.Second
	// noResolver is where names outside a network are looked up. With the host's resolvers,
	// older engines forward queries from an internal network, which is a way out.
	noResolver = "127.0.0.1"
)

func stopTimeout(s *schema.Sandbox) *int { return new(int(time.Duration(s.StopTimeout).Seconds())) }

func restartPolicy(restart schema.Restart) container.RestartPolicy {
	return container.RestartPolicy{Name: container.RestartPolicyMode(restart)}
}

func resources(limits schema.Limits) container.Resources {
	return container.Resources{
		Memory: int64(limits.Memory), MemorySwap: int64(limits.Memory + limits.Swap),
		NanoCPUs: int64(math.Round(limits.CPUs * 1e9)), PidsLimit: new(limits.Pids),
	}
}

func (c settings) grant(p schema.Privileges, seccomp []byte) {
	c.Host.Privileged, c.Host.Sysctls = p.Privileged, p.Sysctls
	for _, capability := range p.Capabilities {
		c.Host.CapAdd = append(c.Host.CapAdd, string(capability))
	}
	for _, device := range p.Devices {
		host, inside, permissions := device.Split()
		c.Host.Devices = append(c.Host.Devices, container.DeviceMapping{PathOnHost: host, PathInContainer: inside, CgroupPermissions: permissions})
	}
	if p.Seccomp == schema.SeccompUnconfined {
		seccomp = []byte(schema.SeccompUnconfined)
	}
	if len(seccomp) > 0 {
		c.Host.SecurityOpt = append(c.Host.SecurityOpt, "seccomp="+string(seccomp))
	}
}

func (e *Engine) addMounts(c settings, address schema.Address, s *schema.Sandbox, o origin) {
	taken := map[string]bool{}
	add := func(m mount.Mount) {
		if !taken[m.Target] {
			taken[m.Target] = true
			c.Host.Mounts = append(c.Host.Mounts, m)
		}
	}
	c.Host.Tmpfs = map[string]string{}
	addTmpfs := func(target, options string) {
		if !taken[target] {
			taken[target] = true
			c.Host.Tmpfs[target] = options
		}
	}
	fromHelper := func(file, target string) mount.Mount {
		return mount.Mount{Type: mount.TypeBind, Source: path.Join(o.Helper.Path, file), Target: target, ReadOnly: true}
	}
	// A tmpfs takes the mode of the image's folder beneath it, so it must belong to the user.
	uid, gid, _ := s.User.IDs()
	scratch := fmt.Sprintf("rw,exec,nosuid,nodev,mode=1777,uid=%d,gid=%d", uid, gid)

	add(e.supportMount("", roleHelper, o.Helper.Volume, schema.HelperDir))
	if o.SecretsVolume != "" {
		add(e.supportMount(address, roleSecrets, o.SecretsVolume, schema.SecretsDir))
	}
	if len(o.companions()) > 0 {
		add(e.linkMount(address))
	}
	for _, mask := range s.Filesystem.Hidden {
		if mask.Folder {
			addTmpfs(o.Anchors.Abs(mask.Target), "ro,mode=555")
		}
	}
	for _, bind := range s.Filesystem.Binds {
		add(mount.Mount{
			Type: mount.TypeBind, Source: o.Anchors.Abs(bind.Source), Target: o.Anchors.Abs(bind.Target), ReadOnly: !bind.Writable,
			// Read-only does not reach the mounts under a folder, so those are left out.
			BindOptions: &mount.BindOptions{Propagation: mount.PropagationRPrivate, NonRecursive: !bind.Writable},
		})
	}
	for _, m := range s.Mounts {
		if m.Tmpfs > 0 {
			addTmpfs(string(m.Target), fmt.Sprintf("%s,size=%d", scratch, m.Tmpfs))
		} else if m.Volume != "" {
			add(mount.Mount{
				Type: mount.TypeVolume, Source: schema.Address(m.Volume).ObjectName(e.owner), Target: string(m.Target), ReadOnly: !m.Writable,
				VolumeOptions: &mount.VolumeOptions{NoCopy: !m.Writable},
			})
		}
	}
	addTmpfs("/tmp", scratch)
	if c.NetworkDisabled {
		add(fromHelper(hostsFile, "/etc/hosts"))
	}
	if o.WayOut.Volume != "" {
		add(fromHelper(resolverFile, "/etc/resolv.conf"))
	}
}
