package schema

import (
	"maps"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
)

// content takes a body apart once, however many instances share it.
func (e *evaluator) content(body hcl.Body, schema *hcl.BodySchema) *hcl.BodyContent {
	if content, known := e.contents[body]; known {
		return content
	}
	content, diagnostics := body.Content(schema)
	e.Add(diagnostics...)
	e.contents[body] = content
	return content
}

func attributesInOrder(attributes hcl.Attributes) []*hcl.Attribute {
	return slices.SortedFunc(maps.Values(attributes), func(a, b *hcl.Attribute) int { return a.Range.Start.Byte - b.Range.Start.Byte })
}

// scopedBlock is a nested block, with the iterator of the dynamic block that made it, if one did.
type scopedBlock struct {
	*hcl.Block
	scope *scope
}

var dynamicSchema = &hcl.BodySchema{
	Attributes: []hcl.AttributeSchema{{Name: "for_each", Required: true}, {Name: "iterator"}, {Name: "labels"}},
	Blocks:     []hcl.BlockHeaderSchema{{Type: "content"}},
}

// expandDynamic returns the blocks that a dynamic block stands for.
// With none, it returns one in a dry scope, so that its content is still checked.
func (s *scope) expandDynamic(block *hcl.Block) (blocks []scopedBlock, ok bool) {
	content := s.content(block.Body, dynamicSchema)
	forEach := content.Attributes["for_each"]
	if len(content.Blocks) != 1 {
		s.Fail(&block.DefRange, "Invalid dynamic block", "It needs exactly one content block.")
		return nil, false
	}
	if forEach == nil {
		return nil, false
	}
	iterator := block.Labels[0]
	if named := content.Attributes["iterator"]; named != nil {
		if iterator = hcl.ExprAsKeyword(named.Expr); iterator == "" {
			s.Fail(named.Expr.Range().Ptr(), "Invalid iterator", "Write a bare name, as in iterator = item.")
			return nil, false
		}
	}
	generated := hcl.Block{Type: block.Labels[0], Body: content.Blocks[0].Body, DefRange: block.DefRange}

	collection, ok := s.eval(forEach.Expr)
	if ok = ok && s.iterable(collection, forEach.Expr.Range()); !ok || collection.LengthInt() == 0 {
		return []scopedBlock{{&generated, s.with(iterator, cty.DynamicVal).dryRun()}}, ok
	}
	for key, value := range collection.Elements() {
		one, inner := generated, s.with(iterator, cty.ObjectVal(map[string]cty.Value{"key": key, "value": value}))
		if labels := content.Attributes["labels"]; labels != nil {
			ok = decodeValue(inner, labels, &one.Labels) && ok
		}
		blocks = append(blocks, scopedBlock{&one, inner})
	}
	return blocks, ok
}

// iterable reports whether a for_each value has keys that can go into a plan, and complains if not.
func (s *scope) iterable(collection cty.Value, at hcl.Range) bool {
	if collection.IsMarked() || !collection.IsKnown() || collection.Type().IsSetType() {
		if !s.concrete(collection, "for_each", at) {
			return false
		}
	}
	if collection.IsNull() || !collection.CanIterateElements() {
		s.Fail(&at, "Invalid for_each", "It must be a collection, such as a map or toset([...]).")
		return false
	}
	if collection.LengthInt() > MaxInstances {
		s.Add(tooManyInstances(at))
		return false
	}
	return true
}

func tooManyInstances(at hcl.Range) *hcl.Diagnostic {
	return Mistake(&at, "Too many instances", "A configuration may have at most 100,000. Split it into projects.")
}
