package instrument

import (
	"math"
	"slices"
)

// inlining bounds, in bytes, a function that is inlined and all its copies together. The engine is built for size and wazero
// inlines nothing, so that small functions spend most of their time in being called. More gains little, and takes longer to load.
type inlining struct{ each, together int }

// What is inlined once it has been metered costs the same steps.
var beforeMetering, afterMetering = inlining{64, math.MaxInt}, inlining{128, 3000}

// inline replaces the calls to small functions with their bodies, one level deep.
func (m *module) inline(most inlining) error {
	original := slices.Clone(m.functions)
	together := make([]int, len(original))
	for _, f := range original {
		for _, s := range f.sites {
			if s.kind == directCall {
				together[s.callee] += len(original[s.callee].body)
			}
		}
	}
	for index, f := range original {
		if f.body == nil {
			continue
		}
		locals, code := splitBody(f.body)
		firstLocals := map[int]int{}
		var body []byte
		copied := len(f.body) - len(code)
		for _, s := range f.sites {
			callee := original[s.callee]
			signature := m.types[callee.typeIndex]
			if s.kind != directCall || callee.body == nil || len(callee.body) > most.each || together[s.callee] > most.together || len(signature.results) > 1 {
				continue
			}
			own, code := splitBody(callee.body)
			if slices.ContainsFunc(own, func(t byte) bool { return t != i32 && t != i64 }) {
				continue
			}
			if _, ok := firstLocals[s.callee]; !ok {
				firstLocals[s.callee] = len(m.types[f.typeIndex].params) + len(locals)
				locals = slices.Concat(locals, signature.params, own)
			}
			body = appendInlined(append(body, f.body[copied:s.start]...), signature, own, code, firstLocals[s.callee])
			copied = s.end
		}
		declarations := appendNumber(nil, len(locals))
		for _, t := range locals {
			declarations = append(declarations, 1, t)
		}
		if err := m.functions[index].scan(slices.Concat(declarations, body, f.body[copied:]), len(original)); err != nil {
			return err
		}
	}
	return nil
}

// appendInlined adds a function's code as a block. Its parameters and locals are the caller's from first on.
func appendInlined(out []byte, s signature, locals, code []byte, first int) []byte {
	for i := range slices.Backward(s.params) {
		out = appendNumber(append(out, opLocalSet), first+i)
	}
	for i, t := range locals {
		constant := byte(opI32Const)
		if t == i64 {
			constant = opI64Const
		}
		out = appendNumber(append(out, constant, 0, opLocalSet), first+len(s.params)+i)
	}
	result := byte(noResult)
	if len(s.results) > 0 {
		result = s.results[0]
	}
	out = append(out, opBlock, result)
	depth := 0
	for r := (reader{rest: code}); len(r.rest) > 0; {
		from := r.rest
		switch op, index := r.instruction(); op {
		case opLocalGet, opLocalSet, opLocalTee:
			out = appendNumber(append(out, op), first+index)
			continue
		case opReturn:
			out = appendNumber(append(out, opBr), depth)
			continue
		case opBlock, opLoop, opIf:
			depth++
		case opEnd:
			depth--
		}
		out = append(out, from[:len(from)-len(r.rest)]...)
	}
	return out
}
