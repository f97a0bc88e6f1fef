package convert

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandform/sandform/internal/secretlike"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// containerFile is one container on its way to a sandbox block.
type containerFile struct {
	*document
	variables
	*sandbox.Container
	block   *block
	secrets map[string]string // the values that must not be printed, by name
}

// Container converts a container, and leaves out what it only inherits from image. No value that looks like a secret is printed.
func Container(c *sandbox.Container, image schema.ImageConfig) Result {
	f := &containerFile{document: newDocument(c.Name), variables: variables{byName: map[string]*variable{}}, Container: c, secrets: map[string]string{}}
	f.block, _ = f.declare("sandbox", cmp.Or(c.Address.Name(), c.Name))
	f.noteDifferences()
	f.process(image)
	f.block.only("filesystem").set("writable_root", flag(c.Spec.Filesystem.WritableRoot))
	f.mounts(image)
	f.network()
	f.limits()
	f.privileges()
	f.health(image)
	for _, name := range c.Unmapped {
		f.note(f.block, "%s: %s is not carried over.", c.Name, name)
	}
	if c.Project != "" {
		f.note(f.block, "%s is a sandbox of the project %s. Its hide, audit and rollout are not carried over.", c.Name, c.Project)
	}
	f.declareIn(f.document)
	return f.result()
}

func flag(on bool) expr {
	if on {
		return "true"
	}
	return ""
}

// open spells a text that shows in plans, with a variable in place of each secret in it.
func (f *containerFile) open(text string) expr {
	var replacements []string
	longestFirst := func(a, b string) int { return cmp.Or(len(f.secrets[b])-len(f.secrets[a]), strings.Compare(a, b)) }
	for _, name := range slices.SortedFunc(maps.Keys(f.secrets), longestFirst) {
		if value := f.secrets[name]; holdsSecret(text, value) {
			variable := variableName(name)
			replacements = append(replacements, value, "${"+variable+"}")
			f.note(f.block, "%s: the value of %s is used elsewhere too, where var.%s stands in for it.", f.Name, name, variable)
		}
	}
	return f.expr(strings.NewReplacer(append(replacements, "$", "$$")...).Replace(text))
}

func variableName(name string) string { return strings.ReplaceAll(identifier(name), "-", "_") }

// guarded is open, but a variable stands in for a whole text that looks like a secret of its own. name is what it is the value of.
func (f *containerFile) guarded(prefix, text, name, variable string) expr {
	known := slices.ContainsFunc(slices.Collect(maps.Values(f.secrets)), func(secret string) bool { return holdsSecret(text, secret) })
	if known || !secretlike.Possibly(variableName(name), text) {
		return f.open(prefix + text)
	}
	for variable = variableName(variable); f.variables.byName[variable] != nil; {
		variable += "_"
	}
	f.note(f.block, "%s: var.%s stands in for what looks like a secret.", f.Name, variable)
	return f.expr(escaped(prefix) + "${" + variable + "}")
}

func (f *containerFile) arguments(field string, words []string) expr {
	var items []expr
	for i, word := range words {
		prefix, name := "", ""
		if flag, value, assigns := strings.Cut(word, "="); assigns && !strings.ContainsAny(flag, " :") {
			prefix, name, word = flag+"=", flag, value
		} else if i > 0 && strings.HasPrefix(words[i-1], "-") && !strings.Contains(words[i-1], "=") && !strings.HasPrefix(word, "-") {
			name = words[i-1]
		}
		items = append(items, f.guarded(prefix, word, name, fmt.Sprint(field, "_", i)))
	}
	return listOf(items)
}

func (f *containerFile) process(image schema.ImageConfig) {
	s, b := f.Spec, f.block
	own := func(all, inherited map[string]string) map[string]string {
		all = maps.Clone(all)
		maps.DeleteFunc(all, func(name, value string) bool { was, has := inherited[name]; return name == "" || has && was == value })
		return all
	}
	env, labels := map[string]expr{}, map[string]expr{}
	values := own(s.Env, image.Env)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if secretlike.Possibly(name, values[name]) {
			f.secrets[name] = values[name]
			f.withhold(b, f.Name, name)
			delete(values, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		env[name] = f.open(values[name])
	}
	values = own(s.Labels, image.Labels)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if !strings.HasPrefix(name, "com.docker.compose.") { // with these, Compose would take the sandbox for its own
			labels[name] = f.guarded("", values[name], name, "label_"+name)
		}
	}

	if schema.IsImageAddress(s.Image) {
		s.Image = s.ImageID
	}
	b.set("image", literal(s.Image))
	ownEntrypoint := !slices.Equal(s.Entrypoint, image.Entrypoint)
	if ownEntrypoint {
		b.set("entrypoint", f.arguments("entrypoint", s.Entrypoint))
	}
	if ownEntrypoint && len(s.Command) > 0 || !ownEntrypoint && !slices.Equal(s.Command, image.Command) {
		b.set("command", f.arguments("command", s.Command))
	}
	b.set("user", literal(string(s.User)))
	if s.Workdir != "" && schema.CleanInner(string(s.Workdir)) != schema.CleanInner(image.Workdir) {
		b.set("workdir", literal(string(s.Workdir)))
	}
	b.set("env", mapOf(env))
	b.setList("pass_env", literals(s.PassEnv))
	b.set("labels", mapOf(labels))
	f.restart(b, f.Name, string(s.Restart), literal)
	if s.StopTimeout < 0 {
		f.note(b, "%s: waiting for ever to stop is not carried over.", f.Name)
	} else if time.Duration(s.StopTimeout) != 10*time.Second {
		b.set("stop_timeout", literal(s.StopTimeout.String()))
	}
	if s.StopSignal != image.StopSignal {
		f.note(b, "%s: its stop signal is not carried over; the image's is used.", f.Name)
	}
	if s.OCIRuntime != "" {
		b.set("oci_runtime", literal(s.OCIRuntime))
	}
	for _, secret := range s.Sensitive() {
		f.note(b, "%s: the secret or credential %s is not carried over.", f.Name, secret.Name)
	}
}

