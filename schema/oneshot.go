package schema

import (
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// DefaultSandbox is the one that run means when it names none. It is bare unless it is declared.
const DefaultSandbox Address = "sandbox.default"

// Run names a sandbox to run once, and adds rules to it.
type Run struct {
	Address     Address
	Command     []string // replaces the entrypoint and the command
	Arguments   []string // follow the command
	Program     string   // the host path of a program that runs itself, which it may read even under a lock
	Dir         string   // absolute; where relative grants start
	Read, Write []string
	Hide        []string   // absolute paths
	Covered     []HostPath // declared reads to leave out, as Write holds them
	Learn       bool       // the sandbox need not be declared, and the rules must not be locked
	Allow       []string
	Env         []string // NAME=VALUE, or a name or pattern to pass on
	Image       string
	Set         []string // ATTRIBUTE=VALUE
}

// bareBlocks returns the blocks that a run needs and that the configuration lacks.
func (l *loader) bareBlocks(blocks hcl.Blocks, hasFiles bool) (bare hcl.Blocks) {
	if !hasFiles {
		name := &hclsyntax.Attribute{Name: "name", Expr: &hclsyntax.LiteralValueExpr{Val: cty.StringVal("default")}}
		bare = append(bare, &hcl.Block{Type: "project", Body: &hclsyntax.Body{Attributes: hclsyntax.Attributes{"name": name}}})
	}
	run := l.options.Run
	if run.Address.Module() != "" || run.Address.Kind() == KindModule {
		if run.Learn {
			l.Fail(nil, "Cannot learn into a module", "Its rules would change for all that use it. Learn in a sandbox of the root, and move the rules over.")
		}
		return bare
	}
	declared := slices.ContainsFunc(blocks.OfType(string(KindSandbox)), func(b *hcl.Block) bool { return b.Labels[0] == run.Address.Name() })
	if (run.Address == DefaultSandbox || run.Learn) && !declared {
		block := &hcl.Block{Type: string(KindSandbox), Labels: []string{run.Address.Name()}, Body: &hclsyntax.Body{}}
		l.declare(block)
		bare = append(bare, block)
	}
	return bare
}

// adjust applies the run's rules to the sandbox that it names. Lists add up, and a scalar replaces the file's.
func (l *loader) adjust(r *Resource) bool {
	run := l.options.Run
	if run == nil || r.Address != run.Address {
		return true
	}
	l.config.OneShot = r
	r.places = &places{block: r.places.block, fields: maps.Clone(r.places.fields)}
	s, ok := r.Spec.Sandbox, true
	give := func(flag, path string, value cty.Value) {
		if problem := setPath(r, path, value); problem != "" {
			l.Fail(nil, "Invalid "+flag, "%s", problem)
			ok = false
		}
	}
	for _, entry := range run.Env { // not through cty, which would normalise the text
		if name, value, assigns := strings.Cut(entry, "="); assigns {
			merge(reflect.ValueOf(&s.Env).Elem(), reflect.ValueOf(map[string]string{name: value}), false)
		} else {
			s.PassEnv = SortSet(append(s.PassEnv, name))
		}
	}
	reads, writes, lists := s.Filesystem.Read, s.Filesystem.Write, s.Filesystem.List
	reads = slices.DeleteFunc(slices.Clone(reads), func(path HostPath) bool { return slices.Contains(run.Covered, path) })
	s.Filesystem.Read, s.Filesystem.Write, s.Filesystem.List = nil, nil, nil
	for _, assignment := range run.Set {
		path, text, assigns := strings.Cut(assignment, "=")
		value := cty.StringVal(text)
		if strings.HasPrefix(text, "[") && checkNesting([]byte(text), "-set", hclsyntax.LexExpression) == nil {
			if list, problems := hclsyntax.ParseExpression([]byte(text), "-set", hcl.InitialPos); !problems.HasErrors() {
				value, _ = list.Value(nil)
			}
		}
		if !assigns || !value.IsWhollyKnown() {
			l.Fail(nil, "Invalid -set", `Write ATTRIBUTE=VALUE, as in limits.memory=256m or 'filesystem.hide=[".env"]'.`)
			return false
		}
		give("-set "+path, path, value)
	}
	s.Filesystem.Read = SortSet(append(reads, run.fromDir(run.Read, s.Filesystem.Read)...))
	s.Filesystem.Write = SortSet(append(writes, run.fromDir(run.Write, s.Filesystem.Write)...))
	s.Filesystem.List = SortSet(append(lists, run.fromDir(nil, s.Filesystem.List)...))
	for _, path := range run.Hide {
		s.Filesystem.Hide = SortSet(append(s.Filesystem.Hide, Pattern(path)))
	}
	for _, rule := range run.Allow {
		give("-allow", "network.allow", cty.StringVal(rule))
	}
	if run.Image != "" {
		give("-image", "image", cty.StringVal(run.Image))
	}
	if len(run.Command) > 0 {
		s.Entrypoint, s.Command = []string{}, run.Command
	}
	if len(run.Arguments) > 0 && len(s.Entrypoint)+len(s.Command) == 0 {
		l.Fail(r.Where("", ""), "No command", "%s is given arguments, so it must name its command.", r.Address)
		return false
	} else if len(run.Arguments) > 0 {
		s.Command = slices.Concat(s.Command, run.Arguments)
	}
	if run.Program != "" {
		s.Filesystem.Read = SortSet(append(s.Filesystem.Read, HostPath(run.Program)))
	}
	return l.checkAgain(r) && ok
}

// checkAgain checks a sandbox whose rules have been added to.
func (l *loader) checkAgain(r *Resource) bool {
	s, ok := r.Spec.Sandbox, true
	for prefix, part := range map[string]checker{"": s, "limits.": &s.Limits, "network.": &s.Network, "privileges.": &s.Privileges} {
		checked := review{report: l.Report, content: &hcl.BodyContent{}, prefix: prefix, places: r.places}
		part.check(&checked)
		ok = ok && !checked.failed
	}
	return ok
}

// fromDir anchors the grants of flags.
func (run *Run) fromDir(named []string, set []HostPath) []HostPath {
	for _, text := range named {
		set = append(set, cleanHostPath(filepath.ToSlash(text)))
	}
	for i, path := range set {
		if !path.inHome() {
			set[i] = HostPath(Anchors{Dir: run.Dir}.Abs(path))
		}
	}
	return set
}

// setPath sets one attribute of a sandbox, or returns why it cannot.
func setPath(r *Resource, path string, value cty.Value) (problem string) {
	target, rest := r.Spec.contents(), path
	for {
		name, after, _ := strings.Cut(rest, ".")
		f := fieldNamed(target.Type(), name)
		if f == nil || f.computed {
			return "There is no attribute " + name + "." + DidYouMean(name, settable(target.Type()))
		}
		target, rest = target.Field(f.index), after
		switch kind := f.typ.Kind(); {
		case kind == reflect.Struct && rest != "":
			continue
		case f.blockType() != nil, f.ref == KindNetwork, f.ref == KindImage && value.Type() == cty.String && IsImageAddress(value.AsString()):
			return path + " can be set only in the configuration."
		case kind == reflect.Map && rest != "":
			value = cty.ObjectVal(map[string]cty.Value{rest: value})
		case rest != "":
			return name + " has no parts."
		case kind == reflect.Slice && !isList(value.Type()):
			value = cty.TupleVal([]cty.Value{value})
		}
		given := reflect.New(f.typ).Elem()
		if err := set(given, value); err != nil {
			return Sentence(err)
		}
		merge(target, given, f.set)
		r.places.fields[path] = hcl.Range{}
		return ""
	}
}

func merge(target, given reflect.Value, isSet bool) {
	switch {
	case isSet:
		target.Set(reflect.AppendSlice(target, given))
		sortSet(target)
	case target.Kind() == reflect.Map && !target.IsNil():
		for key, value := range given.Seq2() {
			target.SetMapIndex(key, value)
		}
	default:
		target.Set(given)
	}
}

// requireOneShot fails unless the run has found its sandbox.
func (l *loader) requireOneShot() {
	var names []string
	for _, r := range l.config.Resources {
		if r.Spec.Sandbox != nil {
			names = append(names, string(r.Address))
		}
	}
	if address := l.options.Run.Address; l.config.OneShot == nil && !l.Diagnostics.HasErrors() {
		l.Fail(nil, "No such sandbox", "There is no %s.%s A command goes after --.", address, DidYouMean(string(address), names))
	}
}
