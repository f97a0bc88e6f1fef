package docker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/system"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// Check implements sandbox.Observer.
func (e *Engine) Check(ctx context.Context, proposals []sandbox.Proposal, leaving func(schema.Address) bool) ([]sandbox.Objection, error) {
	info, err := e.info()
	if err != nil {
		return nil, err
	}
	var containers []container.Summary
	if slices.ContainsFunc(proposals, func(p sandbox.Proposal) bool {
		return p.Spec.Sandbox != nil && (p.New || len(p.Spec.Sandbox.Network.Publish) > 0)
	}) {
		if containers, err = e.client.ContainerList(ctx, container.ListOptions{All: true}); err != nil {
			return nil, err
		}
	}
	byName := make(map[string]container.Summary, len(containers))
	for _, c := range containers {
		byName[nameOf(c)] = c
	}

	var objections []sandbox.Objection
	for _, p := range proposals {
		object := func(field, reason string) {
			objections = append(objections, sandbox.Objection{Address: p.Address, Field: field, Reason: schema.Sentence(errors.New(reason))})
		}
		if p.New {
			if taken, err := e.nameHolder(ctx, p, byName); err != nil {
				return nil, err
			} else if taken != "" {
				object("", nameTaken(taken, p.Address.ObjectName(e.project)))
			}
		}
		if e.podman {
			checkPodman(p.Spec, object)
		}
		if s := p.Spec.Sandbox; s != nil {
			if checkSupport(info, s, object); underGVisor(info, s.OCIRuntime) {
				checkGVisor(p, e.anchors, object)
			}
			for _, port := range s.Network.Publish {
				if holder := e.portHolder(ctx, port, containers, leaving); holder != "" {
					host, _, _ := port.Split()
					object("network.publish", fmt.Sprintf("the port %s is taken by %s; free it, or publish another", host, holder))
				}
			}
		}
	}
	return objections, nil
}

// nameHolder returns the type of the foreign object that has the proposal's name, or "".
func (e *Engine) nameHolder(ctx context.Context, p sandbox.Proposal, containers map[string]container.Summary) (string, error) {
	name := p.Address.ObjectName(e.project)
	var labels map[string]string
	engineType := string(p.Spec.Kind())
	switch p.Spec.Kind() {
	case schema.KindVolume:
		v, err := e.client.VolumeInspect(ctx, name)
		if labels = v.Labels; err != nil {
			return "", unlessGone(err)
		}
	case schema.KindNetwork:
		n, err := e.client.NetworkInspect(ctx, name, network.InspectOptions{})
		if labels = n.Labels; err != nil {
			return "", unlessGone(err)
		}
	default:
		c, taken := containers[name]
		if engineType, labels = "container", c.Labels; !taken {
			return "", nil
		}
	}
	// One of ours under another address is on its way out, unless it is data or has members.
	if labels[labelProject] == e.project && engineType == "container" && schema.Address(labels[labelAddress]).ObjectName(e.project) == name {
		return "", nil
	}
	return engineType, nil
}

func (e *Engine) portHolder(ctx context.Context, port schema.Port, containers []container.Summary, leaving func(schema.Address) bool) string {
	for _, c := range containers {
		if !holds(c, port) {
			continue
		}
		if c.Labels[labelProject] == e.project && e.roleOf(nameOf(c), c.Labels) == roleGateway && leaving(schema.Address(c.Labels[labelAddress])) {
			return ""
		}
		return "the container " + nameOf(c)
	}
	if e.SharesHost() && sandbox.PortInUse(ctx, port) {
		return "a program on this machine"
	}
	return ""
}

// protection is something that every sandbox relies on the engine for.
type protection struct {
	field, name string
	available   bool
}

func protections(info system.Info) []protection {
	seccomp := slices.ContainsFunc(info.SecurityOptions, func(option string) bool {
		return strings.Contains(option, "name=seccomp") && !strings.Contains(option, "profile=unconfined")
	})
	return []protection{
		{"limits.memory", "memory limits", info.MemoryLimit},
		{"limits.swap", "swap limits", info.SwapLimit},
		{"limits.cpus", "CPU limits", info.CPUCfsQuota},
		{"limits.pids", "process limits", info.PidsLimit},
		{"privileges.seccomp", "a seccomp profile", seccomp},
	}
}

func checkSupport(info system.Info, s *schema.Sandbox, object func(field, reason string)) {
	for _, p := range protections(info) {
		if !p.available && (p.field != "privileges.seccomp" || s.Privileges.Seccomp != schema.SeccompUnconfined) {
			object(p.field, fmt.Sprintf("the engine cannot enforce %s; docker info says what its kernel or configuration lacks", p.name))
		}
	}
	if s.Limits.CPUs > float64(info.NCPU) {
		object("limits.cpus", fmt.Sprintf("the engine has %d cores; ask for no more", info.NCPU))
	}
	if _, known := info.Runtimes[s.OCIRuntime]; s.OCIRuntime != "" && !known {
		available := strings.Join(slices.Sorted(maps.Keys(info.Runtimes)), ", ")
		object("oci_runtime", fmt.Sprintf("the engine has no OCI runtime %q; it has %s", s.OCIRuntime, available))
	}
}

// Diagnose implements sandbox.Runtime.
func (e *Engine) Diagnose(ctx context.Context) []sandbox.Diagnosis {
	info, err := e.info()
	version, versionErr := e.version()
	if err = errors.Join(err, versionErr); err != nil {
		return []sandbox.Diagnosis{{Subject: "engine", Finding: err.Error()}}
	}
	product := "Docker"
	if e.podman {
		product = "Podman"
	}
	found := []sandbox.Diagnosis{{Subject: "engine", OK: true, Finding: fmt.Sprintf("%s %s at %s: linux/%s, API %s, cgroup v%s, %s",
		product, version.Version, e.host, version.Arch, e.client.ClientVersion(), info.CgroupVersion, info.Driver)}}
	for _, p := range protections(info) {
		finding := "enforced"
		if !p.available {
			finding = "not available, so sandboxes are refused; see docker info"
		}
		found = append(found, sandbox.Diagnosis{Subject: p.name, Finding: finding, OK: p.available})
	}
	paths := "available"
	if !e.SharesHost() {
		paths = "refused, as the engine is not on this machine"
	}
	helper := sandbox.Diagnosis{Subject: "helper", Finding: "version " + e.programs.Helper.Version(), OK: true}
	if _, err := e.programs.Helper.Binary(ctx, version.Arch); err != nil {
		helper.Finding, helper.OK = err.Error(), false
	}
	found = append(found, helper, sandbox.Diagnosis{Subject: "host paths", Finding: paths, OK: true})
	if records, _ := e.supportVolumes(ctx, roleRecord); len(records) > 0 {
		found = append(found, sandbox.Diagnosis{Subject: "record", Finding: "in the volume " + records[len(records)-1].Name, OK: true})
	}
	return found
}
