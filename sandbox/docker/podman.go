package docker

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/versions"

	"github.com/sandform/sandform/schema"
)

// Podman takes Docker's requests but reports containers in its own terms. So a container there has a label of what was
// asked, and each setting that Podman reports as it would that request is read as the request. Any other shows as drift.

// oldestPodman is the first whose Docker API can update a container.
const oldestPodman = "5.1"

// podmanVersion returns "" for any other engine.
func podmanVersion(version types.Version) string {
	if slices.ContainsFunc(version.Components, func(c types.ComponentVersion) bool { return c.Name == "Podman Engine" }) {
		return version.Version
	}
	return ""
}

// recognisePodman asks only an engine that says it is experimental, as Podman always does, since the answer is slow.
func (e *Engine) recognisePodman(ping types.Ping) error {
	if !ping.Experimental {
		return nil
	}
	version, err := e.version()
	found := podmanVersion(version)
	if e.podman = found != ""; e.podman && versions.LessThan(found, oldestPodman) {
		return fmt.Errorf("the engine at %s is Podman %s; Sandform needs %s or later", e.host, found, oldestPodman)
	}
	return err
}

// updateOnPodman adds the form in which Podman takes a new CPU limit.
func updateOnPodman(r *container.Resources) {
	const period = 100_000 // microseconds
	r.CPUPeriod, r.CPUQuota = period, r.NanoCPUs*period/1e9
}

func checkPodman(spec schema.Spec, object func(field, reason string)) {
	const openNetwork = "on Podman the members of a network can reach the host; use publish, or Docker"
	s := spec.Sandbox
	if s == nil {
		if spec.Network != nil {
			object("", openNetwork)
		}
		return
	}
	if len(s.Network.Join) > 0 {
		object("network.join", openNetwork)
	}
	if s.OCIRuntime != "" {
		object("oci_runtime", "Podman's Docker API ignores it; choose the runtime in containers.conf")
	}
	if _, own := s.Privileges.SeccompProfile(); own {
		object("privileges.seccomp", "Podman's Docker API takes no profile from a client; set one in containers.conf")
	}
}

func forPodman(asked settings) settings {
	c := settings{new(*asked.Config), new(*asked.Host)}
	c.Labels = nil
	text, _ := json.Marshal(c) // plain data
	c.Labels, c.Host.Tmpfs = maps.Clone(asked.Labels), map[string]string{}
	c.Labels[labelAsked] = string(text)
	if !asked.Host.NetworkMode.IsHost() { // as Docker has it
		c.Host.Sysctls = map[string]string{"net.ipv4.ip_unprivileged_port_start": "0"}
		maps.Copy(c.Host.Sysctls, asked.Host.Sysctls)
	}
	for target, options := range asked.Host.Tmpfs {
		owned := slices.DeleteFunc(strings.Split(options, ","), func(option string) bool {
			return strings.HasPrefix(option, "uid=") || strings.HasPrefix(option, "gid=")
		})
		if strings.Contains(options, "uid=") {
			owned = append(owned, "U") // the container's user
		}
		// Podman would fill it with what lies beneath, which for a hidden folder is what it hides.
		c.Host.Tmpfs[target] = strings.Join(append(owned, "notmpcopyup"), ",")
	}
	return c
}

// fromPodman respells a container as Docker would report it.
func fromPodman(c *container.InspectResponse) {
	var asked settings
	if json.Unmarshal([]byte(c.Config.Labels[labelAsked]), &asked) != nil || asked.Config == nil || asked.Host == nil {
		return
	}
	if c.State.Status == "stopped" {
		c.State.Status = container.StateExited
	}
	if c.State.Status == "configured" || c.State.Status == "initialized" {
		c.State.Status = container.StateCreated
	}
	if c.State.Health != nil && c.State.Health.Status == "" {
		c.State.Health = nil
	}
	c.State.Running = c.State.Running || c.State.Paused
	configFromPodman(c.Config, asked.Config)
	hostFromPodman(c, asked.Host)
	c.Config.NetworkDisabled = asked.NetworkDisabled && c.HostConfig.NetworkMode.IsNone()
}

