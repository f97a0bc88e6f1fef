package convert

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/sandform/sandform/internal/secretlike"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// service is one service on its way to a sandbox block. What none of its methods reads is named as not carried over.
type service struct {
	*composeFile
	*node
	name     string
	block    *block
	replicas string
}

func (s *service) convert() error {
	if s.block.label != s.name {
		s.note(s.block, "%s is now called %s, also by its peers.", s.path, s.block.label)
	}
	s.count()
	s.image()
	s.command("entrypoint")
	s.command("command")
	user := s.user()
	s.block.set("workdir", s.optional(s.at("working_dir").text()))
	if err := s.environment(); err != nil {
		return err
	}
	s.block.set("labels", s.mapping(s.at("labels")))
	s.lifetime()
	s.block.set("oci_runtime", s.optional(s.at("runtime").text()))
	s.dependencies()
	s.secrets()
	s.block.only("filesystem").set("writable_root", s.unless(s.at("read_only")))
	s.mounts()
	s.network()
	s.limits()
	s.privileges(user)
	s.health()

	s.at("init").dismiss()   // the helper is always the first process
	s.at("expose").dismiss() // it opens nothing; peers reach every port
	s.at("tty").dismissIf("false")
	s.at("stdin_open").dismissIf("false")
	s.noteUnread(s.block, s.node)
	return nil
}

// lose names a part as not carried over, and says why.
func (s *service) lose(n *node, why string) {
	n.dismiss()
	s.note(s.block, "%s is not carried over: %s.", n.path, why)
}

// when spells a flag that is off by default, and unless its opposite. Each is empty where it would be false.
func (s *service) when(flag *node) expr {
	switch text := flag.text(); strings.ToLower(text) {
	case "", "false", "no", "n", "off":
		return ""
	case "true", "yes", "y", "on":
		return "true"
	default:
		return expr(fmt.Sprintf(`contains(["true", "yes", "y", "on"], lower(%s))`, s.expr(text)))
	}
}

func (s *service) unless(flag *node) expr {
	switch on := s.when(flag); on {
	case "":
		return "true"
	case "true":
		return ""
	default:
		return "!" + on
	}
}

// number spells a count bare where it is one.
func (s *service) number(text string) expr {
	if value, err := strconv.ParseFloat(text, 64); err == nil && !math.IsInf(value, 0) && !math.IsNaN(value) {
		return expr(strconv.FormatFloat(value, 'f', -1, 64))
	}
	return s.optional(text)
}

func (s *service) mapping(n *node) expr {
	entries := map[string]expr{}
	for key, value := range n.pairs() {
		if key == "" || strings.HasPrefix(key, schema.LabelPrefix) || strings.Contains(key, "$") {
			s.note(s.block, "%s: %q is not carried over, as that name is reserved or has a variable.", n.path, key)
		} else {
			entries[key] = s.expr(*cmp.Or(value, new("")))
		}
	}
	return mapOf(entries)
}

// count also keeps a service with profiles off until one of them is named.
func (s *service) count() {
	s.at("deploy", "mode").dismissIf("replicated")
	s.replicas = cmp.Or(s.at("deploy", "replicas").text(), s.at("scale").text(), "1")
	if profiles := s.at("profiles").texts(); len(profiles) > 0 {
		s.block.set("count", expr(fmt.Sprintf(`length(setintersection(split(",", %s), %s)) > 0 ? %s : 0`,
			s.expr("${COMPOSE_PROFILES:-}"), listOf(s.exprs(append(profiles, "*"))), s.number(s.replicas))))
	} else if s.replicas != "1" {
		s.block.set("count", s.number(s.replicas))
	}
}

func (s *service) image() {
	build := s.at("build")
	context := cmp.Or(build.at("context").peek(), build.peek(), ".")
	switch {
	case build.isNull():
	case strings.Contains(context, "://") || strings.HasPrefix(context, "git@"):
		s.lose(build, "a context must be a local folder")
	case build.at("dockerfile_inline") != nil:
		s.lose(build, "save dockerfile_inline as a file")
	default:
		s.build(build, context)
		return
	}
	if s.at("image").isNull() {
		s.note(s.block, "%s has no image, so one of Compose's naming stands in.", s.path)
	}
	image := cmp.Or(s.at("image").text(), s.projectName+"-"+strings.ToLower(s.name))
	if schema.IsImageAddress(image) { // it would be taken for a block
		image += ":latest"
	}
	s.block.set("image", s.expr(image))
}

func (s *service) build(build *node, context string) {
	image, _ := s.declare("image", s.name)
	s.block.set("image", image.reference())
	image.set("platform", s.optional(s.at("platform").text()))
	image.set("labels", s.mapping(build.at("labels")))
	if s.at("image") != nil {
		s.lose(s.at("image"), "a built image has a tag of Sandform's; set push to publish it")
	}
	b := image.only("build")
	build.text()
	build.at("context").dismiss()
	b.set("context", s.hostPath(context))
	if file := build.at("dockerfile").text(); file != "Dockerfile" {
		b.set("dockerfile", s.optional(file))
	}
	b.set("args", s.buildArguments(build.at("args")))
	b.set("target", s.optional(build.at("target").text()))
	if build.at("network").dismissIf("none", "default"); build.at("network").peek() != "none" {
		b.set("network", "true")
	}
}

