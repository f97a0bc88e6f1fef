//go:build linux && (amd64 || arm64)

package process

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandform/sandform/internal/userdir"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/egress"
	"github.com/sandform/sandform/sandbox/hostfs"
	"github.com/sandform/sandform/sandbox/process/child"
	"github.com/sandform/sandform/schema"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// What a sandbox with no image sees of the system. Of /etc it is only what programs
// need to start and that holds no secret; what is named with a * may have a version after it.
var (
	systemFolders = strings.Fields(`/usr /bin /sbin /lib /lib32 /lib64 /libx32 /nix/store`)
	systemInEtc   = strings.Fields(`alternatives ld.so.cache ld-musl-* localtime os-release mime.types protocols services
		ssl/certs ssl/cert.pem ssl/openssl.cnf pki/tls/certs pki/ca-trust ca-certificates crypto-policies terminfo fonts perl python3* java*`)
	// coveredInProc tells of the host. All but keys are only for root to read.
	coveredInProc = strings.Fields(`keys kcore slabinfo vmallocinfo pagetypeinfo timer_list kpageflags kpagecount kpagecgroup sched_debug`)
)

// Files that the sandbox's own mounts are made from.
const (
	emptyFile = schema.HelperDir + "/empty"
	hostsFile = schema.HelperDir + "/hosts"
)

// homeOf returns the home of a sandbox with no image: the user's own path, with nothing of the user's in it.
func homeOf(s *schema.Sandbox, anchors schema.Anchors) string {
	for _, home := range []string{s.Env["HOME"], anchors.Home} {
		if filepath.IsAbs(home) && schema.ReservedTarget(filepath.Clean(home)) == "" {
			return filepath.Clean(home)
		}
	}
	return sandbox.DefaultHome
}

// layout builds a child.Launch.
type layout struct {
	child.Launch
	chosen map[string]bool // targets of the user's rules, which win over everything at or under them
}

// launchOf maps a sandbox to what its first process is told. image is its unpacked root, if it has one.
// setup is nil if it will never have a way out.
func (s *site) launchOf(request sandbox.Request, image, workdir string, setup *egress.Setup) child.Launch {
	spec, anchors := request.Spec.Sandbox, request.Anchors
	l := &layout{chosen: map[string]bool{}, Launch: child.Launch{
		Hostname: request.Address.Hostname(), Image: image, WritableRoot: spec.Filesystem.WritableRoot, Sysctls: spec.Privileges.Sysctls,
		Guard: spec.Filesystem.Guarded(anchors), Workdir: cmp.Or(string(spec.Workdir), workdir, "/"),
	}}
	home := homeOf(spec, anchors)
	l.addRules(s, request, home)

	hosts := []byte("127.0.0.1\tlocalhost " + l.Hostname + "\n::1\tlocalhost\n")
	l.add(child.Mount{Kind: child.Memory, Target: schema.HelperDir, Mode: 0o755})
	l.add(child.Mount{Kind: child.File, Target: emptyFile, Mode: 0o444})
	l.add(child.Mount{Kind: child.Memory, Target: "/tmp", Mode: 0o1777, Writable: true})
	l.add(child.Mount{Kind: child.Memory, Target: "/dev/shm", Mode: 0o1777, Size: 64 << 20, Writable: true})
	for _, name := range coveredInProc {
		if name == "keys" || os.Geteuid() == 0 {
			l.add(child.Mount{Kind: child.Inner, Source: emptyFile, Target: "/proc/" + name, Optional: true})
		}
	}
	if image == "" {
		l.addSystem(spec, home, hosts)
	} else {
		l.add(child.Mount{Kind: child.File, Target: hostsFile, Mode: 0o444, Data: hosts})
		l.add(child.Mount{Kind: child.Inner, Source: hostsFile, Target: "/etc/hosts"})
		home = homeIn(image, spec.User)
	}

	l.Env = []string{"PATH=" + defaultPath, "HOME=" + home}
	if image == "" && slices.ContainsFunc(spec.Filesystem.Binds, func(b schema.Bind) bool { return strings.Contains(string(b.Target)+"/", "/.git/") }) {
		// Grants cut a checkout into many file systems, and a mere look at it should need no write.
		l.Env = append(l.Env, "GIT_DISCOVERY_ACROSS_FILESYSTEM=1", "GIT_OPTIONAL_LOCKS=0")
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Env)) {
		l.Env = append(l.Env, name+"="+spec.Env[name])
	}
	l.Env = append(l.Env, request.Passed...)
	for _, secret := range spec.Secrets {
		if secret.As == schema.AsEnv {
			l.Env = append(l.Env, secret.Name+"="+string(request.Secrets[secret.Name]))
		}
	}
	l.addWayOut(setup)
	l.addListings(spec.Filesystem.Binds, anchors)
	l.veilHiddenFiles(spec.Filesystem.HiddenFiles(anchors))
	l.Mounts = append(l.Mounts, child.Mount{Kind: child.Folder, Target: l.Workdir})
	// Parents come first, and before them the files that other mounts are made from.
	slices.SortStableFunc(l.Mounts, func(a, b child.Mount) int { return depth(a.Target) - depth(b.Target) })
	return l.Launch
}

