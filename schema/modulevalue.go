package schema

import (
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// pick is what one expression uses of a module block, so that it waits for no more than that.
type pick struct {
	call      *moduleCall
	at        hcl.Range
	outputs   []string
	instances []*loader
	every     bool // every instance
	failed    bool
}

// projection names some outputs of every instance of a module block.
type projection struct {
	call    *moduleCall
	outputs string
}

func (s *scope) addPick(picks []*pick, c *moduleCall, use hcl.Traversal, expr hcl.Expression) []*pick {
	at := slices.IndexFunc(picks, func(p *pick) bool { return p.call == c })
	if at < 0 {
		at, picks = len(picks), append(picks, &pick{call: c, at: use.SourceRange()})
	}
	p, rest, key := picks[at], use[2:], ""
	if c.expansion.count || c.expansion.forEach {
		if key = s.computedKey(use, expr); len(rest) > 0 {
			key, rest = keyIn(indexOf(rest[0])), rest[1:]
		}
	}
	if m := c.byKey[key]; m != nil && key != "" {
		p.instances = append(p.instances, m)
	} else {
		p.every = true
	}
	if len(rest) == 0 {
		p.outputs = append(p.outputs, c.source.outputs...)
	} else if name := stepName(rest[0]); slices.Contains(c.source.outputs, name) {
		p.outputs = append(p.outputs, name)
	} else {
		s.Fail(use.SourceRange().Ptr(), "No such output", "module.%s has no output %q, and only its outputs can be used.%s",
			c.Labels[0], name, DidYouMean(name, c.source.outputs))
		p.failed = true
	}
	return picks
}

// computedKey returns the key in module.NAME[each.key] and the like, or "".
func (s *scope) computedKey(use hcl.Traversal, expr hcl.Expression) (key string) {
	node, native := expr.(hclsyntax.Expression)
	if !native || len(s.bound) == 0 {
		return ""
	}
	shadowed := false
	_ = hclsyntax.VisitAll(node, func(node hclsyntax.Node) hcl.Diagnostics { // it has nothing to report
		switch node := node.(type) {
		case *hclsyntax.ForExpr:
			_, keyBound := s.bound[node.KeyVar]
			_, valueBound := s.bound[node.ValVar]
			shadowed = shadowed || keyBound || valueBound
		case *hclsyntax.IndexExpr:
			if node.Collection.Range() == use.SourceRange() {
				if value, problems := node.Key.Value(&hcl.EvalContext{Variables: s.bound}); !problems.HasErrors() && value.IsKnown() && !value.IsMarked() {
					key = keyIn(indexOf(hcl.TraverseIndex{Key: value}))
				}
			}
		}
		return nil
	})
	if shadowed {
		return ""
	}
	return key
}

func (s *scope) valueOfPick(p *pick) (cty.Value, bool) {
	c, outputs := p.call, SortSet(p.outputs)
	if p.failed {
		return cty.DynamicVal, false
	}
	if !p.every {
		byKey, ok := map[string]cty.Value{}, true // an object takes a number as its index too
		for _, m := range p.instances {
			value, found := s.outputsOf(m, outputs, p.at)
			byKey[m.module.Key()], ok = value, ok && found
		}
		return cty.ObjectVal(byKey), ok
	}
	name := projection{c, strings.Join(outputs, ",")}
	if s.projections[name] == nil {
		s.projections[name] = c.home.unnamed(modulePrefix+c.Labels[0], c.DefRange, func(s *scope) (cty.Value, bool) {
			values, ok := make([]cty.Value, len(c.instances)), true
			for i, m := range c.instances {
				value, found := s.outputsOf(m, outputs, p.at)
				values[i], ok = value, ok && found
			}
			return c.expansion.collect(values, func(i int) string { return c.instances[i].module.Key() }), ok
		})
	}
	if d := s.projections[name]; s.require(d, p.at) {
		return d.value, true
	}
	return cty.DynamicVal, false
}

func (s *scope) outputsOf(m *loader, names []string, usedAt hcl.Range) (cty.Value, bool) {
	values := make(map[string]cty.Value, len(names))
	for _, name := range names {
		d := s.current(m.outputs[name])
		if !s.require(d, usedAt) {
			return cty.DynamicVal, false
		}
		values[name] = d.value
	}
	return cty.ObjectVal(values), true
}