// buildArguments leaves out one with no value while its variable is empty, so that the Dockerfile's default holds.
func (s *service) buildArguments(n *node) expr {
	given, passed := map[string]expr{}, map[string]expr{}
	for name, value := range n.pairs() {
		if value != nil {
			given[name] = s.expr(*value)
		} else {
			passed[name] = s.expr("${" + name + ":-}")
		}
	}
	if len(passed) == 0 {
		return mapOf(given)
	}
	set := "{ for name, value in " + mapOf(passed) + ` : name => value if value != "" }`
	if len(given) == 0 {
		return set
	}
	return "merge(" + mapOf(given) + ", " + set + ")"
}

func (s *service) command(name string) {
	n := s.at(name)
	if n.isNull() {
		return
	} else if !n.isScalar() {
		s.block.set(name, listOf(s.exprs(n.texts())))
		return
	}
	words, rest, closed := wordsOf(n.text())
	if !closed {
		s.lose(n, "it has a quote that nothing closes")
		return
	} else if rest != "" {
		s.note(s.block, "%s ends at its %s, as it does for Compose, which runs no shell.", n.path, rest[:1])
	}
	items, nested := []expr{}, false
	for _, w := range words {
		item := s.expr(w.text)
		if w.splits {
			item, nested = `compact(split(" ", `+item+"))", true
		}
		items = append(items, item)
	}
	if nested {
		s.block.set(name, "flatten("+listOf(items)+")")
	} else {
		s.block.set(name, listOf(items))
	}
}

// user returns the user as it is when no variable is set.
func (s *service) user() schema.User {
	user := s.at("user").text()
	if user == "" {
		user = "root"
		s.note(s.project, `Compose runs an image as root unless the image names a user. Where it does, remove user = "root" and the capabilities.`)
	}
	s.block.set("user", s.expr(user))
	return schema.User(usualValue(user))
}

func (s *service) environment() error {
	values, fromFile := map[string]*string{}, map[string]string{}
	for _, file := range s.at("env_file").list() {
		written := cmp.Or(file.text(), file.at("path").text())
		path, isPlain := plainText(written)
		if !filepath.IsAbs(path) {
			path = filepath.Join(s.dir, path)
		}
		read, err := readEnvFile(path, file.at("format").text() == "raw")
		switch required := file.at("required").text() != "false"; {
		case !isPlain:
			s.lose(file, "its path has a variable")
		case errors.Is(err, fs.ErrNotExist) && required:
			s.lose(file, written+" does not exist")
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return err
		default:
			s.note(s.block, "%s: the values of %s are written into env, and the file is not read again.", s.path, written)
		}
		for name, value := range read {
			if values[name], fromFile[name] = value, written; value != nil {
				s.survey(*value)
			}
		}
	}
	for name, value := range s.at("environment").pairs() {
		values[name], fromFile[name] = value, ""
	}

	var secrets []string // of the files, which are often kept out of git
	isSecret := func(name string) bool {
		return fromFile[name] != "" && values[name] != nil && secretlike.Possibly(name, usualValue(*values[name])) && !isReference(*values[name])
	}
	for name, value := range values {
		if isSecret(name) {
			secrets = append(secrets, usualValue(*value))
		}
	}
	env, passed := map[string]expr{}, []expr{}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		switch value := values[name]; {
		case name == "" || strings.Contains(name, "$") || value == nil && !isPattern(name):
			s.note(s.block, "%s: the variable %q is not carried over, as its name cannot be written.", s.path, name)
		case value == nil:
			passed = append(passed, literal(name))
		case isSecret(name), fromFile[name] != "" && slices.ContainsFunc(secrets, func(secret string) bool { return holdsSecret(usualValue(*value), secret) }):
			s.withhold(s.block, fromFile[name], name)
		case secretlike.Likely(name, "some value"), secretlike.Likely("", filledIn(*value)):
			env[name] = s.exprIn(*value, inSecret)
		default:
			env[name] = s.exprIn(*value, inEnv)
		}
	}
	s.block.set("env", mapOf(env))
	s.block.setList("pass_env", passed)
	return nil
}

func isReference(text string) bool {
	reference, found := referenceAt(text)
	return found && reference.text == text && reference.operator == 0
}

func (s *service) lifetime() {
	policy := s.at("restart").text()
	if deployed := s.at("deploy", "restart_policy"); deployed != nil {
		policy = cmp.Or(deployed.at("condition").text(), "any")
		policy = cmp.Or(map[string]string{"any": "always", "none": "no"}[policy], policy)
	}
	s.restart(s.block, s.path, policy, s.expr)
	grace := s.at("stop_grace_period").text()
	if length, err := time.ParseDuration(grace); err == nil {
		grace = (length / time.Second * time.Second).String()
	}
	s.block.set("stop_timeout", s.optional(grace))
}

