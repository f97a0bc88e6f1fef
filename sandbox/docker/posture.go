package docker

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/swarm"
	"github.com/docker/docker/api/types/system"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

var _ sandbox.Surveyor = (*Engine)(nil)

// Posture implements sandbox.Surveyor.
func (e *Engine) Posture(s *schema.Sandbox) (sandbox.Posture, error) {
	info, err := e.info()
	return postureOf(e.settingsOf("", s, "", origin{}, nil), info), err
}

// postureOf reads a container's settings as the engine applies them, over its own defaults.
func postureOf(c settings, info system.Info) sandbox.Posture {
	host := c.Host
	p := sandbox.Posture{
		AppArmor: engineHas(info, "apparmor") && !host.Privileged, SELinux: engineHas(info, "selinux") && !host.Privileged,
		NoNewPrivileges: engineHas(info, "no-new-privileges"), CPUShares: host.CPUShares > 0, Ulimits: len(host.Ulimits) > 0,
		CgroupParent: host.CgroupParent,
	}
	for namespace, shared := range map[sandbox.Namespace]bool{
		sandbox.NetworkNamespace: host.NetworkMode == "host", sandbox.PIDNamespace: host.PidMode.IsHost(), sandbox.IPCNamespace: host.IpcMode.IsHost(),
		sandbox.UTSNamespace: host.UTSMode.IsHost(), sandbox.UserNamespace: host.UsernsMode.IsHost(),
	} {
		if shared {
			p.HostNamespaces = append(p.HostNamespaces, namespace)
		}
	}
	slices.Sort(p.HostNamespaces)
	for _, option := range host.SecurityOpt {
		if name, value := securityOption(option); name == "no-new-privileges" {
			on, _ := strconv.ParseBool(value) // the engine has refused any other value
			p.NoNewPrivileges = on || value == ""
		}
	}
	return p
}

// securityOption splits one as the engine does: at the first "=", or else at the older ":".
func securityOption(option string) (name, value string) {
	name, value, found := strings.Cut(option, "=")
	if !found {
		name, value, _ = strings.Cut(option, ":")
	}
	return name, value
}

func engineHas(info system.Info, feature string) bool {
	return slices.ContainsFunc(info.SecurityOptions, func(option string) bool {
		return slices.Contains(strings.Split(option, ","), "name="+feature)
	})
}

// Provenance implements sandbox.Surveyor.
func (e *Engine) Provenance(ctx context.Context, imageID string) (sandbox.Provenance, error) {
	stored, _, err := e.LookupImage(ctx, imageID)
	if err != nil {
		return sandbox.Provenance{}, err
	}
	history, err := e.client.ImageHistory(ctx, imageID)
	if err != nil {
		return sandbox.Provenance{}, fmt.Errorf("reading the history of the image %s: %w", imageID, err)
	}
	provenance := sandbox.Provenance{Config: stored.Config}
	for _, step := range slices.Backward(history) {
		provenance.Steps = append(provenance.Steps, step.CreatedBy)
	}
	return provenance, nil
}

// InSwarm implements sandbox.Surveyor.
func (e *Engine) InSwarm() (bool, error) {
	info, err := e.info()
	return info.Swarm.LocalNodeState != "" && info.Swarm.LocalNodeState != swarm.LocalNodeStateInactive, err
}
