package schema

import (
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
)

// checker is a block whose fields constrain each other. It may also complete them.
type checker interface{ check(block *review) }

// review is a decoded block, as its checker sees it.
type review struct {
	report  *Report
	content *hcl.BodyContent
	at      hcl.Range
	prefix  string
	places  *places
	failed  bool
}

func (r *review) sets(name string) bool {
	return r.content.Attributes[name] != nil && !slices.Contains(r.places.nulls, r.prefix+name)
}

// complain reports a mistake in the named attribute, or else in the block.
func (r *review) complain(name, format string, args ...any) {
	at := r.at
	if r.content.Attributes[name] != nil {
		at = r.content.Attributes[name].Expr.Range()
	}
	r.failed = true
	r.report.Fail(&at, "Invalid "+strings.TrimSuffix(r.prefix+name, "."), format, args...)
}

// complainOf reports a mistake in one of several nested blocks.
func (r *review) complainOf(name string, nested fmt.Stringer, format string, args ...any) {
	r.failed = true
	r.report.Fail(r.places.find(r.prefix+name, nested.String()), "Invalid "+name, format, args...)
}

// The least that a sandbox and its helper can start in.
const (
	leastMemory = 6 << 20
	leastPids   = 32
)

func madeOf(text, others string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune(others, r)
	})
}

func (p *Project) check(block *review) {
	if !madeOf(p.Name, "-_") || p.Name != strings.ToLower(p.Name) || !madeOf(p.Name[:1], "") || len(p.Name) > 63 {
		block.complain("name", "%q must be 1 to 63 lower-case letters, digits, - and _, starting with a letter or a digit.", p.Name)
	}
}

func (s *Sandbox) check(block *review) {
	checkEnvAndLabels(s.Env, s.Labels, block)
	for _, pattern := range s.PassEnv {
		if !madeOf(pattern, "_*?") {
			block.complain("pass_env", `%q is not a variable's name, or a pattern such as "LC_*".`, pattern)
		}
	}
	if time.Duration(s.StopTimeout)%time.Second != 0 {
		block.complain("stop_timeout", "It must be whole seconds.")
	}

	named := map[string]bool{}
	for _, secret := range s.Secrets {
		if _, inEnv := s.Env[secret.Name]; named[secret.Name] || inEnv && secret.As == AsEnv {
			block.complainOf("secret", secret, "%s is set twice, in env or in secret blocks. Remove one.", secret.Name)
		}
		if secret.Name == "" || strings.ContainsAny(secret.Name, "=\x00") {
			block.complain("env", "%q cannot be a variable's name.", secret.Name)
		}
		named[secret.Name] = true
	}

	for _, credential := range s.Credentials {
		if _, inEnv := s.Env[credential.Name]; named[credential.Name] || inEnv {
			block.complainOf("credential", credential, "%s is set twice, in env or in secret or credential blocks. Remove one.", credential.Name)
		}
		for _, secret := range s.Secrets {
			if secret.FromEnv == credential.FromEnv && secret.FromFile == credential.FromFile {
				block.complainOf("credential", credential, "The secret %s gives the sandbox the same value. Remove one.", secret.Name)
			}
		}
		named[credential.Name] = true
	}

	mounted := map[MountPoint]bool{}
	for _, mount := range s.Mounts {
		if mounted[mount.Target] {
			block.complainOf("mount", mount, "Two mounts have the target %s. Move one.", mount.Target)
		}
		mounted[mount.Target] = true
	}
}

func checkEnvAndLabels(env, labels map[string]string, block *review) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			block.complain("env", "%q cannot be a variable's name.", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		if name == "" || strings.HasPrefix(name, LabelPrefix) {
			block.complain("labels", "%q is empty, or starts with %q, which Sandform keeps for itself. Rename it.", name, LabelPrefix)
		}
	}
}

func checkSource(fromEnv string, fromFile HostPath, block *review) {
	if (fromEnv == "") == (fromFile == "") {
		block.complain("", "Set exactly one of from_env and from_file.")
	}
}

func (s *Secret) check(block *review) {
	checkSource(s.FromEnv, s.FromFile, block)
	if !madeOf(s.Name, "_-.") || s.Name[0] == '.' || len(s.Name) > 255 {
		block.complain("", "%q must be letters, digits, _, - and dots, and cannot start with a dot.", s.Name)
	}
}

// ReservedTarget returns the folder of the runtime's own that a mount at target would disturb, or "".
func ReservedTarget(target string) string {
	if target == "/" || target == "/dev" {
		return target
	}
	for _, reserved := range []string{HelperDir, SecretsDir, "/proc"} {
		if Within(target, reserved) {
			return reserved
		}
	}
	return ""
}

