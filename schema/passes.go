package schema

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

// Reads lists the fields of a resource that the condition looks at, such as "limits.memory". No function
// reads the clock or chance, so two resources that agree in those get the same verdict. It is not
// ok for a condition that looks at self as a whole, or at what is no field, such as the address.
func (p *Policy) Reads() (paths []string, ok bool) {
	kind := Kind(p.AppliesTo)
	if kind != KindSandbox && kind != KindImage {
		return nil, false
	}
	for _, use := range p.condition.expr.Variables() {
		if use.RootName() != "self" {
			continue
		}
		path := fieldAlong(newSpec(kind).contents().Type(), use[1:])
		if path == "" {
			return nil, false
		}
		paths = append(paths, path)
	}
	return SortSet(paths), true
}

// fieldAlong follows steps for as long as they name fields of nested blocks.
func fieldAlong(t reflect.Type, steps hcl.Traversal) string {
	var path []string
	for _, step := range steps {
		if t.Kind() != reflect.Struct {
			break
		}
		f := fieldNamed(t, stepName(step))
		if f == nil {
			break
		}
		path, t = append(path, f.name), f.typ
	}
	return strings.Join(path, ".")
}

// Fingerprint spells a field from Reads, so that two subjects have the same text only where a policy would see the same value.
func (s Subject) Fingerprint(path string) string {
	v := s.Spec.contents()
	for name := range strings.SplitSeq(path, ".") {
		v = v.Field(fieldNamed(v.Type(), name).index)
	}
	text, _ := json.Marshal(v.Interface()) // a spec is plain data
	unknown := slices.DeleteFunc(slices.Clone(s.Unknown), func(other string) bool {
		return other != path && !strings.HasPrefix(other, path+".") && !strings.HasPrefix(path, other+".")
	})
	return string(text) + strings.Join(unknown, " ")
}
