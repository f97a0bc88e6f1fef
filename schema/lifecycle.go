package schema

import (
	"reflect"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
)

// Lifecycle is a resource's lifecycle block.
type Lifecycle struct {
	PreventDestroy     bool
	IgnoreChanges      []FieldPath
	ReplaceTriggeredBy []Address

	postconditions []scopedBlock
}

var lifecycleSchema = &hcl.BodySchema{
	Attributes: []hcl.AttributeSchema{
		{Name: "prevent_destroy"}, {Name: "ignore_changes"}, {Name: "replace_triggered_by"}, {Name: "create_before_destroy"},
	},
	Blocks: []hcl.BlockHeaderSchema{{Type: "precondition"}, {Type: "postcondition"}},
}

func (s *scope) decodeLifecycle(content *hcl.BodyContent, r *Resource) bool {
	if content == nil {
		return true
	}
	var overlap bool
	ok := decodeValue(s, content.Attributes["prevent_destroy"], &r.Lifecycle.PreventDestroy)
	ok = decodeValue(s, content.Attributes["create_before_destroy"], &overlap) && ok
	if overlap {
		s.Fail(&content.Attributes["create_before_destroy"].Range, "Unsupported create_before_destroy",
			"Two versions of a sandbox never run at once; the old one is kept, stopped, until the new one is healthy. Remove this line.")
	}
	if attribute := content.Attributes["ignore_changes"]; attribute != nil {
		r.Lifecycle.IgnoreChanges = s.ignoredPaths(attribute.Expr, r.Spec.contents().Type())
	}
	if attribute := content.Attributes["replace_triggered_by"]; attribute != nil {
		ok = s.decodeTriggers(attribute, r) && ok
	}
	for _, block := range content.Blocks {
		inner := s
		if block.Type == "postcondition" {
			inner = s.with("self", r.declared().Value())
			r.Lifecycle.postconditions = append(r.Lifecycle.postconditions, scopedBlock{block, s})
		}
		ok = inner.holds(block, "Unmet "+block.Type) && ok
	}
	return ok
}

// Postconditions checks again, now that the subject's effective values are known.
func (r *Resource) Postconditions(subject Subject) hcl.Diagnostics {
	var diagnostics hcl.Diagnostics
	for _, condition := range r.Lifecycle.postconditions {
		s := condition.scope.with("self", subject.Value())
		*s.Report = Report{}
		s.holds(condition.Block, "Unmet postcondition")
		diagnostics = append(diagnostics, s.Diagnostics...)
	}
	return diagnostics
}

func (s *scope) decodeTriggers(attribute *hcl.Attribute, r *Resource) bool {
	items, diagnostics := hcl.ExprList(attribute.Expr)
	s.Add(diagnostics...)
	for _, item := range items {
		value, ok := s.eval(item)
		if !ok {
			return false
		}
		if t := value.Type(); t.IsObjectType() && !t.HasAttribute("address") && value.IsKnown() && !value.IsNull() && !value.IsMarked() {
			value = cty.TupleVal(value.AsValueSlice())
		} else if !isList(t) {
			value = cty.TupleVal([]cty.Value{value})
		}
		addresses, err := addressesIn(value, kindAny)
		var triggers []Address
		if err != nil || addresses.RawEquals(value) && value.LengthInt() > 0 || !s.assign(addresses, attribute, reflect.ValueOf(&triggers).Elem()) {
			s.Fail(item.Range().Ptr(), "Invalid replace_triggered_by", "Name a whole block or one instance, such as sandbox.db.")
			return false
		}
		r.Lifecycle.ReplaceTriggeredBy = append(r.Lifecycle.ReplaceTriggeredBy, triggers...)
	}
	return true
}

// followers are the computed fields that change with a field, and so are ignored with it.
var followers = map[string][]FieldPath{
	"image":      {{"image_digest"}, {"image_id"}},
	"seccomp":    {{"privileges", "seccomp_hash"}},
	"snapshot":   {{"snapshot_hash"}},
	"mount":      {{"filesystem"}},
	"filesystem": {{"mount"}},
}

func (s *scope) ignoredPaths(expr hcl.Expression, spec reflect.Type) []FieldPath {
	if spec != reflect.TypeFor[Sandbox]() {
		s.Fail(expr.Range().Ptr(), "Invalid ignore_changes", "Only a sandbox can ignore changes. Put it on the sandboxes that use this block.")
		return nil
	}
	var paths []FieldPath
	if hcl.ExprAsKeyword(expr) == "all" {
		for _, f := range fieldsOf(spec) {
			if !f.computed {
				paths = append(append(paths, FieldPath{f.name}), followers[f.name]...)
			}
		}
		return paths
	}
	items, diagnostics := hcl.ExprList(expr)
	s.Add(diagnostics...)
	for _, item := range items {
		use, diagnostics := hcl.RelTraversalForExpr(item)
		if s.Add(diagnostics...); diagnostics.HasErrors() {
			continue
		}
		var path FieldPath
		for _, step := range use {
			path = append(path, stepName(step))
		}
		if problem := ignorable(spec, path); problem != "" {
			s.Fail(item.Range().Ptr(), "Invalid ignore_changes", "%s", problem)
			continue
		}
		paths = append(append(paths, path), followers[path[len(path)-1]]...)
	}
	return paths
}

// ignorable returns why the path cannot be ignored, or "".
func ignorable(t reflect.Type, path FieldPath) string {
	if path[0] == "filesystem" && len(path) > 1 {
		return "The parts of filesystem depend on each other. Ignore it as a whole."
	}
	for _, name := range path {
		if t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		if t.Kind() == reflect.Map {
			t = t.Elem()
			continue
		}
		if t.Kind() != reflect.Struct {
			return "Only a whole attribute, or one key of a map, can be ignored."
		}
		f := fieldNamed(t, name)
		if f == nil || f.computed {
			return "There is no attribute " + name + " to ignore." + DidYouMean(name, settable(t))
		}
		t = f.typ
	}
	return ""
}