func depth(target string) int {
	if schema.Within(target, schema.HelperDir) {
		return 0
	}
	return strings.Count(target, "/")
}

// add adds a mount of the runtime's own, unless a rule has put something there.
func (l *layout) add(m child.Mount) {
	for dir := m.Target; dir != "/"; dir = filepath.Dir(dir) {
		if l.chosen[dir] && (dir == m.Target || m.Kind != child.Memory) {
			return
		}
	}
	l.Mounts = append(l.Mounts, m)
}

func (l *layout) addRules(s *site, request sandbox.Request, home string) {
	spec, anchors := request.Spec.Sandbox, request.Anchors
	choose := func(m child.Mount) {
		if !l.chosen[m.Target] {
			l.chosen[m.Target], l.Mounts = true, append(l.Mounts, m)
		}
	}
	for _, mask := range spec.Filesystem.Hidden {
		if mask.Folder {
			choose(child.Mount{Kind: child.Memory, Target: anchors.Abs(mask.Target), Mode: 0o755, Covers: true})
		}
	}
	for _, bind := range spec.Filesystem.Binds {
		if bind.ListOnly {
			continue
		}
		source, target := anchors.Abs(bind.Source), anchors.Abs(bind.Target)
		choose(child.Mount{Kind: child.Grant, Source: source, Target: target, Writable: bind.Writable})
		// The state holds other sandboxes' volumes, and the sockets through which commands run in them.
		if state := hostfs.Real(userdir.State()); schema.Within(state, source) {
			_ = os.MkdirAll(state, 0o700) // now, or it could appear later, uncovered
			choose(child.Mount{Kind: child.Memory, Target: filepath.Join(target, state[len(source):]), Mode: 0o755})
		}
		// On the host, a set-ID file would run as this process's user.
		if bind.Writable {
			l.ForbidModes = setIDModes()
		}
	}
	for _, m := range spec.Mounts {
		if m.Tmpfs > 0 {
			choose(child.Mount{Kind: child.Memory, Target: m.Target.In(home), Mode: 0o1777, Size: int64(m.Tmpfs), Writable: true})
		} else if m.Volume != "" {
			data := hostfs.Real(filepath.Join(s.volumeDir(schema.Address(m.Volume)), "data"))
			choose(child.Mount{Kind: child.Grant, Source: data, Target: m.Target.In(home), Writable: m.Writable})
		}
	}
	for _, secret := range spec.Secrets {
		if secret.As == schema.AsFile {
			choose(child.Mount{Kind: child.Memory, Target: schema.SecretsDir, Mode: 0o755})
			choose(child.Mount{Kind: child.File, Target: schema.SecretsDir + "/" + secret.Name, Mode: 0o400, Data: request.Secrets[secret.Name]})
		}
	}
}

// addListings gives each listed folder one in memory, unless it has one, or the system shows it already.
func (l *layout) addListings(binds []schema.Bind, anchors schema.Anchors) {
	if !slices.ContainsFunc(binds, func(bind schema.Bind) bool { return bind.ListOnly }) {
		return
	}
	kinds := map[string]child.MountKind{"/": child.Memory}
	for _, m := range l.Mounts {
		kinds[m.Target] = m.Kind
	}
	for _, bind := range binds {
		if !bind.ListOnly {
			continue
		}
		target := anchors.Abs(bind.Target)
		around := target
		for _, mounted := kinds[around]; !mounted; _, mounted = kinds[around] {
			around = filepath.Dir(around)
		}
		if kinds[around] != child.Memory {
			continue
		}
		if l.Listings = append(l.Listings, child.Listing{Source: anchors.Abs(bind.Source), Target: target}); around != target {
			l.Mounts = append(l.Mounts, child.Mount{Kind: child.Memory, Target: target, Mode: 0o755})
		}
	}
}

