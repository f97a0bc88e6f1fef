package schema

import (
	"maps"
	"reflect"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
)

// Rule is one setting of a sandbox, or one entry of a list or a map, after its profiles have been merged.
type Rule struct {
	Attribute string `json:"attribute"`
	Value     string `json:"value"`          // as in HCL
	File      string `json:"file,omitempty"` // none for a default
	Line      int    `json:"line,omitempty"`
}

// Rules lists what a resource's configuration comes to, in the order of the reference.
func (r *Resource) Rules() []Rule { return r.rulesIn(r.Spec.contents(), "") }

func (r *Resource) rulesIn(block reflect.Value, prefix string) (rules []Rule) {
	for _, f := range fieldsOf(block.Type()) {
		path, value := prefix+f.name, block.Field(f.index)
		add := func(attribute, item string, value reflect.Value) {
			var at hcl.Range
			if r.Sets(path) {
				at = *r.places.find(path, item)
			} else if path == "secret" {
				at = *r.places.find("env", "")
			}
			rules = append(rules, Rule{attribute, literal(value), at.Filename, at.Start.Line})
		}
		switch kind := f.typ.Kind(); {
		case f.computed, value.IsZero() && !r.Sets(path):
		case kind == reflect.Struct, kind == reflect.Pointer:
			rules = append(rules, r.rulesIn(reflect.Indirect(value), path+".")...)
		case f.set, kind == reflect.Map:
			items := entries(value)
			for _, item := range slices.Sorted(maps.Keys(items)) {
				if f.set {
					add(path, item, items[item])
				} else {
					add(path+"."+item, item, items[item])
				}
			}
		default:
			add(path, "", value)
		}
	}
	return rules
}

// notePlaces remembers where each entry of a list or a map was written, if each has an expression of its own.
func (p *places) notePlaces(path string, expr hcl.Expression, value reflect.Value) {
	if list, problems := hcl.ExprList(expr); value.Kind() == reflect.Slice && !problems.HasErrors() && len(list) == value.Len() {
		for i, item := range list {
			p.fields[path+"="+text(value.Index(i))] = item.Range()
		}
	}
	if pairs, _ := hcl.ExprMap(expr); value.Kind() == reflect.Map {
		for _, pair := range pairs {
			if key, problems := pair.Key.Value(nil); !problems.HasErrors() && key.Type() == cty.String && !key.IsNull() {
				p.fields[path+"="+key.AsString()] = pair.Key.Range()
			}
		}
	}
}
