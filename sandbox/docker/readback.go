package docker

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/helper/wire"
	"github.com/sandform/sandform/schema"
)

// sandboxObject describes a container. networks maps the names of the project's networks to their addresses.
func (e *Engine) sandboxObject(c *container.InspectResponse, networks map[string]schema.Address) (*sandbox.Object, error) {
	address, name := schema.Address(c.Config.Labels[labelAddress]), strings.TrimPrefix(c.Name, "/")
	o := originIn(c.Config.Labels)
	if o.Version > originVersion {
		return nil, fmt.Errorf("the container %s was made by a newer Sandform; upgrade this one", name)
	}

	s, seccomp := specOf(settings{c.Config, c.HostConfig}, o)
	s.Name, s.ImageID = name, c.Image
	s.Network.Join = joined(c, address, networks)
	object := &sandbox.Object{
		Address: address, ID: c.ID, Name: name, Spec: schema.Spec{Sandbox: s}, Anchors: o.Anchors, Supersedes: o.Supersedes,
		Running: c.State.Running, Restarts: c.RestartCount,
		Aside:      name == address.ObjectName(e.project)+asideSuffix,
		Unfinished: c.State.Status == container.StateCreated,
	}
	object.State, s.Status = condition(c)
	if object.Starting = object.State == container.Starting; object.Starting {
		object.State = container.StateRunning // the engine's first check comes only after a whole interval
	}

	// Its settings name only the network that it was created with; join shows the others.
	first := ""
	if mode := string(c.HostConfig.NetworkMode); strings.HasPrefix(mode, e.project+"-") {
		first = mode
	}
	e.firstNetworks.Store(c.ID, first)
	e.origins.Store(c.ID, o)
	s.Unmanaged = unmanaged(e.settingsOf(address, s, first, o, seccomp), settings{c.Config, c.HostConfig})
	return object, nil
}

// specOf maps a container to a sandbox. settingsOf is its inverse.
func specOf(c settings, o origin) (s *schema.Sandbox, seccomp []byte) {
	s = &schema.Sandbox{
		Runtime: schema.RuntimeDocker, Image: o.Image, ImageDigest: o.ImageDigest, PassEnv: o.PassEnv, Secrets: o.Secrets, Credentials: o.Credentials,
		Filesystem: o.Filesystem, Mounts: o.Mounts, Network: schema.Connectivity{Publish: o.Publish},
		Entrypoint: c.Entrypoint, Command: c.Cmd, User: schema.User(c.User), Workdir: schema.InnerPath(c.WorkingDir),
		Env: make(map[string]string, len(c.Env)), StopSignal: c.StopSignal,
		Restart: schema.Restart(cmp.Or(c.Host.RestartPolicy.Name, container.RestartPolicyDisabled)),
		Limits:  limitsOf(c.Host.Resources), Health: healthOf(c.Healthcheck),
	}
	if first, wrapped := wire.ParseInit(c.Entrypoint); wrapped {
		s.Entrypoint, s.StopSignal = first.Command, first.StopSignal
	}
	for _, entry := range c.Env {
		name, value, _ := strings.Cut(entry, "=")
		s.Env[name] = value
	}
	s.Labels = schema.UserLabels(c.Labels)
	if retries := c.Host.RestartPolicy.MaximumRetryCount; retries > 0 {
		s.Restart += schema.Restart(fmt.Sprint(":", retries))
	}
	if c.StopTimeout != nil {
		s.StopTimeout = schema.Duration(time.Duration(*c.StopTimeout) * time.Second)
	}
	if c.Host.Runtime != o.DefaultRuntime {
		s.OCIRuntime = c.Host.Runtime
	}
	s.Filesystem.WritableRoot = !c.Host.ReadonlyRootfs
	s.Privileges, seccomp = privilegesOf(c.Host, o)
	return s, seccomp
}

