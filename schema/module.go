package schema

import (
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
)

// moduleCall is a module block. Its variables and outputs are evaluated one by one, so two modules can feed each other.
type moduleCall struct {
	repeatable
	source    *moduleSource
	home      *loader
	instances []*loader
	byKey     map[string]*loader

	collection *definition // for_each
	waits      *definition // needs what all that is in it must wait for
	whole      *definition // needs all that is in it
}

func (l *loader) declareModule(block *hcl.Block, source *moduleSource) {
	c := &moduleCall{repeatable: repeatable{Block: block, content: l.content(block.Body, source.arguments)}, source: source, home: l, byKey: map[string]*loader{}}
	name, at := modulePrefix+block.Labels[0], block.DefRange
	d := l.define(block.Type, block.Labels[0], at, func(s *scope) (cty.Value, bool) { return cty.NilVal, l.instantiateModule(c, s) })
	d.call, l.calls = c, append(l.calls, d)

	c.collection = l.unnamed(name+".for_each", at, func(s *scope) (cty.Value, bool) { return s.eval(c.content.Attributes["for_each"].Expr) })
	c.collection.derived = true
	c.waits = l.unnamed(name+".depends_on", at, func(s *scope) (cty.Value, bool) {
		ok := s.dependOn(c.content.Attributes["depends_on"]) && s.require(d, at)
		return cty.NilVal, ok && (l.caller == nil || s.require(l.caller.waits, at))
	})
	c.whole = l.unnamed(name, at, func(s *scope) (cty.Value, bool) {
		ok := s.require(d, at)
		for _, m := range c.instances {
			for _, resource := range m.resources {
				ok = s.require(resource, at) && ok
			}
			for _, nested := range m.calls {
				ok = s.require(nested.call.whole, at) && ok
			}
		}
		return cty.NilVal, ok
	})
}

func (l *loader) instantiateModule(c *moduleCall, s *scope) bool {
	if !l.named {
		s.Fail(&c.DefRange, "Invalid project", "The project block cannot refer to a module, whose names depend on it.")
		return false
	}
	x, address := l.expand(&c.repeatable, s), Address(s.owner.address)
	if !x.ok || x.size == 0 {
		for _, argument := range attributesInOrder(c.content.Attributes) {
			if c.source.variables[argument.Name] != nil {
				s.noInstance().eval(argument.Expr)
			}
		}
		if !c.source.checked {
			l.enter(c, address, cty.NilVal, true)
		}
		return x.ok
	}
	for index, instance := range x.indexes() {
		if l.instances > MaxInstances { // that has been reported
			return false
		}
		if len(l.loaders) > MaxModuleInstances || l.declarations > maxDeclarations {
			s.Fail(&c.DefRange, "Too many modules",
				"A configuration may have at most 10,000 instances of modules, with 500,000 blocks and locals in them. Split it into projects.")
			l.instances = MaxInstances + 1 // so that nothing is built
			return false
		}
		m := l.enter(c, address+Address(index), instance, false)
		c.instances, c.byKey[keyIn(index)] = append(c.instances, m), m
	}
	return true
}

// enter declares one instance of a module.
func (l *loader) enter(c *moduleCall, address Address, instance cty.Value, unused bool) *loader {
	m := &loader{
		evaluator: l.inside(newNamespace(address)), loading: l.loading, caller: c, instance: instance, blocks: c.source.blocks,
		variables: c.source.variables, outputs: map[string]*definition{},
	}
	m.unused, c.source.checked = unused, true
	for _, block := range m.blocks {
		m.declare(block)
	}
	l.loaders, l.declarations = append(l.loaders, m), l.declarations+len(m.blocks)+len(m.names["local"])
	return m
}

// declareArgument declares a module's variable, which only its module block can set.
func (l *loader) declareArgument(v *variable) {
	l.define("var", v.name, v.at, func(s *scope) (cty.Value, bool) {
		value, ok := s.defaultOf(v)
		argument := l.caller.content.Attributes[v.name]
		if s.dry || !ok || argument == nil && v.fallback == nil { // a missing one has been reported
			return cty.DynamicVal, false
		}
		if argument != nil {
			passed, ok := l.evalArgument(s, argument)
			if ok && (!passed.IsNull() || v.nullable || v.fallback == nil) {
				value, ok = s.conform(v, &given{source: string(l.module), at: argument.Expr.Range().Ptr(), value: passed})
			}
			if !ok {
				return cty.DynamicVal, false
			}
		}
		if v.sensitive {
			value = value.Mark(sensitive{})
		}
		return value, true
	}).derived = true
}

// evalArgument evaluates where the module block is written. path.module is absolute there, as the module has another folder.
func (l *loader) evalArgument(s *scope, argument *hcl.Attribute) (cty.Value, bool) {
	c, instance := l.caller, l.instance
	outer := s.inside(c.home.namespace).newScope(s.owner)
	outer.rootBase = l.argumentBase
	usesEach := slices.ContainsFunc(argument.Expr.Variables(), func(use hcl.Traversal) bool { return use.RootName() == "each" })
	if x := c.expansion; x.forEach && usesEach && !x.each.Type().IsSetType() { // a later pass may know more of each.value
		collection, key := s.current(c.collection), instance.GetAttr("key")
		if !outer.require(collection, argument.Range) {
			return cty.DynamicVal, false
		}
		if value, problems := hcl.Index(collection.value, key, nil); !problems.HasErrors() {
			instance = cty.ObjectVal(map[string]cty.Value{"key": key, "value": value})
		}
	}
	return c.expansion.bind(outer, instance).eval(argument.Expr)
}
