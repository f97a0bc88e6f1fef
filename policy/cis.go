package policy

import (
	"fmt"
	"slices"

	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// The item numbers are those of the CIS Docker Benchmark 1.6.0. The checks and the sentences are not the benchmark's.

// item is one recommendation. It denies unless it only asks for a look, or its fix lies outside the container.
type item struct {
	number string
	level  schema.Level
	field  string // what it reads of a sandbox
	check  check
	fix    string
}

// check finds what is wrong, as sentences.
type check struct {
	target schema.PolicyTarget
	find   func(*subject) ([]string, plan.Status)
}

func cisItems(anchors schema.Anchors) []item {
	const deny, warn = schema.Deny, schema.Warn
	ofImage := imageChecks()
	return []item{
		{"4.1", deny, "user", ofSpec(func(s *schema.Sandbox) []string { return when(s.User.IsRoot(), "It runs as root.") }),
			"Give it another user (--user)."},
		{"4.5", warn, "", ofEngine(lacksContentTrust), "Set DOCKER_CONTENT_TRUST=1, so that the docker command takes only signed images."},
		{"4.6", warn, "image", ofImage(func(p sandbox.Provenance) []string {
			return when(p.Config.Health == nil, "Its image has no health check.")
		}),
			"Add HEALTHCHECK to the Dockerfile."},
		{"4.7", warn, "image", ofImage(updatesAlone), "Update and install in one RUN, so that no cached layer holds a stale index."},
		{"4.9", warn, "image", ofImage(usesAdd), "Use COPY, which neither downloads nor unpacks."},
		{"5.1", warn, "", ofEngine(inSwarm), "Unless the swarm is needed, run docker swarm leave."},
		{"5.2", warn, "", ofPosture(func(p sandbox.Posture) []string { return when(!p.AppArmor, "No AppArmor profile confines it.") }),
			"Turn AppArmor on for the engine, and do not run it unconfined."},
		{"5.3", warn, "", ofPosture(func(p sandbox.Posture) []string { return when(!p.SELinux, "It has no SELinux label.") }),
			"On a host with SELinux, start the engine with --selinux-enabled, and do not disable labels."},
		{"5.4", deny, "privileges.capabilities", ofSpec(extraCapabilities), "Remove it (--cap-add)."},
		{"5.5", deny, "privileges.privileged", ofSpec(func(s *schema.Sandbox) []string { return when(s.Privileges.Privileged, "It is privileged.") }),
			"Grant only the capabilities that it needs, in place of privileged (--privileged)."},
		{"5.6", deny, "filesystem.write", ofBinds(anchors, writesSystem), "Make it read-only, or use a volume."},
		{"5.7", deny, "command", check{schema.TargetSandbox, runsSSH}, "Remove the server, and get in with exec."},
		{"5.8", deny, "network.publish", ofPorts(func(host uint16, _ bool) bool { return host > 0 && host < 1024 }, "It publishes the privileged port %s."),
			"Publish a host port of 1024 or more."},
		{"5.9", warn, "network.publish", ofPorts(func(uint16, bool) bool { return true }, "It publishes %s."), "Remove the port unless it is needed."},
		{"5.10", deny, "", ofNamespace(sandbox.NetworkNamespace, "network"), "Drop --network=host, and publish the ports that it needs."},
		{"5.11", deny, "limits.memory", ofSpec(func(s *schema.Sandbox) []string { return when(s.Limits.Memory <= 0, "It has no memory limit.") }),
			"Set limits.memory (--memory)."},
		{"5.12", deny, "limits.cpus", check{schema.TargetSandbox, unboundedCPU}, "Set limits.cpus (--cpus)."},
		{"5.13", deny, "filesystem.writable_root", ofSpec(func(s *schema.Sandbox) []string { return when(s.Filesystem.WritableRoot, "Its root is writable.") }),
			"Remove writable_root (add --read-only), and mount a volume or a tmpfs where it writes."},
		{"5.14", deny, "network.publish", ofPorts(func(_ uint16, everywhere bool) bool { return everywhere }, "It publishes %s on every interface."),
			"Name one address, such as 127.0.0.1."},
		{"5.15", deny, "restart", ofSpec(retriesTooOften), "Allow at most 5 (--restart=on-failure:5)."},
		{"5.16", deny, "", ofNamespace(sandbox.PIDNamespace, "processes"), "Drop --pid=host."},
		{"5.17", deny, "", ofNamespace(sandbox.IPCNamespace, "shared memory and queues"), "Drop --ipc=host."},
		{"5.18", warn, "privileges.devices", ofSpec(devices), "Remove it (--device), or give it the fewest permissions."},
		{"5.19", warn, "", ofPosture(func(p sandbox.Posture) []string { return when(!p.Ulimits, "It has no ulimits of its own.") }),
			"Check that the engine's default-ulimits suit it, or set --ulimit."},
		{"5.20", deny, "", ofPosture(func(p sandbox.Posture) []string {
			return each("What it mounts under %s reaches the host.", p.SharedMounts)
		}),
			"Use the default propagation, rprivate."},
		{"5.21", deny, "", ofNamespace(sandbox.UTSNamespace, "name"), "Drop --uts=host."},
		{"5.22", deny, "privileges.seccomp", ofSpec(func(s *schema.Sandbox) []string {
			return when(s.Privileges.Seccomp == schema.SeccompUnconfined, "No seccomp profile confines it.")
		}), "Use the default profile, or a stricter one."},
		{"5.25", deny, "", ofPosture(func(p sandbox.Posture) []string {
			return when(p.CgroupParent != "", "It is in a cgroup of its own choice.")
		}),
			"Drop --cgroup-parent."},
		{"5.26", deny, "", ofPosture(func(p sandbox.Posture) []string {
			return when(!p.NoNewPrivileges, "A setuid program in it can gain privileges.")
		}),
			"Add --security-opt=no-new-privileges."},
		{"5.27", deny, "health", check{schema.TargetSandbox, lacksHealth}, "Add a health block (--health-cmd)."},
		{"5.29", deny, "limits.pids", ofSpec(func(s *schema.Sandbox) []string { return when(s.Limits.Pids <= 0, "It has no limit on processes.") }),
			"Set limits.pids (--pids-limit)."},
		{"5.30", warn, "", ofPosture(func(p sandbox.Posture) []string {
			return when(p.DefaultBridge, "It is on the default bridge, which any container may join.")
		}),
			"Give it a network of its own, or none."},
		{"5.31", deny, "", ofNamespace(sandbox.UserNamespace, "users"), "Drop --userns=host."},
		{"5.32", deny, "filesystem", ofBinds(anchors, mountsEngine), "Remove that mount."},
	}
}

func cisRules(anchors schema.Anchors, machine bool) (rules []rule) {
	for _, it := range cisItems(anchors) {
		judge := func(s *subject) verdict {
			if s.spec.Sandbox != nil && s.spec.Sandbox.Runtime == schema.RuntimeJS {
				return verdict{status: notApplicable}
			}
			findings, status := it.check.find(s)
			if len(findings) == 0 {
				if status == plan.Pass && slices.Contains(s.unknown, it.field) {
					status = plan.Unknown
				}
				return verdict{status: status}
			}
			for i, finding := range findings {
				findings[i] = fmt.Sprintf("CIS %s: %s %s", it.number, finding, it.fix)
			}
			return verdict{status: status, messages: findings, field: it.field}
		}
		rules = append(rules, rule{name: schema.CISPolicy(it.number), kind: kindPack, target: it.check.target, level: it.level, machine: machine, judge: judge})
	}
	return rules
}
