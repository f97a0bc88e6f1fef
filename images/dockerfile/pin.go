package dockerfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Image is an image that a Dockerfile uses. An empty Platform is the builder's own.
type Image struct{ Ref, Platform string }

// Options say how the Dockerfile will be built.
type Options struct {
	Args     map[string]string
	Target   string // empty for the last stage
	Platform string // empty for the builder's own
	Network  bool
	// NativePlatform returns the builder's own. It is asked only when an image's name depends on it.
	NativePlatform func() (string, error)
	// Resolve returns the reference to put in an image's place.
	Resolve func(Image) (string, error)
}

type pinner struct {
	Options
	path    string
	file    *file
	globals *scope
	stages  []*stage
}

// Pin returns a Dockerfile in which every image that the target needs has been replaced.
// Without Network, it refuses the instructions that would reach one. Errors start with path and a line.
func Pin(path string, text []byte, options Options) ([]byte, error) {
	p := &pinner{Options: options, path: path, file: parse(string(text))}
	if _, found := options.Args["BUILDKIT_SYNTAX"]; found {
		return nil, errors.New("BUILDKIT_SYNTAX in args cannot be pinned; put a # syntax= line in the Dockerfile")
	}
	if err := p.split(); err != nil {
		return nil, err
	}
	target := p.stages[len(p.stages)-1]
	if options.Target != "" {
		if target = stageNamed(p.stages, options.Target); target == nil {
			return nil, fmt.Errorf("%s has no stage %q to be the target", path, options.Target)
		}
	}
	if err := p.visit(target); err != nil {
		return nil, err
	}
	if frontend, more := cutWord(p.file.syntax, p.file.escape); frontend != "" {
		pinned, err := p.Resolve(Image{Ref: frontend})
		if err != nil {
			return nil, p.at(p.file.syntaxLine, err)
		}
		p.file.lines[p.file.syntaxLine] = strings.TrimSpace("# syntax=" + pinned + " " + more)
	}
	return []byte(p.file.text()), nil
}

// locatedError says where in a Dockerfile something is wrong.
type locatedError struct {
	path string
	line int
	err  error
}

func (e *locatedError) Error() string { return fmt.Sprintf("%s:%d: %v", e.path, e.line, e.err) }
func (e *locatedError) Unwrap() error { return e.err }

func (p *pinner) at(index int, err error) error {
	if located := (*locatedError)(nil); err == nil || errors.As(err, &located) {
		return err
	}
	return &locatedError{p.path, index + 1, err}
}

// visit pins a stage and those that it needs. The builder skips the others too.
func (p *pinner) visit(s *stage) error {
	if s.visited {
		return nil
	}
	s.visited = true
	if err := p.pinFrom(s); err != nil {
		return p.at(s.from.first, err)
	}
	for _, i := range s.body {
		var err error
		switch i.keyword {
		case "ARG":
			s.scope = p.declareArgs(i, s.scope, true)
		case "ENV":
			s.scope = p.declareEnv(i, s.scope)
		case "COPY", "RUN":
			err = p.pinFlags(s, i)
		}
		if err == nil && !p.Network {
			err = p.checkOffline(s, i.trigger(p.file.escape))
		}
		if err != nil {
			return p.at(i.first, err)
		}
	}
	return nil
}

func (p *pinner) pinFrom(s *stage) error {
	word, alias := cutWord(s.from.rest, p.file.escape)
	name, err := p.later(word, p.globals, false)()
	if err != nil {
		return err
	}
	if name == "" {
		return fmt.Errorf("%s is empty; set it in args", word)
	}
	if parent := stageNamed(p.stages[:s.index], name); parent != nil {
		err = p.visit(parent)
		s.platform, s.scope = parent.platform, parent.scope
	} else if s.platform, err = p.platformOf(s.from); err == nil && name != "scratch" {
		name, err = p.Resolve(Image{name, s.platform})
	}
	s.from.rest, s.from.edited = strings.TrimSpace(name+" "+alias), name != word
	return err
}