// dependencies are all waited for until they are healthy, which is no weaker than service_started.
func (s *service) dependencies() {
	var needs []expr
	for name, dependency := range s.at("depends_on").entries() {
		if s.model.at("services", name) == nil {
			s.note(s.block, "%s depends on %s, which is no service.", s.path, name)
			dependency.dismiss()
			continue
		}
		other, _ := s.declare("sandbox", name)
		needs = append(needs, other.reference())
		dependency.at("required").dismiss()
		dependency.at("restart").dismissIf("false")
		if condition := dependency.at("condition"); condition.text() == "service_completed_successfully" {
			s.lose(condition, "it waits until that is ready, not until it has ended")
		}
	}
	for _, link := range s.at("links").list() {
		if name, _, aliased := strings.Cut(link.text(), ":"); s.model.at("services", name) != nil {
			other, _ := s.declare("sandbox", name)
			if needs = append(needs, other.reference()); aliased {
				s.note(s.block, "%s: the alias is not carried over.", link.path)
			}
		}
	}
	s.block.setList("depends_on", schema.SortSet(needs))
}

func (s *service) limits() {
	// Zero and less mean no limit.
	bounded := func(names ...*node) (text string) {
		for _, n := range names {
			if value, err := strconv.ParseFloat(n.text(), 64); err != nil || value > 0 {
				text = cmp.Or(text, n.peek())
			}
		}
		return text
	}
	deployed := s.at("deploy", "resources", "limits")
	memory, pids := bounded(deployed.at("memory"), s.at("mem_limit")), bounded(deployed.at("pids"), s.at("pids_limit"))
	l := limits{memory: s.optional(memory), cpus: s.number(bounded(deployed.at("cpus"), s.at("cpus"))), pids: s.number(pids)}
	total := s.at("memswap_limit")
	size, sizeErr := units.RAMInBytes(memory)
	both, bothErr := units.RAMInBytes(total.peek())
	if sizeErr == nil {
		l.memory = literal(schema.Bytes(size).String())
	}
	if total.dismissIf("0"); total == nil || total.peek() == "0" {
		l.swap = l.memory // Docker's default
	} else if sizeErr == nil && bothErr == nil && both >= size {
		total.dismiss()
		l.swap = literal(schema.Bytes(both - size).String())
	}
	s.bound(s.block, s.path, l)
}

func (s *service) privileges(user schema.User) {
	names := func(n *node) (names []string) {
		for _, item := range n.list() {
			if name, isPlain := plainText(item.text()); isPlain {
				names = append(names, name)
			} else {
				s.lose(item, "it has a variable")
			}
		}
		return names
	}
	added := names(s.at("cap_add"))
	s.grantCapabilities(s.block, s.path, user, sandbox.EffectiveCapabilities(added, names(s.at("cap_drop"))), len(added) > 0)
	b := s.block.only("privileges")
	privileged := s.when(s.at("privileged"))
	b.set("privileged", privileged)
	var devices []expr
	for _, device := range s.at("devices").list() {
		text := device.peek()
		if source := device.at("source").peek(); source != "" {
			text = source + ":" + cmp.Or(device.at("target").peek(), source) + ":" + cmp.Or(device.at("permissions").peek(), "rwm")
		}
		if strings.HasPrefix(text, "/") || strings.HasPrefix(text, "$") {
			device.dismiss()
			devices = append(devices, s.expr(text))
		}
	}
	b.setList("devices", devices)
	seccomp := ""
	for _, option := range s.at("security_opt").list() {
		option.dismissIf("no-new-privileges", "no-new-privileges:true", "no-new-privileges=true")
		if profile, found := strings.CutPrefix(option.peek(), "seccomp"); found && len(profile) > 1 && privileged == "" {
			seccomp = option.text()[len("seccomp="):]
		}
	}
	if seccomp == schema.SeccompUnconfined {
		b.set("seccomp", literal(seccomp))
	} else if seccomp != "" && seccomp != "builtin" {
		b.set("seccomp", s.hostPath(seccomp))
	}
	b.set("sysctls", s.mapping(s.at("sysctls")))
}

func (s *service) health() {
	check := s.at("healthcheck")
	test := check.at("test").texts()
	if check.at("test").isScalar() {
		test = []string{"CMD-SHELL", test[0]}
	}
	switch {
	case check.isNull():
		return
	case s.when(check.at("disable")) != "" || len(test) > 0 && test[0] == "NONE":
		s.lose(check, "an image's own check cannot be turned off")
		return
	case len(test) < 2:
		s.lose(check, "a health block needs its own command")
		return
	case test[0] == "CMD-SHELL":
		test = []string{"CMD", "/bin/sh", "-c", test[1]}
	}
	// Zero means Docker's default.
	setting := func(name, fallback string) string {
		if text := check.at(name).text(); strings.Trim(text, "0smh") != "" {
			return text
		}
		return fallback
	}
	b := s.block.only("health")
	b.set("command", listOf(s.exprs(test[1:])))
	b.set("interval", s.expr(setting("interval", "30s")))
	b.set("timeout", s.expr(setting("timeout", "30s")))
	b.set("retries", s.number(setting("retries", "3")))
	b.set("start_period", s.optional(setting("start_period", "")))
}
