package convert

import (
	"slices"
	"strconv"
	"strings"

	"github.com/sandform/sandform/schema"
)

// What Docker grants in silence, a sandbox must be given in writing. These are shared by Compose files and containers.

func (d *document) noteDifferences() {
	d.note(d.project, "A sandbox always has no-new-privileges, so setuid programs such as sudo gain nothing, and its /tmp is in memory.")
}

func (d *document) noteNewVolumes() {
	d.note(d.project, "The volumes are new and start empty. No data is moved.")
}

// anonymousVolume is one mount's own, even if another volume has that name.
func (d *document) anonymousVolume(name string) expr {
	d.noteNewVolumes()
	return d.declareAnother("volume", name).reference()
}

// allowInternet stands for a network that is not internal. unless holds the conditions under which all of them are.
func (d *document) allowInternet(sandbox *block, unless ...expr) {
	allow := expr(`["*"]`)
	if len(unless) > 0 {
		allow = "alltrue(" + listOf(unless) + ") ? [] : " + allow
	}
	sandbox.only("network").set("allow", allow)
	d.note(d.project, `allow = ["*"] is the public internet. Docker also lets a container reach the host and private addresses; add those that are needed.`)
}

// grantCapabilities leaves them out where a plan would refuse them as having no effect.
func (d *document) grantCapabilities(sandbox *block, source string, user schema.User, capabilities []schema.Capability, added bool) {
	if user.IsRoot() {
		sandbox.only("privileges").setList("capabilities", literals(capabilities))
	} else if added {
		d.note(sandbox, "%s: added capabilities are not carried over, as only root would gain from them.", source)
	}
}

// limits are expressions, each empty where the source sets no bound.
type limits struct{ memory, swap, cpus, pids expr }

func (d *document) bound(sandbox *block, source string, l limits) {
	const fewestPids = 32
	if count, err := strconv.Atoi(string(l.pids)); err == nil && count < fewestPids {
		l.pids = expr(strconv.Itoa(fewestPids))
		d.note(sandbox, "%s: the limit on processes is raised to %d, the least there is.", source, fewestPids)
	}
	var defaults []string
	for _, limit := range []struct {
		name     string
		value    expr
		fallback string
	}{{"memory", l.memory, "1GiB of memory"}, {"swap", l.swap, ""}, {"cpus", l.cpus, "1 CPU"}, {"pids", l.pids, "512 processes"}} {
		if sandbox.only("limits").set(limit.name, limit.value); limit.value == "" && limit.fallback != "" {
			defaults = append(defaults, limit.fallback)
		}
	}
	if len(defaults) > 0 {
		d.note(sandbox, "%s: there is no unlimited, so it gets %s. Set limits for more.", source, strings.Join(defaults, ", "))
	}
}

// unsizedTmpfs is the size of a tmpfs that had none. Its pages count against the memory limit anyway.
const unsizedTmpfs = `"1GiB"`

// mount adds a mount block, unless the runtime keeps the target for itself. Spelling declares what it names, so it waits until then.
func (d *document) mount(sandbox *block, source, usualTarget string, target func() expr, attribute string, value func() expr, writable expr) {
	if reserved := schema.ReservedTarget(schema.CleanInner(usualTarget)); reserved != "" {
		d.note(sandbox, "%s is not carried over, as the runtime needs %s for itself.", source, reserved)
		return
	}
	m := sandbox.add("mount", "")
	m.set(attribute, value())
	m.set("target", target())
	m.set("writable", writable)
}

// restart drops the count of on-failure:N.
func (d *document) restart(sandbox *block, source, policy string, spell func(string) expr) {
	if strings.HasPrefix(policy, "on-failure:") {
		policy = "on-failure"
		d.note(sandbox, "%s: the limit on restarts is not carried over.", source)
	}
	if plain, isPlain := plainText(policy); isPlain && !slices.Contains([]string{"", "no", "always", "on-failure", "unless-stopped"}, plain) {
		d.note(sandbox, "%s: %q is no restart policy, so it is not carried over.", source, plain)
	} else if policy != "" && policy != "no" {
		sandbox.set("restart", spell(policy))
	}
}

func isSecretName(name string) bool {
	return name != "" && name[0] != '.' && !strings.ContainsFunc(name, func(r rune) bool { return !isNameCharacter(r) && r != '-' && r != '.' })
}

// holdsSecret reports whether a text has a secret's value in it. A shorter one would be found by chance.
func holdsSecret(text, secret string) bool {
	const shortest = 4
	return len(secret) >= shortest && strings.Contains(text, secret)
}

// withhold stands a secret block in for a value that must not be printed.
func (d *document) withhold(sandbox *block, source, name string) {
	if !isSecretName(name) {
		d.note(sandbox, "%s: %s looks like a secret, and cannot be a secret block's name, so it is not carried over.", source, name)
		return
	}
	sandbox.add("secret", name).set("from_env", literal(name))
	d.note(sandbox, "%s: %s looks like a secret, so its value is not written. Set $%[2]s for apply.", source, name)
}
