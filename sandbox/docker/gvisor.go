package docker

import (
	"cmp"
	"strings"

	"github.com/docker/docker/api/types/system"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// underGVisor reports whether an OCI runtime, or for "" the engine's default, is gVisor's.
func underGVisor(info system.Info, runtime string) bool {
	runtime = cmp.Or(runtime, info.DefaultRuntime)
	return strings.Contains(runtime+info.Runtimes[runtime].Path+info.Runtimes[runtime].Type, "runsc")
}

// checkGVisor refuses what needs the host's kernel to see into the sandbox.
func checkGVisor(p sandbox.Proposal, anchors schema.Anchors, object func(field, reason string)) {
	s := p.Spec.Sandbox
	_, ownProfile := s.Privileges.SeccompProfile()
	const ownNetwork, ownFiles = "its network is in a kernel of its own", "it does not see the host replace a file"
	for _, rule := range []struct {
		field  string
		used   bool
		reason string
	}{
		{"network.publish", len(s.Network.Publish) > 0, ownNetwork},
		{"network.allow", s.HasWayOut(), ownNetwork},
		{"network.join", len(s.Network.Join) > 0, ownNetwork},
		{"filesystem.hide", len(s.Filesystem.Hide) > 0 && len(s.Filesystem.Binds) > 0, ownFiles},
		{"filesystem.write", len(s.Filesystem.Hide) == 0 && len(s.Filesystem.Guarded(anchors)) > 0, "part of the folder must stay read-only, and " + ownFiles},
		{"filesystem.list", len(s.Filesystem.List) > 0, "no other container can mount in it"},
		{"limits.pids", p.Sets != nil && p.Sets("limits.pids"), "the limit would count gVisor's threads, and not the sandbox's"},
		{"privileges.seccomp", ownProfile, "it ignores a container's profile"},
	} {
		if rule.used {
			object(rule.field, "under gVisor "+rule.field+" cannot be enforced, as "+rule.reason+"; remove it, or choose another oci_runtime")
		}
	}
}

// sharesKernel is true of the OCI runtimes whose processes and files the host's /proc is known to show.
func sharesKernel(runtime string) bool {
	return runtime == "" || runtime == "runc" || runtime == "crun" || strings.HasPrefix(runtime, "io.containerd.runc.")
}
