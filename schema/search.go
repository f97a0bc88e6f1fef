package schema

import (
	"math/big"
	"slices"
	"sync"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// search answers a call from its arguments after the first, or is not ok and leaves it to the function itself.
type search func(rest []cty.Value) (result cty.Value, ok bool)

// searchCall is a call that looks for something in a collection that does not vary.
type searchCall struct {
	*hclsyntax.FunctionCallExpr
	prepare func(collection cty.Value) search
	first   sync.Once
	search  search // nil where the collection does not suit
}

func (c *searchCall) Value(ctx *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	// Each argument is evaluated once, whichever way the call is answered.
	call, args := *c.FunctionCallExpr, make([]cty.Value, len(c.Args))
	call.Args = make([]hclsyntax.Expression, len(c.Args))
	plain := true
	for i, arg := range c.Args {
		value, diagnostics := arg.Value(ctx)
		args[i], call.Args[i] = value, evaluated{arg, value, diagnostics}
		plain = plain && len(diagnostics) == 0 && (i == 0 || isPlain(value))
	}
	if plain && !args[1].IsNull() {
		c.first.Do(func() {
			if isPlain(args[0]) && !args[0].IsNull() {
				c.search = c.prepare(args[0])
			}
		})
		if c.search != nil {
			if result, ok := c.search(args[1:]); ok {
				return result, nil
			}
		}
	}
	return call.Value(ctx)
}

// evaluated is an argument whose outcome is in hand.
type evaluated struct {
	hclsyntax.Expression
	value       cty.Value
	diagnostics hcl.Diagnostics
}

func (e evaluated) Value(*hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	return e.value, e.diagnostics
}

func isPlain(value cty.Value) bool { return value.IsWhollyKnown() && !value.ContainsMarked() }

func searchNamed(function string) func(collection cty.Value) search {
	switch function {
	case "lookup":
		return searchByKey
	case "element":
		return searchByPosition
	case "contains":
		return searchForText(func(_ int, found bool) (cty.Value, bool) { return cty.BoolVal(found), true })
	case "index":
		return func(list cty.Value) search {
			if list.Type().IsSetType() {
				return nil
			}
			return searchForText(func(at int, found bool) (cty.Value, bool) { return cty.NumberIntVal(int64(at)), found })(list)
		}
	}
	return nil
}

func searchByKey(collection cty.Value) search {
	return func(rest []cty.Value) (cty.Value, bool) {
		value, err := lookup(append([]cty.Value{collection}, rest...))
		return value, err == nil
	}
}

func searchByPosition(list cty.Value) search {
	if t := list.Type(); !t.IsListType() && !t.IsTupleType() || list.LengthInt() == 0 {
		return nil
	}
	items := list.AsValueSlice()
	return func(rest []cty.Value) (cty.Value, bool) {
		if len(rest) != 1 || rest[0].Type() != cty.Number {
			return cty.NilVal, false
		}
		at, accuracy := rest[0].AsBigFloat().Int64()
		if accuracy != big.Exact || at < 0 {
			return cty.NilVal, false
		}
		return items[at%int64(len(items))], true
	}
}

func searchForText(answer func(at int, found bool) (cty.Value, bool)) func(list cty.Value) search {
	return func(list cty.Value) search {
		if !isList(list.Type()) {
			return nil
		}
		positions := map[string]int{}
		for at, item := range slices.Backward(list.AsValueSlice()) {
			if item.Type() == cty.String && !item.IsNull() {
				positions[item.AsString()] = at
			}
		}
		return func(rest []cty.Value) (cty.Value, bool) {
			if len(rest) != 1 || rest[0].Type() != cty.String {
				return cty.NilVal, false
			}
			at, found := positions[rest[0].AsString()]
			return answer(at, found)
		}
	}
}
