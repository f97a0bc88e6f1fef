package dockerfile

import (
	"errors"
	"strings"
)

// stage is a FROM and what follows it.
type stage struct {
	index int
	name  string // in lower case
	from  *instruction
	body  []*instruction

	visited  bool
	platform string
	scope    *scope // at its end
}

// split sorts the instructions into stages, and declares the ARGs that come before the first.
func (p *pinner) split() error {
	p.globals = p.platformArgs()
	for _, i := range p.file.instructions {
		switch {
		case i.keyword == "FROM":
			next := &stage{index: len(p.stages), from: i}
			parts := words(i.rest, p.file.escape)
			if len(parts) == 3 && strings.EqualFold(parts[1], "AS") {
				next.name = strings.ToLower(parts[2])
			} else if len(parts) != 1 {
				return p.at(i.first, errors.New("write FROM IMAGE, or FROM IMAGE AS NAME"))
			}
			p.stages = append(p.stages, next)
		case len(p.stages) > 0:
			last := p.stages[len(p.stages)-1]
			last.body = append(last.body, i)
		case i.keyword == "ARG":
			p.globals = p.declareArgs(i, p.globals, false)
		default:
			return p.at(i.first, errors.New("only ARG can come before the first FROM"))
		}
	}
	if len(p.stages) == 0 {
		return p.at(0, errors.New("there is no FROM"))
	}
	return nil
}

// platformArgs declares the arguments that the builder defines by itself.
func (p *pinner) platformArgs() (args *scope) {
	target := p.NativePlatform
	if p.Platform != "" {
		target = constant(p.Platform)
	}
	for prefix, platform := range map[string]func() (string, error){"BUILD": p.NativePlatform, "TARGET": target} {
		args = args.with(prefix+"PLATFORM", platform)
		for n, part := range []string{"OS", "ARCH", "VARIANT"} {
			args = args.with(prefix+part, func() (string, error) {
				whole, err := platform()
				return strings.Split(whole+"//", "/")[n], err
			})
		}
	}
	for name, value := range p.Args {
		if args.find(name) != nil {
			args = args.with(name, constant(value))
		}
	}
	return args
}

func constant(value string) func() (string, error) {
	return func() (string, error) { return value, nil }
}

func (p *pinner) later(word string, known *scope, inStage bool) func() (string, error) {
	return func() (string, error) {
		return expander{scope: known, escape: p.file.escape, inStage: inStage}.expand(word)
	}
}

func (p *pinner) declareArgs(i *instruction, known *scope, inStage bool) *scope {
	for _, word := range words(i.rest, p.file.escape) {
		name, fallback, hasFallback := strings.Cut(word, "=")
		if given, isGiven := p.Args[name]; isGiven {
			known = known.with(name, constant(given))
		} else if hasFallback {
			known = known.with(name, p.later(fallback, known, inStage))
		} else if global := p.globals.find(name); global != nil {
			known = known.with(name, global.value)
		}
	}
	return known
}

func (p *pinner) declareEnv(i *instruction, before *scope) *scope {
	if name, value := cutWord(i.rest, p.file.escape); !strings.Contains(name, "=") {
		return before.with(name, p.later(value, before, true))
	}
	known := before
	for _, word := range words(i.rest, p.file.escape) {
		name, value, _ := strings.Cut(word, "=")
		known = known.with(name, p.later(value, before, true))
	}
	return known
}

// stageNamed returns the last of some stages to have a name, or nil.
func stageNamed(stages []*stage, name string) (found *stage) {
	for _, candidate := range stages {
		if name != "" && candidate.name == strings.ToLower(name) {
			found = candidate
		}
	}
	return found
}