func limitsOf(r container.Resources) schema.Limits {
	limits := schema.Limits{Memory: schema.Bytes(r.Memory), Swap: schema.Bytes(r.MemorySwap - r.Memory), CPUs: float64(r.NanoCPUs) / 1e9}
	if r.MemorySwap <= 0 {
		limits.Swap = -1
	}
	if r.PidsLimit != nil {
		limits.Pids = *r.PidsLimit
	}
	return limits
}

func healthOf(h *container.HealthConfig) *schema.Health {
	if h == nil || len(h.Test) == 0 || h.Test[0] == "NONE" {
		return nil
	}
	command := h.Test[1:]
	if wrapper := wire.HealthArgs("", nil); len(command) > len(wrapper) && command[0] == wire.Program {
		command = command[len(wrapper):]
	}
	return &schema.Health{
		Command: command, Interval: schema.Duration(h.Interval), Timeout: schema.Duration(h.Timeout - healthGrace),
		Retries: int64(h.Retries), StartPeriod: schema.Duration(h.StartPeriod),
	}
}

func privilegesOf(host *container.HostConfig, o origin) (p schema.Privileges, seccomp []byte) {
	p = schema.Privileges{Privileged: host.Privileged, Sysctls: host.Sysctls, Seccomp: schema.SeccompDefault}
	if o.WayOut.EnablesIPv6 && p.Sysctls[ipv6Switch] == "0" {
		p.Sysctls = maps.Clone(p.Sysctls)
		delete(p.Sysctls, ipv6Switch)
	}
	for _, d := range host.Devices {
		p.Devices = append(p.Devices, schema.Device(d.PathOnHost+":"+d.PathInContainer+":"+d.CgroupPermissions))
	}
	p.Capabilities, p.Devices = capabilitiesNamed(host.CapAdd), schema.SortSet(p.Devices)
	for _, option := range host.SecurityOpt {
		if name, profile := securityOption(option); name == "seccomp" && profile == schema.SeccompUnconfined {
			p.Seccomp = profile
		} else if name == "seccomp" && profile != "builtin" {
			seccomp = []byte(profile)
			p.Seccomp, p.SeccompHash = cmp.Or(o.Seccomp, "./(set by hand)"), schema.SeccompHash(seccomp)
		}
	}
	return p, seccomp
}

// nameless follows a network that was joined again by hand, without the sandbox's aliases.
const nameless = " (without its name)"

// joined lists the project's networks by address, and others by name.
func joined(c *container.InspectResponse, address schema.Address, networks map[string]schema.Address) []string {
	var join []string
	for name, endpoint := range c.NetworkSettings.Networks {
		known, ours := networks[name]
		switch {
		case name == network.NetworkNone:
		case !ours:
			join = append(join, name)
		case slices.ContainsFunc(address.PeerNames(known), func(alias string) bool { return !slices.Contains(endpoint.Aliases, alias) }):
			join = append(join, string(known)+nameless)
		default:
			join = append(join, string(known))
		}
	}
	return schema.SortSet(join)
}

// condition returns a container's state for people, and its status for the spec.
func condition(c *container.InspectResponse) (state, status string) {
	policy := c.HostConfig.RestartPolicy
	switch s := c.State; {
	case s.Status == container.StateRunning && s.Health != nil && s.Health.Status == container.Unhealthy:
		state = container.Unhealthy
	case s.Status == container.StateRunning && s.Health != nil:
		return s.Health.Status, schema.StatusOK
	case s.Status == container.StateRunning:
		return s.Status, schema.StatusOK
	case s.Status == container.StateExited && s.ExitCode == 0 && (policy.IsNone() || policy.IsOnFailure()):
		return sandbox.StateDone, schema.StatusOK // the helper never exits with 0 when it is stopped
	case s.Status == container.StateExited && s.OOMKilled:
		state = "stopped (out of memory)"
	case s.Status == container.StateExited:
		state = fmt.Sprintf("stopped (exit %d)", s.ExitCode)
	case s.Status == container.StateCreated:
		state = "never started"
	default:
		state = s.Status
	}
	return state, state
}