func (l *layout) addSystem(spec *schema.Sandbox, home string, hosts []byte) {
	covered := false
	for dir := home; dir != "/"; dir = filepath.Dir(dir) {
		covered = covered || l.chosen[dir]
	}
	if !covered {
		l.add(child.Mount{Kind: child.Memory, Target: home, Mode: 0o700, Writable: true})
	}
	uid, gid, _ := spec.User.IDs()
	for name, text := range map[string][]byte{
		"hosts": hosts, "nsswitch.conf": []byte("passwd: files\ngroup: files\nhosts: files dns\n"),
		"passwd": fmt.Appendf(nil, "sandbox:x:%d:%d::%s:/bin/sh\n", uid, gid, home), "group": fmt.Appendf(nil, "sandbox:x:%d:\n", gid),
	} {
		l.add(child.Mount{Kind: child.File, Target: "/etc/" + name, Mode: 0o644, Data: text})
	}
	if !spec.Filesystem.System {
		return
	}
	for _, folder := range systemFolders {
		if to, err := os.Readlink(folder); err == nil {
			l.add(child.Mount{Kind: child.Link, Source: to, Target: folder})
		} else if !os.IsNotExist(err) {
			l.add(child.Mount{Kind: child.System, Source: folder, Target: folder})
		}
	}
	for _, folder := range hostfs.NotSystem {
		if entries, err := os.ReadDir(folder); len(entries) > 0 || os.IsPermission(err) {
			l.add(child.Mount{Kind: child.Memory, Target: folder, Mode: 0o755})
		}
	}
	present := namesIn("/etc")
	for _, wanted := range systemInEtc {
		stem, versioned := strings.CutSuffix(wanted, "*")
		top, _, _ := strings.Cut(wanted, "/")
		for _, name := range present {
			if name == top {
				l.add(child.Mount{Kind: child.System, Source: "/etc/" + wanted, Target: "/etc/" + wanted})
			} else if versioned && strings.HasPrefix(name, stem) {
				l.add(child.Mount{Kind: child.System, Source: "/etc/" + name, Target: "/etc/" + name})
			}
		}
	}
}

func namesIn(dir string) []string {
	folder, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer folder.Close()
	names, _ := folder.Readdirnames(0)
	return names
}

// homeIn returns the user's home as an image has it, or "/" as Docker does.
func homeIn(image string, user schema.User) string {
	root, err := os.OpenRoot(image)
	if err != nil {
		return "/"
	}
	defer root.Close()
	accounts, _ := root.ReadFile("etc/passwd")
	uid, _, _ := strings.Cut(string(user), ":")
	for line := range strings.Lines(string(accounts)) {
		if fields := strings.Split(line, ":"); len(fields) > 5 && fields[2] == uid {
			return fields[5]
		}
	}
	return "/"
}

// visiblePath keeps the folders of the caller's PATH that the sandbox can see, so that a name means the same program.
func visiblePath(launch child.Launch) string {
	folders := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(folder string) bool {
		listed := slices.ContainsFunc(launch.Listings, func(l child.Listing) bool { return l.Target == folder }) // it may be all links
		return !listed && !slices.ContainsFunc(launch.Mounts, func(m child.Mount) bool {
			shows := m.Kind == child.System || m.Kind == child.Link || m.Kind == child.Grant || m.Kind == child.Veiled
			return shows && (schema.Within(folder, m.Target) || filepath.Dir(m.Target) == folder)
		})
	})
	for _, folder := range filepath.SplitList(defaultPath) {
		if !slices.Contains(folders, folder) {
			folders = append(folders, folder)
		}
	}
	return strings.Join(folders, ":")
}

// setIDModes returns the bits that would let a file on the host run with more than its caller's rights.
func setIDModes() uint32 {
	if os.Geteuid() == 0 {
		return unix.S_ISUID | unix.S_ISGID
	}
	return unix.S_ISUID
}
