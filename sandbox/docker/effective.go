package docker

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/system"
	"github.com/docker/go-units"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/helper/wire"
	"github.com/sandform/sandform/schema"
)

// effectiveSpec is specOf for a container that may be anyone's. It fills in what the engine grants
// where nothing is said, and takes the mounts and ports from the engine, not from a label.
func effectiveSpec(c *container.InspectResponse, info system.Info) (s *schema.Sandbox, seccomp []byte, unmapped []string) {
	host, o := c.HostConfig, originIn(c.Config.Labels)
	o.DefaultRuntime = info.DefaultRuntime
	s, seccomp = specOf(settings{c.Config, host}, o)
	s.Name, s.Image, s.ImageID = strings.TrimPrefix(c.Name, "/"), cmp.Or(o.Image, c.Config.Image), c.Image
	if s.User == "" || s.User[0] == ':' {
		s.User = "root" + s.User
	}
	if c.Config.StopTimeout == nil {
		s.StopTimeout = schema.Duration(10 * time.Second)
	}
	if s.Health != nil {
		s.Health = effectiveHealth(*s.Health, c.Config)
	}
	if s.Limits.CPUs == 0 && host.CPUQuota > 0 {
		const defaultPeriod = 100_000
		s.Limits.CPUs = float64(host.CPUQuota) / float64(cmp.Or(host.CPUPeriod, defaultPeriod))
	}
	s.Limits.Pids = max(s.Limits.Pids, 0)
	s.Privileges.Capabilities = sandbox.EffectiveCapabilities(host.CapAdd, host.CapDrop)
	if seccomp == nil && (host.Privileged || !engineHas(info, "seccomp") || engineLacksProfile(info)) {
		s.Privileges.Seccomp = schema.SeccompUnconfined
	}
	s.Mounts, s.Filesystem.Binds = mountsOf(c, o), nil
	for _, m := range s.Mounts {
		if m.Source != "" {
			s.Filesystem.Binds = append(s.Filesystem.Binds, bindOf(m))
		}
	}
	s.Network.Publish = schema.SortSet(append(portsOf(c), o.Publish...))
	return s, seccomp, unmappedIn(c, info, o)
}

func engineLacksProfile(info system.Info) bool {
	return slices.Contains(info.SecurityOptions, "name=seccomp,profile=unconfined")
}

func effectiveHealth(h schema.Health, config *container.Config) *schema.Health {
	if test := config.Healthcheck.Test; len(test) < 2 || test[1] != wire.Program {
		h.Timeout = schema.Duration(config.Healthcheck.Timeout)
	}
	if config.Healthcheck.Test[0] == "CMD-SHELL" {
		shell := []string(config.Shell)
		if len(shell) == 0 {
			shell = []string{"/bin/sh", "-c"}
		}
		h.Command = slices.Concat(shell, h.Command)
	}
	const dockersDefault = schema.Duration(30 * time.Second)
	h.Interval, h.Timeout, h.Retries = cmp.Or(h.Interval, dockersDefault), cmp.Or(h.Timeout, dockersDefault), cmp.Or(h.Retries, 3)
	return &h
}

func bindOf(m schema.Mount) schema.Bind {
	return schema.Bind{Source: m.Source, Target: schema.HostPath(m.Target), Writable: m.Writable}
}

// unsized stands for the size of a tmpfs that has none.
const unsized schema.Bytes = -1

// mountsOf leaves out what the helper brings.
func mountsOf(c *container.InspectResponse, o origin) (mounts []schema.Mount) {
	sizes, readOnly := map[string]schema.Bytes{}, map[string]bool{}
	for target, options := range c.HostConfig.Tmpfs {
		sizes[schema.CleanInner(target)] = unsized
		for option := range strings.SplitSeq(options, ",") {
			if option == "ro" || option == "rw" {
				readOnly[schema.CleanInner(target)] = option == "ro"
			}
			if size, err := units.RAMInBytes(strings.TrimPrefix(option, "size=")); err == nil && size > 0 {
				sizes[schema.CleanInner(target)] = schema.Bytes(size)
			}
		}
	}
	for _, m := range c.HostConfig.Mounts {
		if target := schema.CleanInner(m.Target); m.Type == mount.TypeTmpfs {
			readOnly[target] = m.ReadOnly
			if sizes[target] = unsized; m.TmpfsOptions != nil && m.TmpfsOptions.SizeBytes > 0 {
				sizes[target] = schema.Bytes(m.TmpfsOptions.SizeBytes)
			}
		}
	}
	for target, size := range sizes {
		mounts = append(mounts, schema.Mount{Target: schema.MountPoint(target), Tmpfs: size, Writable: !readOnly[target]})
	}
	for _, m := range c.Mounts {
		own := o.Helper.Path != "" && !m.RW && (m.Source == path.Join(o.Helper.Path, hostsFile) || m.Source == path.Join(o.Helper.Path, resolverFile))
		switch target := schema.MountPoint(m.Destination); {
		case m.Type == mount.TypeBind && !own:
			mounts = append(mounts, schema.Mount{Target: target, Source: schema.HostPath(m.Source), Writable: m.RW})
		case m.Type == mount.TypeVolume && (o.Version == 0 || schema.ReservedTarget(m.Destination) == ""):
			mounts = append(mounts, schema.Mount{Target: target, Volume: m.Name, Writable: m.RW})
		}
	}
	slices.SortFunc(mounts, func(a, b schema.Mount) int { return cmp.Compare(a.Target, b.Target) })
	return mounts
}

