package schema

import (
	"reflect"
	"slices"
	"strings"
	"sync"
)

// field is what a spec's tags declare about one of its fields.
type field struct {
	name, doc string
	index     int
	typ       reflect.Type
	ref       Kind
	bearing   bearing
	meaning   meaning  // nil where the bearing says it all
	strict    []string // the values that guard

	inPlace, recorded, computed, required, set, label, sensitive, long bool
}

// bearing is how a field's value relates to access.
type bearing int

const (
	undeclared bearing = iota
	neutral
	grant
	guard
	bound
)

// blockType returns the struct that the field nests once, optionally or many times, or nil.
func (f *field) blockType() reflect.Type {
	t := f.typ
	if t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return nil
	}
	return t
}

var declaredFields sync.Map // reflect.Type → []field

func fieldsOf(t reflect.Type) []field {
	if known, ok := declaredFields.Load(t); ok {
		return known.([]field)
	}
	var fields []field
	for i := range t.NumField() {
		declared := t.Field(i)
		name, _, _ := strings.Cut(declared.Tag.Get("json"), ",")
		if name == "" {
			continue
		}
		f := field{name: name, doc: declared.Tag.Get("doc"), index: i, typ: declared.Type}
		for option := range strings.SplitSeq(declared.Tag.Get("sf"), ",") {
			f.declare(option)
		}
		fields = append(fields, f)
	}
	declaredFields.Store(t, fields)
	return fields
}

func (f *field) declare(option string) {
	switch name, value, _ := strings.Cut(option, "="); name {
	case "":
	case "inplace":
		f.inPlace = true
	case "recorded":
		f.inPlace, f.recorded = true, true
	case "neutral":
		f.bearing = neutral
	case "grant":
		f.bearing = grant
	case "guard":
		f.bearing = guard
	case "bound":
		f.bearing = bound
	case "by":
		f.meaning = meaningNamed(value)
	case "strict":
		f.bearing, f.strict = guard, strings.Split(value, "|")
	case "computed":
		f.computed = true
	case "required":
		f.required = true
	case "set":
		f.set = true
	case "label":
		f.label = true
	case "sensitive":
		f.sensitive = true
	case "long":
		f.long = true
	case "ref":
		f.ref = Kind(value)
	default:
		panic("schema: field " + f.name + " has the unknown option " + option)
	}
}

func fieldNamed(t reflect.Type, name string) *field {
	fields := fieldsOf(t)
	if at := slices.IndexFunc(fields, func(f field) bool { return f.name == name }); at >= 0 {
		return &fields[at]
	}
	return nil
}

// contents returns the struct that the spec holds, or the invalid value.
func (s Spec) contents() reflect.Value {
	union := reflect.ValueOf(s)
	for i := range union.NumField() {
		if !union.Field(i).IsNil() {
			return union.Field(i).Elem()
		}
	}
	return reflect.Value{}
}

// Clone returns a spec whose fields can be set without changing s. Lists and maps stay shared.
func (s Spec) Clone() Spec {
	union := reflect.ValueOf(&s).Elem()
	for i := range union.NumField() {
		if !union.Field(i).IsNil() {
			detach(union.Field(i))
		}
	}
	return s
}

// detach points pointer at a copy of what it pointed at, or at a zero value.
func detach(pointer reflect.Value) {
	fresh := reflect.New(pointer.Type().Elem())
	if !pointer.IsNil() {
		fresh.Elem().Set(pointer.Elem())
	}
	pointer.Set(fresh)
}

// WithRecorded returns s with the fields that only a record stores taken from record.
func (s Spec) WithRecorded(record Spec) Spec {
	if !s.Exists() || !record.Exists() {
		return s
	}
	s = s.Clone()
	copyRecorded(s.contents(), record.contents())
	return s
}

func copyRecorded(to, from reflect.Value) {
	for _, f := range fieldsOf(to.Type()) {
		if f.recorded {
			to.Field(f.index).Set(from.Field(f.index))
		} else if f.typ.Kind() == reflect.Struct {
			copyRecorded(to.Field(f.index), from.Field(f.index))
		}
	}
}

// FieldPath leads to a field, or on to one key of a map: {"limits", "memory"}, {"env", "MODE"}.
type FieldPath []string

// With returns s with the values at paths taken from other.
func (s Spec) With(paths []FieldPath, other Spec) Spec {
	if len(paths) == 0 || !s.Exists() || !other.Exists() {
		return s
	}
	s = s.Clone()
	for _, path := range paths {
		copyPath(s.contents(), other.contents(), path)
	}
	return s
}

func copyPath(to, from reflect.Value, path FieldPath) {
	switch {
	case len(path) == 0, to.Kind() == reflect.Pointer && (to.IsNil() || from.IsNil()):
		to.Set(from)
	case to.Kind() == reflect.Pointer:
		detach(to)
		copyPath(to.Elem(), from.Elem(), path)
	case to.Kind() == reflect.Map:
		merged := reflect.MakeMap(to.Type())
		for key, value := range to.Seq2() {
			merged.SetMapIndex(key, value)
		}
		key := reflect.ValueOf(path[0])
		merged.SetMapIndex(key, from.MapIndex(key))
		to.Set(merged)
	default:
		index := fieldNamed(to.Type(), path[0]).index
		copyPath(to.Field(index), from.Field(index), path[1:])
	}
}

// settable names the fields that a configuration can set.
func settable(t reflect.Type) (names []string) {
	for _, f := range fieldsOf(t) {
		if !f.computed {
			names = append(names, f.name)
		}
	}
	return names
}