func configFromPodman(c, asked *container.Config) {
	c.Env = slices.DeleteFunc(c.Env, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains([]string{"container", "HOSTNAME", "HOME", "PATH"}, name) &&
			!slices.ContainsFunc(asked.Env, func(own string) bool { return strings.HasPrefix(own, name+"=") })
	})
	if c.WorkingDir == "/" && asked.WorkingDir == "" {
		c.WorkingDir = ""
	}
	c.StopSignal = asked.StopSignal // it comes back as a number, and grants nothing
	if asked.StopTimeout == nil {
		c.StopTimeout = nil
	}
}

func hostFromPodman(c *container.InspectResponse, asked *container.HostConfig) {
	h := c.HostConfig
	if sameMounts(c, asked.Mounts) {
		h.Binds, h.Mounts = nil, asked.Mounts
	}
	if maps.EqualFunc(h.Tmpfs, asked.Tmpfs, func(got, want string) bool {
		options := strings.Split(got, ",")
		return containsAll(options, strings.Split(want, ",")...) && !slices.Contains(options, "tmpcopyup")
	}) {
		h.Tmpfs = asked.Tmpfs
	}
	if slices.Equal(capabilitiesOnPodman(h), capabilitiesNamed(asked.CapAdd)) {
		h.CapAdd, h.CapDrop = asked.CapAdd, asked.CapDrop
	}
	if h.NetworkMode.IsBridge() && c.NetworkSettings.Networks[string(asked.NetworkMode)] != nil {
		h.NetworkMode = asked.NetworkMode
	}
	if h.PidMode == "private" && h.UTSMode == "private" {
		h.PidMode, h.UTSMode = "", ""
	}
	if h.CPUPeriod > 0 && h.CPUQuota*1e9/h.CPUPeriod == h.NanoCPUs {
		h.CPUPeriod, h.CPUQuota = 0, 0
	}
	if h.MemorySwappiness != nil && *h.MemorySwappiness == -1 {
		h.MemorySwappiness = nil
	}
	if slices.EqualFunc(h.Devices, asked.Devices, func(got, want container.DeviceMapping) bool { return got.PathInContainer == want.PathInContainer }) {
		h.Devices = asked.Devices
	}
	// Podman does not report these. It tells of a path that is unmasked in SecurityOpt, which is compared.
	h.Runtime, h.LogConfig.Config, h.Sysctls, h.Annotations = asked.Runtime, asked.LogConfig.Config, asked.Sysctls, nil
	h.MaskedPaths, h.ReadonlyPaths = maskedPaths(), readonlyPaths()
}

func sameMounts(c *container.InspectResponse, asked []mount.Mount) bool {
	return len(c.Mounts) == len(asked) && !slices.ContainsFunc(asked, func(want mount.Mount) bool {
		return !slices.ContainsFunc(c.Mounts, func(got container.MountPoint) bool {
			source := got.Source
			if got.Type == mount.TypeVolume {
				source = got.Name
			}
			return got.Type == want.Type && source == want.Source && got.Destination == want.Target && got.RW != want.ReadOnly
		})
	})
}

// capabilitiesOnPodman returns those of a container, which Podman reports as changes to its default set.
func capabilitiesOnPodman(h *container.HostConfig) []schema.Capability {
	usual := capabilitiesNamed(strings.Fields("CHOWN DAC_OVERRIDE FOWNER FSETID KILL NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID SYS_CHROOT"))
	dropped := capabilitiesNamed(h.CapDrop)
	return schema.SortSet(append(slices.DeleteFunc(usual, func(c schema.Capability) bool { return slices.Contains(dropped, c) }), capabilitiesNamed(h.CapAdd)...))
}

func capabilitiesNamed(names []string) (capabilities []schema.Capability) {
	for _, name := range names {
		capabilities = append(capabilities, schema.CapabilityNamed(name))
	}
	return schema.SortSet(capabilities)
}