// portsOf returns the ports in use, or else those asked for. A host port that the engine has yet to choose is 0.
func portsOf(c *container.InspectResponse) (ports []schema.Port) {
	bindings := c.NetworkSettings.Ports
	if !c.State.Running {
		bindings = c.HostConfig.PortBindings
	}
	for inside, list := range bindings {
		for _, binding := range list {
			first, _, _ := strings.Cut(cmp.Or(binding.HostPort, "0"), "-")
			address := net.JoinHostPort(cmp.Or(binding.HostIP, netip.IPv4Unspecified().String()), first)
			ports = append(ports, schema.Port(fmt.Sprintf("%s:%s/%s", address, inside.Port(), inside.Proto())))
		}
	}
	return ports
}

// inSpec are the fields that effectiveSpec reads whole, and those that only say how a client was attached.
const inSpec = `Config.Image Config.Env Config.Labels Config.Cmd Config.Entrypoint Config.User Config.WorkingDir Config.Healthcheck
	Config.StopTimeout Config.StopSignal Config.Volumes Config.NetworkDisabled Config.ExposedPorts Config.ArgsEscaped Config.OnBuild Config.Shell
	Config.AttachStdin Config.AttachStdout Config.AttachStderr Config.StdinOnce HostConfig.ConsoleSize HostConfig.ContainerIDFile
	HostConfig.Binds HostConfig.Mounts HostConfig.Tmpfs HostConfig.VolumesFrom HostConfig.PortBindings HostConfig.PublishAllPorts HostConfig.RestartPolicy
	HostConfig.CapAdd HostConfig.CapDrop HostConfig.Privileged HostConfig.Devices HostConfig.Sysctls HostConfig.ReadonlyRootfs HostConfig.Runtime
	HostConfig.Memory HostConfig.MemorySwap HostConfig.NanoCPUs HostConfig.CPUQuota HostConfig.CPUPeriod HostConfig.PidsLimit
	HostConfig.MaskedPaths HostConfig.ReadonlyPaths HostConfig.CgroupnsMode HostConfig.Init`

// unmappedIn names the other settings, unless they are as the engine gives them to every container.
func unmappedIn(c *container.InspectResponse, info system.Info, o origin) (names []string) {
	host, ours := c.HostConfig, o.Version > 0
	usual := map[string]bool{
		"Config.Hostname":             ours || strings.HasPrefix(c.ID, c.Config.Hostname) || c.Config.Hostname == info.Name,
		"HostConfig.NetworkMode":      host.NetworkMode != "host" && !strings.HasPrefix(string(host.NetworkMode), "container:"),
		"HostConfig.IpcMode":          host.IpcMode.IsPrivate() || host.IpcMode.IsShareable(),
		"HostConfig.ShmSize":          host.ShmSize == confined().Host.ShmSize,
		"HostConfig.LogConfig":        ours || host.LogConfig.Type == info.LoggingDriver && len(host.LogConfig.Config) == 0,
		"HostConfig.DNS":              ours,
		"HostConfig.MemorySwappiness": host.MemorySwappiness != nil && *host.MemorySwappiness == -1,
		"HostConfig.SecurityOpt": !slices.ContainsFunc(host.SecurityOpt, func(option string) bool {
			name, _ := securityOption(option)
			return name != "seccomp" && name != "no-new-privileges" && (option != "label=disable" || !host.Privileged)
		}),
	}
	mapped := strings.Fields(inSpec)
	for _, f := range engineFields() {
		if !usual[f.name] && !slices.Contains(mapped, f.name) && !unset(f.in(settings{c.Config, host})) {
			names = append(names, f.name)
		}
	}
	return names
}
