package schema

import (
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/zclconf/go-cty/cty"
)

// Subject is a resource as expressions, policies and the JSON plan see it.
type Subject struct {
	Address Address
	Spec    Spec
	ID      string   // "" until the object exists
	Unknown []string // paths of the fields that only apply can reveal
}

// Value returns the subject's fields, with its address and id. Sensitive fields are left out.
func (s Subject) Value() cty.Value {
	if !s.Spec.Exists() {
		return cty.NullVal(cty.DynamicPseudoType)
	}
	attributes := attributesOf(s.Spec.contents(), "", s.Unknown)
	attributes["address"] = cty.StringVal(string(s.Address))
	attributes["id"] = cty.UnknownVal(cty.String)
	if s.ID != "" {
		attributes["id"] = cty.StringVal(s.ID)
	}
	return cty.ObjectVal(attributes)
}

func attributesOf(v reflect.Value, prefix string, unknown []string) map[string]cty.Value {
	fields := fieldsOf(v.Type())
	attributes := make(map[string]cty.Value, len(fields)+2)
	for i := range fields {
		f := &fields[i]
		switch {
		case f.sensitive:
		case len(unknown) > 0 && slices.Contains(unknown, prefix+f.name):
			attributes[f.name] = cty.UnknownVal(typeOf(f.typ))
		case f.bearing == bound && v.Field(f.index).IsZero(): // as 0, no bound would pass for the tightest
			attributes[f.name] = cty.NullVal(cty.Number)
		case f.typ.Kind() == reflect.Struct:
			attributes[f.name] = cty.ObjectVal(attributesOf(v.Field(f.index), prefix+f.name+".", unknown))
		default:
			attributes[f.name] = valueOf(v.Field(f.index))
		}
	}
	return attributes
}

func valueOf(v reflect.Value) cty.Value {
	switch v.Kind() {
	case reflect.String:
		return cty.StringVal(v.String())
	case reflect.Bool:
		return cty.BoolVal(v.Bool())
	case reflect.Float64:
		return decimal(v.Float())
	case reflect.Int64:
		if v.Type() == reflect.TypeFor[Duration]() {
			return decimal(time.Duration(v.Int()).Seconds())
		}
		return cty.NumberIntVal(v.Int())
	case reflect.Pointer:
		if v.IsNil() {
			return cty.NullVal(typeOf(v.Type()))
		}
		return valueOf(v.Elem())
	case reflect.Slice:
		if v.Len() == 0 {
			return cty.ListValEmpty(typeOf(v.Type().Elem()))
		}
		items := make([]cty.Value, v.Len())
		for i := range items {
			items[i] = valueOf(v.Index(i))
		}
		return cty.ListVal(items)
	case reflect.Map:
		if v.Len() == 0 {
			return cty.MapValEmpty(cty.String)
		}
		items := make(map[string]cty.Value, v.Len())
		for key, item := range v.Seq2() {
			items[key.String()] = valueOf(item)
		}
		return cty.MapVal(items)
	}
	return cty.ObjectVal(attributesOf(v, "", nil))
}

// decimal goes through text, so that a field of 0.1 is no greater than the literal 0.1.
func decimal(number float64) cty.Value {
	if number == float64(int64(number)) {
		return cty.NumberIntVal(int64(number))
	}
	return cty.MustParseNumberVal(text(reflect.ValueOf(number)))
}

// wholeAsText converts a whole number as cty would, but far sooner. It leaves other values as they are.
func wholeAsText(value cty.Value) cty.Value {
	if value.Type() == cty.Number && value.IsKnown() && !value.IsNull() && !value.IsMarked() {
		number := value.AsBigFloat()
		if whole, accuracy := number.Int64(); accuracy == big.Exact && !number.Signbit() && whole < 1<<53 {
			return cty.StringVal(strconv.FormatInt(whole, 10))
		}
	}
	return value
}

var valueTypes sync.Map // reflect.Type → cty.Type

func typeOf(t reflect.Type) cty.Type {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	known, ok := valueTypes.Load(t)
	if !ok {
		known = valueOf(reflect.Zero(t)).Type()
		valueTypes.Store(t, known)
	}
	return known.(cty.Type)
}

// Unrevealed lists the fields that depend on a sandbox's image and that the sandbox does not settle itself.
func (s *Sandbox) Unrevealed() []string {
	unknown := []string{"stop_signal"}
	_, _, numeric := s.User.IDs()
	for name, settled := range map[string]bool{
		"user":       numeric,
		"workdir":    s.Workdir != "",
		"entrypoint": s.Entrypoint != nil,
		"command":    s.Entrypoint != nil || s.Command != nil,
		"health":     s.Health != nil,
	} {
		if !settled {
			unknown = append(unknown, name)
		}
	}
	slices.Sort(unknown)
	return unknown
}

// declared returns the resource as other blocks see it, before any image or host path is looked at.
func (r *Resource) declared() Subject {
	subject := Subject{Address: r.Address, Spec: r.Spec, Unknown: []string{
		"digest", "inputs", "image_digest", "image_id", "snapshot_hash", "filesystem.binds", "filesystem.hidden", "privileges.seccomp_hash",
	}}
	if r.Spec.Sandbox != nil {
		subject.Unknown = append(subject.Unknown, r.Spec.Sandbox.Unrevealed()...)
	}
	return subject
}