func (f *containerFile) mounts(image schema.ImageConfig) {
	for _, m := range f.Spec.Mounts {
		target := string(m.Target)
		add := func(attribute string, value func() expr, writable bool) {
			f.mount(f.block, f.Name+": the mount at "+target, target, func() expr { return literal(target) }, attribute, value, flag(writable))
		}
		const anonymousLength = 64
		switch anonymous := len(m.Volume) == anonymousLength; {
		case m.Source != "":
			add("source", func() expr { return literal(string(m.Source)) }, m.Writable)
		case m.Tmpfs != 0 && !m.Writable:
			f.note(f.block, "%s: the read-only tmpfs at %s is not carried over.", f.Name, target)
		case m.Tmpfs > 0:
			add("tmpfs", func() expr { return literal(m.Tmpfs.String()) }, false)
		case m.Tmpfs < 0 && target != "/tmp":
			add("tmpfs", func() expr { return unsizedTmpfs }, false)
		case anonymous && slices.Contains(image.Volumes, target): // the image implies it again
			f.noteNewVolumes()
		case anonymous:
			add("volume", func() expr { return f.anonymousVolume(strings.TrimPrefix(target, "/")) }, m.Writable)
		case m.Volume != "":
			add("volume", func() expr { volume, _ := f.declare("volume", m.Volume); return volume.reference() }, m.Writable)
			f.noteNewVolumes()
		}
	}
	for _, target := range f.Posture.SharedMounts {
		f.note(f.block, "%s: the shared propagation of %s is not carried over.", f.Name, target)
	}
}

func (f *containerFile) network() {
	n, b := f.Spec.Network, f.block.only("network")
	if f.Project == "" && len(n.Allow) > 0 {
		f.allowInternet(f.block)
	} else {
		b.setList("allow", literals(n.Allow))
	}
	b.setList("deny", literals(n.Deny))
	b.set("hosts", literalMap(n.Hosts))
	var join, publish []expr
	for _, name := range n.Join {
		network, _ := f.declare("network", name)
		join = append(join, network.reference())
		f.note(network, "The network %s is a new one, without the other containers of the old.", name)
	}
	for _, port := range n.Publish {
		host, _, protocol := port.Split()
		twin := schema.Port(strings.Replace(string(port), "[::]", "0.0.0.0", 1))
		if host.Port() == 0 || protocol == "sctp" {
			f.note(f.block, "%s: the port %s is not carried over: name one TCP or UDP port of the host for it.", f.Name, port)
		} else if twin == port || !slices.Contains(n.Publish, twin) { // the engine lists a port with no address once for each family
			publish = append(publish, literal(strings.TrimSuffix(string(port), "/tcp")))
		}
	}
	b.setList("join", join)
	b.setList("publish", publish)
}

func literalMap(values map[string]string) expr {
	entries := map[string]expr{}
	for key, value := range values {
		entries[key] = literal(value)
	}
	return mapOf(entries)
}

func (f *containerFile) limits() {
	var l limits
	actual := f.Spec.Limits
	if actual.Memory > 0 {
		l.memory = literal(actual.Memory.String())
	}
	if actual.Memory > 0 && actual.Swap > 0 {
		l.swap = literal(actual.Swap.String())
	} else if actual.Memory > 0 && actual.Swap < 0 {
		f.note(f.block, "%s: unlimited swap is not carried over.", f.Name)
	}
	if actual.CPUs > 0 {
		l.cpus = expr(strconv.FormatFloat(actual.CPUs, 'f', -1, 64))
	}
	if actual.Pids > 0 {
		l.pids = expr(strconv.FormatInt(actual.Pids, 10))
	}
	f.bound(f.block, f.Name, l)
}

func (f *containerFile) privileges() {
	p := f.Spec.Privileges
	added := slices.ContainsFunc(p.Capabilities, func(c schema.Capability) bool { return !slices.Contains(sandbox.DockerCapabilities, c) })
	f.grantCapabilities(f.block, f.Name, f.Spec.User, p.Capabilities, added)
	b := f.block.only("privileges")
	b.set("privileged", flag(p.Privileged))
	b.setList("devices", literals(p.Devices))
	if p.Seccomp == schema.SeccompUnconfined && !p.Privileged {
		b.set("seccomp", literal(p.Seccomp))
	} else if f.Seccomp != nil {
		f.note(f.block, "%s: its own seccomp profile is not carried over. Name the file in privileges.seccomp.", f.Name)
	}
	b.set("sysctls", literalMap(p.Sysctls))
}

func (f *containerFile) health(image schema.ImageConfig) {
	h := f.Spec.Health
	if h == nil {
		if image.Health != nil {
			f.note(f.block, "%s: turning the image's health check off is not carried over.", f.Name)
		}
		return
	}
	b := f.block.only("health")
	b.set("command", f.arguments("health", h.Command))
	b.set("interval", literal(h.Interval.String()))
	b.set("timeout", literal(h.Timeout.String()))
	b.set("retries", expr(strconv.FormatInt(h.Retries, 10)))
	if h.StartPeriod > 0 {
		b.set("start_period", literal(h.StartPeriod.String()))
	}
}
