package convert

import (
	"cmp"
	"path"
	"path/filepath"
	"strings"

	"github.com/docker/go-units"

	"github.com/sandform/sandform/schema"
)

func (s *service) mounts() {
	for _, m := range s.at("volumes").list() {
		s.volume(m)
	}
	for _, m := range s.at("tmpfs").list() {
		parts, size := splitOutside(m.text(), ':'), ""
		for option := range strings.SplitSeq(strings.Join(parts[1:], ":"), ",") {
			if value, found := strings.CutPrefix(option, "size="); found {
				size = value
			} else if option != "" && option != "rw" && option != "exec" && option != "nosuid" && option != "nodev" {
				s.note(s.block, "%s: the option %s is not carried over.", m.path, option)
			}
		}
		s.tmpfs(m, parts[0], size)
	}
	for _, use := range s.at("configs").list() {
		name := cmp.Or(use.text(), use.at("source").text())
		s.file(use, s.definition("configs", name), path.Join("/", cmp.Or(use.at("target").text(), name)))
	}
}

func (s *service) mountAt(m *node, target, attribute string, value func() expr, writable expr) {
	if !strings.HasPrefix(target, "/") && !strings.HasPrefix(target, "$") {
		s.lose(m, "its target is not an absolute path")
		return
	}
	s.mount(s.block, m.path, usualValue(target), func() expr { return s.expr(target) }, attribute, value, writable)
}

func (s *service) tmpfs(m *node, target, size string) {
	s.mountAt(m, target, "tmpfs", func() expr {
		if bytes, err := units.RAMInBytes(size); err == nil && bytes > 0 {
			return literal(schema.Bytes(bytes).String())
		} else if _, isPlain := plainText(size); isPlain { // none, or a share of the host's memory
			return unsizedTmpfs
		}
		return s.expr(size)
	}, "")
}

func (s *service) volume(m *node) {
	kind, source, target, writable := m.at("type").peek(), m.at("source").peek(), m.at("target").peek(), expr("true")
	if m.isScalar() { // Compose leaves one that it cannot take apart as it is
		parts := splitOutside(m.text(), ':')
		if kind, target = "volume", parts[0]; len(parts) > 1 {
			source, target = parts[0], parts[1]
		}
		if len(parts) > 2 && strings.Contains(","+parts[2]+",", ",ro,") {
			writable = ""
		}
	} else if kind == "bind" || kind == "volume" || kind == "tmpfs" {
		for _, read := range []*node{m.at("type"), m.at("source"), m.at("target"), m.at("consistency"), m.at("bind", "create_host_path")} {
			read.dismiss()
		}
		m.at("bind", "propagation").dismissIf("rprivate")
		writable = s.unless(m.at("read_only"))
	}
	if writable == "true" && strings.Contains(s.written, ":"+target+":$") { // Compose prints no trace of it
		s.note(s.block, "%s: a variable in its mode is not carried over, so it is writable.", m.path)
	}
	// With a variable in it, Compose could not tell a path from a name.
	name := usualValue(source)
	_, isPlain := plainText(source)
	switch isVolume := s.model.at("volumes", name) != nil; {
	case source == "" && strings.HasPrefix(target, "$"):
		s.lose(m, "a variable may hold all its parts")
	case kind == "tmpfs":
		if writable != "true" {
			s.lose(m.at("read_only"), "a tmpfs is always writable")
		}
		s.tmpfs(m, target, m.at("tmpfs", "size").text())
	case kind == "bind" || kind == "volume" && !isPlain && !isVolume:
		if writable != "" && (filepath.Clean(name) == "." || name == s.dir || name == "${PWD}" || name == "$PWD") {
			s.note(s.block, "%s writes to the configuration's own folder, which plan refuses. "+
				"Keep the configuration in .sandform/, and start its paths with ../.", m.path)
		}
		s.mountAt(m, target, "source", func() expr { return s.hostPath(source) }, writable)
	case kind == "volume" && source == "":
		if replicas := usualValue(s.replicas); replicas != "0" && replicas != "1" {
			s.note(s.block, "%s: the replicas now share one volume, where each had its own.", m.path)
		}
		s.mountAt(m, target, "volume", func() expr { return s.anonymousVolume(s.name + strings.ReplaceAll(usualValue(target), "/", "-")) }, writable)
	case kind == "volume":
		if !isPlain {
			s.note(s.block, "%s: the variable in its source is not carried over.", m.path)
		}
		s.mountAt(m, target, "volume", func() expr { return s.resource("volume", name).reference() }, writable)
	}
}

// file mounts a secret or a config that is a host file, as Compose does.
func (s *service) file(use, definition *node, target string) {
	if source := definition.at("file").text(); source != "" {
		s.mountAt(use, target, "source", func() expr { return s.hostPath(source) }, "")
		return
	}
	definition.dismiss()
	s.lose(use, "only a file can be mounted there")
}

func (s *service) secrets() {
	for _, use := range s.at("secrets").list() {
		source := cmp.Or(use.text(), use.at("source").text())
		definition, target := s.definition("secrets", source), cmp.Or(use.at("target").text(), source)
		if !path.IsAbs(target) {
			target = path.Join(schema.SecretsDir, target)
		}
		folder, name := path.Split(target)
		switch file, variable := definition.at("file").text(), definition.at("environment").text(); {
		case folder != schema.SecretsDir+"/" || !isSecretName(name):
			s.file(use, definition, target)
		case file == "" && variable == "":
			definition.dismiss()
			s.lose(use, "a secret comes from a file or a variable")
		default:
			b := s.block.add("secret", name)
			if file != "" {
				b.set("from_file", s.hostPath(file))
			} else {
				b.set("from_env", s.expr(variable))
			}
			b.set("as", `"file"`)
		}
	}
}
