package schema

import (
	"iter"
	"slices"
	"strconv"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
)

// resourceBlock is an image, volume, network or sandbox block.
type resourceBlock struct {
	repeatable
	address   Address
	lifecycle *hcl.BodyContent // nil with no lifecycle block
	instances []*Resource
}

// repeatable is a block that takes count, for_each and depends_on.
type repeatable struct {
	*hcl.Block
	content   *hcl.BodyContent
	expanded  bool
	expansion expansion
}

func metaArguments() []hcl.AttributeSchema {
	return []hcl.AttributeSchema{{Name: "count"}, {Name: "for_each"}, {Name: "depends_on"}}
}

// expansion is what count or for_each comes to.
type expansion struct {
	count, forEach bool
	each           cty.Value
	size           int
	ok             bool
}

// indexes yields each instance's index, as in an address, and its count or each. A plain block has neither.
func (x expansion) indexes() iter.Seq2[string, cty.Value] {
	return func(yield func(string, cty.Value) bool) {
		switch {
		case x.count:
			for i := range x.size {
				if !yield("["+strconv.Itoa(i)+"]", cty.ObjectVal(map[string]cty.Value{"index": cty.NumberIntVal(int64(i))})) {
					return
				}
			}
		case x.forEach:
			for key, value := range x.each.Elements() {
				if !yield("["+strconv.Quote(key.AsString())+"]", cty.ObjectVal(map[string]cty.Value{"key": key, "value": value})) {
					return
				}
			}
		default:
			yield("", cty.NilVal)
		}
	}
}

// bind returns the scope of one instance.
func (x expansion) bind(s *scope, instance cty.Value) *scope {
	switch {
	case x.count:
		return s.with("count", instance)
	case x.forEach:
		return s.with("each", instance)
	}
	return s
}

// noInstance returns the scope in which a block with no instance is checked.
func (s *scope) noInstance() *scope {
	return s.with("each", cty.DynamicVal).with("count", cty.DynamicVal).dryRun()
}

// collect returns the instances' values as an expression sees the block: an object, or a list or a map of them.
func (x expansion) collect(values []cty.Value, key func(int) string) cty.Value {
	switch {
	case x.count:
		return cty.TupleVal(values)
	case x.forEach:
		byKey := make(map[string]cty.Value, len(values))
		for i, value := range values {
			byKey[key(i)] = value
		}
		return cty.ObjectVal(byKey)
	}
	return values[0]
}

func newSpec(kind Kind) Spec {
	switch kind {
	case KindImage:
		return Spec{Image: &Image{}}
	case KindVolume:
		return Spec{Volume: &Volume{}}
	case KindNetwork:
		return Spec{Network: &Network{}}
	}
	return Spec{Sandbox: &Sandbox{}}
}

func (l *loader) declareResource(block *hcl.Block) {
	own := bodySchemaOf(newSpec(Kind(block.Type)).contents().Type())
	withMeta := &hcl.BodySchema{
		Attributes: slices.Concat(own.Attributes, metaArguments(), []hcl.AttributeSchema{{Name: kindSite}}),
		Blocks:     append(slices.Clip(own.Blocks), hcl.BlockHeaderSchema{Type: "lifecycle"}),
	}
	if block.Type == string(KindSandbox) {
		withMeta.Attributes = append(withMeta.Attributes, hcl.AttributeSchema{Name: "profiles"})
	}
	b := &resourceBlock{repeatable: repeatable{Block: block, content: l.content(block.Body, withMeta)}}
	for _, nested := range b.content.Blocks.OfType("lifecycle") {
		if b.lifecycle != nil {
			l.Fail(&nested.DefRange, "Block given twice", "There can be only one lifecycle block here. Merge them.")
		}
		b.lifecycle = l.content(nested.Body, lifecycleSchema)
	}
	d := l.define(block.Type, block.Labels[0], block.DefRange, func(s *scope) (cty.Value, bool) {
		return cty.NilVal, l.instantiate(b, s)
	})
	d.block, b.address = b, Address(d.address)
	l.resources = append(l.resources, d)
}

// expand evaluates count or for_each, and holds the whole configuration to MaxInstances.
func (l *loader) expand(b *repeatable, s *scope) expansion {
	if b.expanded {
		return b.expansion
	}
	count, forEach := b.content.Attributes["count"], b.content.Attributes["for_each"]
	x, at := expansion{count: count != nil, forEach: forEach != nil, size: 1, ok: true}, b.DefRange
	switch {
	case x.count && x.forEach:
		s.Fail(&forEach.NameRange, "Both count and for_each", "A block takes one of them. Remove the other.")
		x.ok = false
	case x.count:
		size := int64(-1)
		at, x.ok = count.Expr.Range(), decodeValue(s, count, &size)
		if x.size = int(min(size, MaxInstances+1)); x.ok && size < 0 {
			s.Fail(&at, "Invalid count", "It must be a whole number, zero or more.")
			x.ok = false
		}
	case x.forEach:
		at = forEach.Expr.Range()
		x.each, x.ok = s.eval(forEach.Expr)
		if x.ok = x.ok && s.iterable(x.each, at) && s.keyedByText(x.each, at); x.ok {
			x.size = x.each.LengthInt()
		}
	}
	if b.expanded { // its own for_each led back to it
		return b.expansion
	}
	if x.ok = x.ok && !s.dry; x.ok {
		before := l.instances
		if l.instances += x.size; before <= MaxInstances && l.instances > MaxInstances {
			s.Add(tooManyInstances(at))
		}
	}
	b.expanded, b.expansion = true, x
	return x
}

