package schema

import (
	"fmt"
	"maps"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"
)

func parsed(t *testing.T, source string) hcl.Expression {
	expr, diagnostics := hclsyntax.ParseExpression([]byte(source), "test", hcl.InitialPos)
	if diagnostics.HasErrors() {
		t.Fatal(diagnostics)
	}
	return expr
}

func TestRepeatingKeepsTheMeaning(t *testing.T) {
	base := newEvaluator(Anchors{}, &Report{}).base
	collections := []string{
		`["a", "b", "a"]`, `tolist(["b", "a"])`, `toset(["a", "1"])`, `[1, "a", null]`, `[]`, `{ a = 1, "1" = "x" }`, `tomap({ a = "x" })`,
		`{ a = 1, b = sensitive(2) }`, `["a", sensitive("b")]`, `["b", unknown]`, `unknown`, `null`, `"a"`, `nothing()`,
		`[2, 1, 2]`, `[[1], [1]]`, `{ a = "x", b = "y" }`, `[true, false]`,
	}
	uses := []string{
		`lookup(%s, x)`, `lookup(%s, x, "none")`, `lookup(%s, "a", x)`, `element(%s, x)`, `element(%s, x, x)`, `contains(%s, x)`, `index(%s, x)`,
		`keys(%s)[x]`, `"${length(%s)}-${x}"`, `try(values(%s)[x], x)`, `{ k = [!contains(%s, x), (x)] }`, `x == "a" ? one(%s) : null`,
		`[for x in %s : upper(x)]`, `[for y in %s : [for z in [x] : concat([y], [z])] if contains([x], y)]`, `[x, %s[*]]`, `lookup([%s, x]...)`,
		`toset(%s)`, `tolist(%s)`, `tomap(%s)`, `distinct(%s)`, `sort(%s)`, `compact(%s)`, `join(x, %s)`, `chunklist(%s, x)`, `sum(%s)`,
		`anytrue(%s)`, `setunion(%s, [x])`, `setintersection([x], %s)`, `setsubtract(%s, [x])`, `"${x}${%s}"`,
	}
	values := []cty.Value{
		cty.StringVal("a"), cty.StringVal("z"), cty.StringVal("1"), cty.Zero, cty.NumberIntVal(1), cty.NumberIntVal(7), cty.NumberIntVal(-1),
		cty.NumberFloatVal(0.5), cty.StringVal("a").Mark(sensitive{}), cty.UnknownVal(cty.String), cty.NullVal(cty.String), cty.StringVal("b"),
	}
	for _, collection := range collections {
		for _, use := range uses {
			source := fmt.Sprintf(use, collection)
			plain := parsed(t, source)
			repeated := forRepeating(plain, []string{"x"})
			for _, x := range values {
				ctx := base.NewChild()
				ctx.Variables = map[string]cty.Value{"x": x, "unknown": cty.DynamicVal}
				want, wantDiagnostics := plain.Value(ctx)
				got, diagnostics := repeated.Value(ctx)
				if !got.RawEquals(want) || len(diagnostics) != len(wantDiagnostics) {
					t.Errorf("%s with x = %#v is %#v (%v), not %#v (%v)", source, x, got, diagnostics, want, wantDiagnostics)
				}
			}
		}
	}
}

func TestRepeatingCallsOnceWhatDoesNotVary(t *testing.T) {
	ctx, calls := newEvaluator(Anchors{}, &Report{}).base, map[string]int{}
	for name, real := range maps.Clone(ctx.Functions) {
		ctx.Functions[name] = variadic(func(args []cty.Value) (cty.Value, error) { calls[name]++; return real.Call(args) })
	}
	const source = `[for i in range(50) : [keys(m)[0], lookup(m, "k${i}", 0), element(values(m), i), contains(keys(m), "k${i}"), abs(i)]]`
	ctx.Variables["m"] = cty.ObjectVal(map[string]cty.Value{"k1": cty.Zero})
	if _, diagnostics := forRepeating(parsed(t, source), nil).Value(ctx); diagnostics.HasErrors() {
		t.Fatal(diagnostics)
	}
	if want := map[string]int{"range": 1, "keys": 2, "values": 1, "abs": 50}; !maps.Equal(calls, want) {
		t.Errorf("the calls are %v, not %v", calls, want)
	}
}

func TestDistinctAgreesWithTheLibrary(t *testing.T) {
	base := newEvaluator(Anchors{}, &Report{}).base
	for _, source := range []string{`["b", "a", "b", null, null]`, `[1, 1.0, 0.1, 1 / 10]`, `[{ a = [1] }, { a = [1] }, { a = [2] }]`, `[]`, `[sensitive("a"), "a"]`} {
		list, _ := parsed(t, "tolist("+source+")").Value(base)
		want, _ := stdlib.Distinct(list)
		if got, err := distinctFunc().Call([]cty.Value{list}); err != nil || !got.RawEquals(want) {
			t.Errorf("distinct(%s) is %#v (%v), not %#v", source, got, err, want)
		}
	}
}

func TestConvertItemsAgreesWithTheLibrary(t *testing.T) {
	optional := cty.ObjectWithOptionalAttrs(map[string]cty.Type{"a": cty.String, "b": cty.List(cty.Number)}, []string{"b"})
	for _, source := range []string{
		`[1, "1", true]`, `[null, "a"]`, `{ k = 1, l = null }`, `[{ a = 1 }, { a = "x", b = ["2"] }, null]`, `{ k = { a = 1, b = [] }, l = { a = 2 } }`,
		`[[1], []]`, `{ k = [1, 2] }`, `[{ b = [] }]`, `[]`, `{}`,
	} {
		value, _ := parsed(t, source).Value(nil)
		for _, item := range []cty.Type{cty.String, cty.Number, optional, cty.Set(cty.String), anything} {
			for _, typ := range []cty.Type{cty.List(item), cty.Set(item), cty.Map(item)} {
				want, wantErr := convert.Convert(value, typ)
				if got, err := convertItems(value, typ); (err == nil) != (wantErr == nil) || err == nil && !got.RawEquals(want) {
					t.Errorf("%s as %#v is %#v (%v), not %#v (%v)", source, typ, got, err, want, wantErr)
				}
			}
		}
	}
}

func TestPatternsAgreeWithTheLibrary(t *testing.T) {
	ours := map[string]function.Function{}
	new(patterns).addFunctions(ours)
	inputs := []cty.Value{cty.UnknownVal(cty.String), cty.StringVal("ab").Mark(sensitive{})}
	for _, text := range []string{"", "a+", "(a)(x)?", "(?P<n>a)|(?P<m>b)", "(?P<n>a)(b)", "(", "aab ab"} {
		inputs = append(inputs, cty.StringVal(text))
	}
	for name, theirs := range map[string]function.Function{"regex": stdlib.RegexFunc, "regexall": stdlib.RegexAllFunc} {
		for _, pattern := range inputs {
			for _, text := range inputs {
				want, wantErr := theirs.Call([]cty.Value{pattern, text})
				got, err := ours[name].Call([]cty.Value{pattern, text})
				if (err == nil) != (wantErr == nil) || err == nil && !got.RawEquals(want) {
					t.Errorf("%s(%#v, %#v) is %#v (%v), not %#v (%v)", name, pattern, text, got, err, want, wantErr)
				}
			}
		}
	}
}