func (p *pinner) platformOf(from *instruction) (string, error) {
	for _, flag := range from.flags {
		value, found := strings.CutPrefix(flag, "--platform=")
		if !found {
			continue
		}
		// The usual two are known without asking the builder.
		switch variable := strings.Trim(value, `"{}$`); {
		case variable == "BUILDPLATFORM" && p.Args[variable] == "":
			return "", nil
		case variable == "TARGETPLATFORM" && p.Args[variable] == "":
			return p.Platform, nil
		}
		return p.later(value, p.globals, false)()
	}
	return p.Platform, nil
}

// pinFlags pins --from=IMAGE and --mount=from=IMAGE.
func (p *pinner) pinFlags(s *stage, i *instruction) error {
	for n, flag := range i.flags {
		var err error
		if source, found := strings.CutPrefix(flag, "--from="); found {
			source, err = p.pinSource(s, source)
			i.flags[n] = "--from=" + source
		} else if mount, found := strings.CutPrefix(flag, "--mount="); found {
			mount, err = p.pinMount(s, mount)
			i.flags[n] = "--mount=" + mount
		}
		if err != nil {
			return err
		}
		i.edited = i.edited || i.flags[n] != flag
	}
	return nil
}

func (p *pinner) pinMount(s *stage, mount string) (string, error) {
	fields := strings.Split(mount, ",")
	for n, field := range fields {
		key, value, _ := strings.Cut(field, "=")
		source := strings.Trim(value, `"'`)
		if !strings.EqualFold(strings.Trim(key, `"'`), "from") || source == "" {
			continue
		}
		pinned, err := p.pinSource(s, source)
		if err != nil {
			return "", err
		}
		fields[n] = key + "=" + strings.Replace(value, source, pinned, 1)
	}
	return strings.Join(fields, ","), nil
}

func (p *pinner) pinSource(s *stage, word string) (string, error) {
	name, err := p.later(word, s.scope, true)()
	if err != nil || name == "" || name == "scratch" {
		return name, err
	}
	if index, err := strconv.Atoi(name); err == nil {
		if index < 0 || index >= len(p.stages) {
			return "", fmt.Errorf("there is no stage %d", index)
		}
		return name, p.visit(p.stages[index])
	}
	if source := stageNamed(p.stages, name); source != nil {
		return name, p.visit(source)
	}
	return p.Resolve(Image{name, p.Platform})
}

// checkOffline refuses what the builder would fetch even when RUN has no network.
func (p *pinner) checkOffline(s *stage, i *instruction) error {
	const remedy = "set network = true in the build block"
	if i.keyword == "RUN" && slices.ContainsFunc(i.flags, func(flag string) bool {
		return strings.HasPrefix(flag, "--network=") && strings.Contains(flag, "host")
	}) {
		return errors.New("RUN asks for the host's network, and this build has none; " + remedy)
	}
	if i.keyword != "ADD" {
		return nil
	}
	var paths []string
	if json.Unmarshal([]byte(i.rest), &paths) != nil {
		paths = strings.Fields(i.rest)
	}
	for _, word := range paths[:max(len(paths)-1, 0)] {
		source, err := p.later(word, s.scope, true)()
		if err != nil {
			return fmt.Errorf("ADD %s might use the network, as %w; use COPY, or %s", word, err, remedy)
		}
		if isRemote(source) {
			return fmt.Errorf("ADD %s needs the network, and this build has none; %s", word, remedy)
		}
	}
	return nil
}

// isRemote knows URLs, and the two short forms of a Git repository.
func isRemote(source string) bool {
	host, _, hasColon := strings.Cut(source, ":")
	return strings.Contains(source, "://") || strings.HasPrefix(source, "github.com/") ||
		hasColon && strings.Contains(host, "@") && !strings.Contains(host, "/")
}