func (s *scope) keyedByText(collection cty.Value, at hcl.Range) bool {
	for key := range collection.Elements() {
		if key.Type() != cty.String || key.IsNull() || key.AsString() == "" {
			s.Fail(&at, "Invalid for_each", "It must be a map, or a set of strings that are not empty. Wrap a list in toset().")
			return false
		}
	}
	return true
}

func (l *loader) instantiate(b *resourceBlock, s *scope) bool {
	x := l.expand(&b.repeatable, s)
	ok := x.ok && l.instances <= MaxInstances
	at := &places{block: b.DefRange, fields: map[string]hcl.Range{}}
	add := func(index string, s *scope) {
		resource := &Resource{Address: b.address + Address(index), Spec: newSpec(Kind(b.Type)), places: at}
		decoded := s.decode(b.content, b.DefRange, resource.Spec.contents(), "", at)
		resource.nulls, at.nulls = at.nulls, nil
		site, sited := l.siteIn(b.content, s, at)
		resource.Site, decoded = site, decoded && sited
		decoded = l.applyProfiles(resource, b.content.Attributes["profiles"], s) && decoded && !s.dry && l.adjust(resource) && l.place(resource)
		if !decoded {
			s = s.dryRun()
		}
		if s.decodeLifecycle(b.lifecycle, resource) && !s.dry {
			b.instances = append(b.instances, resource)
		}
	}
	if !ok || x.size == 0 {
		add("", s.noInstance())
	} else {
		for index, instance := range x.indexes() {
			add(index, x.bind(s, instance))
		}
	}
	ok = s.dependOn(b.content.Attributes["depends_on"]) && ok
	if l.caller != nil && !l.unused {
		ok = s.require(l.caller.waits, b.DefRange) && ok
	}
	for _, resource := range b.instances {
		resource.DependsOn = s.owner.needs
	}
	l.config.Resources = append(l.config.Resources, b.instances...)
	return ok && len(b.instances) == x.size
}

// dependOn evaluates depends_on for its effect: the blocks that it names become needs.
func (s *scope) dependOn(attribute *hcl.Attribute) bool {
	if attribute == nil {
		return true
	}
	items, diagnostics := hcl.ExprList(attribute.Expr)
	ok := !diagnostics.HasErrors()
	for _, item := range items {
		use, diagnostics := hcl.AbsTraversalForExpr(item)
		if diagnostics.HasErrors() || use.RootName() == "var" || use.RootName() == "local" {
			ok = false
			continue
		}
		d, _ := s.lookUp(use)
		if d != nil && d.call != nil {
			d, use = d.call.whole, use[:2]
		}
		if !s.require(d, item.Range()) {
			return false
		}
		if s.owner.block != nil && stage(Kind(use.RootName())) > stage(Kind(s.owner.block.Type)) {
			s.Fail(item.Range().Ptr(), "Invalid depends_on", "Apply makes images, then volumes and networks, then sandboxes, so this cannot wait for that.")
		}
		if len(use) > 2 {
			whole := cty.ObjectVal(map[string]cty.Value{stepName(use[1]): s.valueOfDefinition(d)})
			_, diagnostics = use.TraverseAbs(&hcl.EvalContext{Variables: map[string]cty.Value{use.RootName(): whole}})
			s.Add(diagnostics...)
		}
	}
	if !ok {
		s.Fail(attribute.Expr.Range().Ptr(), "Invalid depends_on", "It must be a list of blocks with no quotes, such as [sandbox.db].")
	}
	return ok
}

func stage(kind Kind) int {
	return map[Kind]int{KindImage: 0, KindVolume: 1, KindNetwork: 1, KindSandbox: 2}[kind]
}

func (b *resourceBlock) value(subject func(*Resource) Subject) cty.Value {
	values := make([]cty.Value, len(b.instances))
	for i, resource := range b.instances {
		values[i] = subject(resource).Value()
	}
	return b.expansion.collect(values, func(i int) string { return b.instances[i].Address.Key() })
}

// valueOfDefinition converts a resource only when something asks for it.
func (e *evaluator) valueOfDefinition(d *definition) cty.Value {
	if d.block != nil && !d.converted {
		d.value, d.converted = d.block.value(e.subject), true
	}
	return d.value
}
