package policy

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/sandform/sandform/internal/secretlike"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/sandbox/hostfs"
	"github.com/sandform/sandform/schema"
)

// builtin finds a sandbox's offences. Each is a sentence that says what to do.
type builtin struct {
	name, field string
	level       schema.Level
	offences    func(*host, *subject) []string
}

var builtins = []builtin{
	{"privileged", "privileges", schema.Deny, privileged},
	{"engine_socket", "filesystem", schema.Deny, engineSocket},
	{"dangerous_capability", "privileges.capabilities", schema.Deny, dangerousCapability},
	{"writable_system_path", "filesystem.write", schema.Deny, writableSystemPath},
	{"writable_startup_path", "filesystem.write", schema.Deny, writableStartupPath},
	{"root_user", "user", schema.Deny, rootUser},
	{"unconfined_seccomp", "privileges.seccomp", schema.Deny, unconfinedSeccomp},
	{"public_port", "network.publish", schema.Warn, publicPort},
	{"plaintext_secret", "env", schema.Warn, plaintextSecret},
}

// Builtins lists the names of the built-in policies.
func Builtins() []string {
	names := make([]string, len(builtins))
	for i, b := range builtins {
		names[i] = b.name
	}
	return append(names, unenforcedNetwork().name)
}

// host is this machine's side of a judgement. Its lists have their links resolved.
type host struct {
	anchors                  schema.Anchors
	sockets, system, startup func() []string
}

func builtinRules(anchors schema.Anchors) []rule {
	h := &host{
		anchors: anchors,
		sockets: sync.OnceValue(func() []string { return withRealPaths(engineSockets(anchors.Home)) }),
		system:  sync.OnceValue(func() []string { return withRealPaths(systemFolders) }),
		startup: sync.OnceValue(func() []string { return withRealPaths(startupPaths(anchors.Home)) }),
	}
	rules := make([]rule, len(builtins))
	for i, b := range builtins {
		rules[i] = rule{name: b.name, kind: kindBuiltin, target: schema.TargetSandbox, level: b.level, judge: func(s *subject) verdict {
			if offences := b.offences(h, s); len(offences) > 0 {
				return verdict{status: plan.Fail, messages: offences, field: b.field}
			}
			if b.name == "root_user" && slices.Contains(s.unknown, "user") {
				return verdict{status: plan.Unknown}
			}
			return verdict{status: plan.Pass}
		}}
	}
	return append(rules, unenforcedNetwork())
}

func withRealPaths(paths []string) []string {
	all := slices.Clone(paths)
	for _, path := range paths {
		all = append(all, hostfs.Real(path))
	}
	return schema.SortSet(all)
}

// rawDevices are the name prefixes of devices that hold the host's disks or memory.
var rawDevices = strings.Fields(`/dev/sd /dev/hd /dev/vd /dev/xvd /dev/nvme /dev/mmcblk /dev/dm- /dev/md /dev/loop /dev/sg
	/dev/mapper/ /dev/disk/ /dev/block/ /dev/root /dev/mem /dev/kmem /dev/port /dev/cpu/`)

func privileged(_ *host, s *subject) (offences []string) {
	privileges := s.spec.Sandbox.Privileges
	if privileges.Privileged {
		offences = append(offences, "A privileged sandbox is root on the host. Grant only the capabilities or devices that it needs.")
	}
	for _, device := range privileges.Devices {
		path, _, _ := device.Split()
		real := hostfs.Real(path)
		info, err := os.Stat(real)
		isDisk := err == nil && info.Mode().Type() == os.ModeDevice
		if isDisk || slices.ContainsFunc(rawDevices, func(raw string) bool {
			return strings.HasPrefix(path, raw) || strings.HasPrefix(real, raw) || strings.HasPrefix(raw, real+"/")
		}) {
			offences = append(offences, fmt.Sprintf("The device %s opens the host's disks or memory. Remove it.", path))
		}
	}
	return offences
}

// safeCapabilities act only on the sandbox's own files and processes.
var safeCapabilities = []schema.Capability{
	"AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "IPC_LOCK", "IPC_OWNER", "KILL", "LEASE",
	"NET_BIND_SERVICE", "NET_BROADCAST", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT",
}

func dangerousCapability(_ *host, s *subject) (offences []string) {
	for _, capability := range s.spec.Sandbox.Privileges.Capabilities {
		if !slices.Contains(safeCapabilities, capability) {
			offences = append(offences, fmt.Sprintf("The capability %s reaches beyond the sandbox. Remove it.", capability))
		}
	}
	return offences
}

func rootUser(_ *host, s *subject) []string {
	if s.spec.Sandbox.User.IsRoot() {
		return []string{"It runs as root. Give it another user."}
	}
	return nil
}

func unconfinedSeccomp(_ *host, s *subject) []string {
	var profile struct {
		DefaultAction string
	}
	_ = json.Unmarshal(s.seccomp, &profile) // the plan refuses a profile that does not parse
	switch {
	case s.spec.Sandbox.Privileges.Seccomp == schema.SeccompUnconfined:
		return []string{"With no seccomp profile it can make any system call. Remove seccomp, or name a profile."}
	case profile.DefaultAction == "SCMP_ACT_ALLOW" || profile.DefaultAction == "SCMP_ACT_LOG":
		return []string{"Its seccomp profile allows every call that it does not list. Make its defaultAction SCMP_ACT_ERRNO."}
	}
	return nil
}

func publicPort(_ *host, s *subject) (offences []string) {
	for _, port := range s.spec.Sandbox.Network.Publish {
		if host, _, _ := port.Split(); !host.Addr().IsLoopback() {
			offences = append(offences, fmt.Sprintf("Other machines can reach %s. Publish it on loopback, 127.0.0.1.", host))
		}
	}
	return offences
}

func plaintextSecret(_ *host, s *subject) (offences []string) {
	env := s.spec.Sandbox.Env
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if secretlike.Likely(name, env[name]) {
			offences = append(offences, fmt.Sprintf("%s looks like a secret, and env shows in plans and docker inspect. Use a secret block.", name))
		}
	}
	return offences
}
