package schema

import (
	"errors"
	"regexp"
	"sync"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"
)

// mostPatterns bounds the patterns that are kept compiled, since each instance may have its own.
const mostPatterns = 256

// pattern is a regular expression, and the type of one match: text, or a tuple or an object of its groups.
type pattern struct {
	*regexp.Regexp
	match cty.Type
}

// patterns keeps the patterns of one configuration. The library's functions would compile one twice for each call.
type patterns struct {
	mu    sync.Mutex
	known map[string]pattern
}

func (p *patterns) compile(text cty.Value) (pattern, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if compiled, ok := p.known[text.AsString()]; ok {
		return compiled, nil
	}
	match, err := stdlib.RegexFunc.ReturnTypeForValues([]cty.Value{text, cty.StringVal("")})
	if err != nil {
		return pattern{}, err
	}
	if p.known == nil || len(p.known) == mostPatterns {
		p.known = map[string]pattern{}
	}
	p.known[text.AsString()] = pattern{regexp.MustCompile(text.AsString()), match}
	return p.known[text.AsString()], nil
}

// function makes regex or regexall from the type of its result and the way to it.
func (p *patterns) function(result func(match cty.Type) cty.Type, find func(pattern, string) (cty.Value, error)) function.Function {
	return function.New(&function.Spec{
		Params:       stdlib.RegexFunc.Params(),
		RefineResult: (*cty.RefinementBuilder).NotNull,
		Type: func(args []cty.Value) (cty.Type, error) {
			if !args[0].IsKnown() {
				return result(anything), nil
			}
			compiled, err := p.compile(args[0])
			if err != nil {
				return cty.NilType, err
			}
			return result(compiled.match), nil
		},
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			compiled, err := p.compile(args[0])
			if err != nil {
				return cty.NilVal, err
			}
			return find(compiled, args[1].AsString())
		},
	})
}

func (p *patterns) addFunctions(functions map[string]function.Function) {
	functions["regex"] = p.function(func(match cty.Type) cty.Type { return match }, pattern.first)
	functions["regexall"] = p.function(cty.List, pattern.all)
}

func (p pattern) first(text string) (cty.Value, error) {
	bounds := p.FindStringSubmatchIndex(text)
	if bounds == nil {
		return cty.NilVal, errors.New("the pattern matches no part of the text")
	}
	return p.valueOf(text, bounds), nil
}

func (p pattern) all(text string) (cty.Value, error) {
	var matches []cty.Value
	for _, bounds := range p.FindAllStringSubmatchIndex(text, -1) {
		matches = append(matches, p.valueOf(text, bounds))
	}
	if matches == nil {
		return cty.ListValEmpty(p.match), nil
	}
	return cty.ListVal(matches), nil
}

func (p pattern) valueOf(text string, bounds []int) cty.Value {
	groups := make([]cty.Value, len(bounds)/2)
	for i := range groups {
		if groups[i] = cty.NullVal(cty.String); bounds[2*i] >= 0 {
			groups[i] = cty.StringVal(text[bounds[2*i]:bounds[2*i+1]])
		}
	}
	switch {
	case p.match == cty.String:
		return groups[0]
	case p.match.IsTupleType():
		return cty.TupleVal(groups[1:])
	}
	named := map[string]cty.Value{}
	for i, name := range p.SubexpNames()[1:] {
		named[name] = groups[i+1]
	}
	return cty.ObjectVal(named)
}