func (m *Mount) check(block *review) {
	if kinds := slices.DeleteFunc([]bool{m.Volume != "", m.Source != "", m.Tmpfs > 0}, func(set bool) bool { return !set }); len(kinds) != 1 {
		block.complain("", "Set exactly one of volume, source and tmpfs (a size above zero).")
	}
	if reserved := ReservedTarget(string(m.Target)); reserved != "" {
		block.complain("target", "The runtime needs %s for itself. Mount it somewhere else.", reserved)
	}
	if m.Tmpfs > 0 && block.sets("writable") && !m.Writable {
		block.complain("writable", "A read-only tmpfs would stay empty for ever. Remove this line.")
	}
	m.Writable = m.Writable || m.Tmpfs > 0
}

func (l *Limits) check(block *review) {
	if l.Memory < leastMemory {
		block.complain("memory", `%s is under the least that works, 6MiB. A bare number counts bytes; write "512MiB".`, l.Memory)
	}
	if l.Memory+l.Swap < l.Memory {
		block.complain("swap", "Memory and swap together are too large to count. Lower them.")
	}
	if l.CPUs < 0.01 || l.CPUs > 1<<16 {
		block.complain("cpus", "It must be from 0.01 up to the number of cores.")
	}
	l.CPUs = math.Round(l.CPUs*1e5) / 1e5 // the kernel's quota is this fine
	if block.sets("steps") && l.Steps < 1 || l.Steps < 0 {
		block.complain("steps", "It must be 1 or more. There is no unlimited.")
	}
	if l.Pids < leastPids || l.Pids > 1<<22 {
		block.complain("pids", "It must be from %d to 4194304. Threads count, and Sandform's helper needs a few.", leastPids)
	}
}

func (p *Privileges) check(block *review) {
	if slices.Contains(p.Capabilities, "ALL") {
		p.Capabilities = []Capability{"ALL"}
	}
	if p.Seccomp != SeccompDefault && p.Seccomp != SeccompUnconfined {
		if !strings.ContainsAny(p.Seccomp, "/.") {
			block.complain("seccomp", `It must be "default", "unconfined", or a profile's path such as "./seccomp.json".`)
		}
		p.Seccomp = string(cleanHostPath(p.Seccomp))
	}
	if p.Privileged && p.Seccomp != SeccompDefault && p.Seccomp != SeccompUnconfined {
		block.complain("seccomp", "A privileged sandbox is not held to a profile. Remove one of the two.")
	}
	for _, name := range slices.Sorted(maps.Keys(p.Sysctls)) {
		if !namespacedSysctl(name) {
			block.complain("sysctls", "%s belongs to the whole machine. Only net.*, fs.mqueue.* and the kernel's IPC settings can be set.", name)
		}
	}
}

// namespacedSysctl follows the list that runc accepts.
func namespacedSysctl(name string) bool {
	ipc := strings.Fields("msgmax msgmnb msgmni sem shmall shmmax shmmni shm_rmid_forced domainname")
	kernel, inKernel := strings.CutPrefix(name, "kernel.")
	return inKernel && slices.Contains(ipc, kernel) || strings.HasPrefix(name, "net.") || strings.HasPrefix(name, "fs.mqueue.")
}

func (h *Health) check(block *review) {
	if len(h.Command) == 0 || h.Command[0] == "" {
		block.complain("command", "It must name a program.")
	}
	if h.Interval == 0 || h.Timeout == 0 || h.Retries < 1 || h.Retries > 10_000 {
		block.complain("", "Its interval and timeout must be above zero, and its retries from 1 to 10000.")
	}
}

func (i *Image) check(block *review) {
	checkEnvAndLabels(i.Env, i.Labels, block)
	if (i.From == "") == (i.Build == nil) {
		block.complain("from", "An image needs exactly one of from and a build block.")
	}
	if i.Build != nil && len(i.Copy) > 0 {
		block.complain("copy", "Copy in the Dockerfile, or in a second image with from = image.NAME.")
	}
	for _, prefix := range []string{FromOCIPrefix, FromArchivePrefix} {
		if source, found := strings.CutPrefix(i.From, prefix); found {
			i.From = prefix + string(cleanHostPath(source))
		}
	}
	if system, arch, _ := strings.Cut(i.Platform, "/"); i.Platform != "" && (system != "linux" || !madeOf(arch, "/_")) {
		block.complain("platform", `%q is not a Linux platform such as "linux/arm64".`, i.Platform)
	}
}

func (c *Copy) check(block *review) {
	if !path.IsAbs(c.Target) {
		block.complain("target", "%q is inside the image, so it must start with a slash.", c.Target)
	}
	clean := path.Clean(c.Target)
	if strings.HasSuffix(c.Target, "/") && clean != "/" {
		clean += "/"
	}
	c.Target = clean
}
