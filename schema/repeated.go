package schema

import (
	"slices"
	"sync"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// forRepeating returns an expression with the same meaning, to be evaluated many times while only the names in varying change.
// A call walks all of its arguments, so without this keys(local.all)[count.index] would cost the square of the count.
func forRepeating(expr hcl.Expression, varying []string) hcl.Expression {
	if native, ok := expr.(hclsyntax.Expression); ok {
		return repeating(varying).rewrite(native)
	}
	return expr
}

// repeating is the names that change from one evaluation to the next.
type repeating []string

func (r repeating) leavesAlone(expr hclsyntax.Expression) bool {
	// What is gathered of a module depends on the instance that asks.
	return len(r) > 0 && !slices.ContainsFunc(expr.Variables(), func(use hcl.Traversal) bool {
		return use.RootName() == string(KindModule) || slices.Contains(r, use.RootName())
	})
}

// rewrite copies what it changes, since a module's instances share one syntax tree.
func (r repeating) rewrite(expr hclsyntax.Expression) hclsyntax.Expression {
	switch expr.(type) {
	case *hclsyntax.FunctionCallExpr, *hclsyntax.ForExpr, *hclsyntax.SplatExpr:
		if r.leavesAlone(expr) {
			return &once{Expression: repeating(nil).rewrite(expr)}
		}
	}
	switch e := expr.(type) {
	case *hclsyntax.FunctionCallExpr:
		call := *e
		call.Args = r.rewriteAll(e.Args)
		if takesCollections(e.Name) && !e.ExpandFinal {
			adaptAll(call.Args, uniform)
		}
		if prepare := searchNamed(e.Name); prepare != nil && len(e.Args) > 1 && !e.ExpandFinal && r.leavesAlone(e.Args[0]) {
			return &searchCall{FunctionCallExpr: &call, prepare: prepare}
		}
		return &call
	case *hclsyntax.ForExpr:
		loop, inner := *e, append(slices.Clip(r), e.KeyVar, e.ValVar)
		loop.CollExpr = r.rewrite(e.CollExpr)
		return inner.within(&loop, &loop.KeyExpr, &loop.ValExpr, &loop.CondExpr)
	case *hclsyntax.BinaryOpExpr:
		e = new(*e)
		return r.within(e, &e.LHS, &e.RHS)
	case *hclsyntax.UnaryOpExpr:
		e = new(*e)
		return r.within(e, &e.Val)
	case *hclsyntax.ConditionalExpr:
		e = new(*e)
		return r.within(e, &e.Condition, &e.TrueResult, &e.FalseResult)
	case *hclsyntax.IndexExpr:
		e = new(*e)
		return r.within(e, &e.Collection, &e.Key)
	case *hclsyntax.RelativeTraversalExpr:
		e = new(*e)
		return r.within(e, &e.Source)
	case *hclsyntax.ParenthesesExpr:
		e = new(*e)
		return r.within(e, &e.Expression)
	case *hclsyntax.TemplateWrapExpr:
		e = new(*e)
		return r.within(e, &e.Wrapped)
	case *hclsyntax.TemplateExpr:
		e = new(*e)
		e.Parts = r.rewriteAll(e.Parts)
		adaptAll(e.Parts, wholeAsText)
		return e
	case *hclsyntax.TupleConsExpr:
		e = new(*e)
		e.Exprs = r.rewriteAll(e.Exprs)
		return e
	case *hclsyntax.ObjectConsExpr:
		e = new(*e)
		e.Items = slices.Clone(e.Items)
		for i := range e.Items {
			r.within(e, &e.Items[i].ValueExpr)
		}
		return e
	}
	return expr
}

// within rewrites the parts of a copy in place, and returns it.
func (r repeating) within(whole hclsyntax.Expression, parts ...*hclsyntax.Expression) hclsyntax.Expression {
	for _, part := range parts {
		*part = r.rewrite(*part)
	}
	return whole
}

func (r repeating) rewriteAll(exprs []hclsyntax.Expression) []hclsyntax.Expression {
	exprs = slices.Clone(exprs)
	for i := range exprs {
		exprs[i] = r.rewrite(exprs[i])
	}
	return exprs
}

// once keeps the first value of an expression that does not vary. An error is found afresh, so that each has its own.
type once struct {
	hclsyntax.Expression
	first sync.Once
	value cty.Value
	sound bool
}

func (o *once) Value(ctx *hcl.EvalContext) (value cty.Value, diagnostics hcl.Diagnostics) {
	isFirst := false
	o.first.Do(func() {
		value, diagnostics = o.Expression.Value(ctx)
		o.value, o.sound, isFirst = value, len(diagnostics) == 0, true
	})
	switch {
	case isFirst:
		return value, diagnostics
	case o.sound:
		return o.value, nil
	}
	return o.Expression.Value(ctx)
}
