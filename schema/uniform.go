package schema

import (
	"maps"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// uniform makes a list of a tuple, or a map of an object, whose items all have one type. It is for a value
// that is about to be converted to a collection, for which cty would compare the types of every two items.
func uniform(value cty.Value) cty.Value {
	alike := func(types []cty.Type) bool {
		return len(types) > 0 && !types[0].HasDynamicTypes() && !slices.ContainsFunc(types, func(t cty.Type) bool { return !t.Equals(types[0]) })
	}
	switch t := value.Type(); {
	case value.IsMarked() || !value.IsKnown() || value.IsNull():
	case t.IsTupleType() && alike(t.TupleElementTypes()):
		return cty.ListVal(value.AsValueSlice())
	case t.IsObjectType() && alike(slices.Collect(maps.Values(t.AttributeTypes()))):
		return cty.MapVal(value.AsValueMap())
	}
	return value
}

// convertItems is convert.Convert, but takes a tuple or an object item by item where the type of those is settled.
func convertItems(value cty.Value, want cty.Type) (cty.Value, error) {
	t := value.Type()
	suits := t.IsTupleType() && (want.IsListType() || want.IsSetType()) || t.IsObjectType() && want.IsMapType()
	if !suits || want.HasDynamicTypes() || value.IsNull() || !isPlain(value) || value.LengthInt() == 0 {
		return convert.Convert(value, want)
	}
	var list []cty.Value
	byKey := map[string]cty.Value{}
	for key, item := range value.Elements() {
		item, err := convertItems(item, want.ElementType())
		if err != nil || len(list) > 0 && !item.Type().Equals(list[0].Type()) {
			return convert.Convert(value, want) // its error names the item
		}
		if list = append(list, item); want.IsMapType() {
			byKey[key.AsString()] = item
		}
	}
	switch {
	case want.IsMapType():
		return cty.MapVal(byKey), nil
	case want.IsSetType():
		return cty.SetVal(list), nil
	}
	return cty.ListVal(list), nil
}

// takesCollections reports whether a function converts each of its arguments that has items to a collection.
func takesCollections(function string) bool {
	switch function {
	case "toset", "tolist", "tomap", "distinct", "sort", "compact", "join", "chunklist", "sum", "alltrue", "anytrue",
		"setunion", "setintersection", "setsubtract":
		return true
	}
	return false
}

// adapted is an expression whose value is put into a form that is quicker to use. The parentheses keep its variables in sight of a walk.
type adapted struct {
	*hclsyntax.ParenthesesExpr
	adapt func(cty.Value) cty.Value
}

func adaptAll(exprs []hclsyntax.Expression, adapt func(cty.Value) cty.Value) {
	for i, expr := range exprs {
		if _, literal := expr.(*hclsyntax.LiteralValueExpr); !literal {
			exprs[i] = &adapted{&hclsyntax.ParenthesesExpr{Expression: expr, SrcRange: expr.Range()}, adapt}
		}
	}
}

func (a *adapted) Value(ctx *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	value, diagnostics := a.Expression.Value(ctx)
	return a.adapt(value), diagnostics
}
