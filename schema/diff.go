package schema

import (
	"crypto/sha256"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// Access says what a change does to a sandbox's power.
type Access string

// The effects on access.
const (
	Same    Access = "same"
	Narrows Access = "narrows"
	Widens  Access = "widens"
)

// And returns the effect of two changes together.
func (a Access) And(b Access) Access {
	if a == Widens || b == Same {
		return a
	}
	return b
}

// Difference is one field that differs. A set or a map lists its Items; anything
// else has Before and After, spelled as in HCL and empty where there is no value.
type Difference struct {
	Path     string `json:"path"`
	Before   string `json:"before,omitempty"`
	After    string `json:"after,omitempty"`
	Items    []Item `json:"items,omitempty"`
	Replaces bool   `json:"replaces,omitempty"`
	Access   Access `json:"access"`
}

// Item is one entry of a set or a map that differs. An entry of a set with the
// same Before and After differs in a part that is not shown.
type Item struct {
	Key    string `json:"key,omitempty"`
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`
	Access Access `json:"access"`
}

// Diff lists the fields in which two specs of one kind differ, in the order of
// their declaration. Either may be empty. It is the only diff there is.
func Diff(before, after Spec) []Difference {
	b, a := before.contents(), after.contents()
	switch {
	case !b.IsValid() && !a.IsValid():
		return nil
	case !b.IsValid():
		b = reflect.Zero(a.Type())
	case !a.IsValid():
		a = reflect.Zero(b.Type())
	}
	return diffStruct(nil, "", b, a, false)
}

func diffStruct(found []Difference, prefix string, before, after reflect.Value, inPlace bool) []Difference {
	fields := fieldsOf(before.Type())
	for i := range fields {
		f := &fields[i]
		b, a := before.Field(f.index), after.Field(f.index)
		if equal(b, a) {
			continue
		}
		difference := Difference{Path: prefix + f.name, Replaces: !inPlace && !f.inPlace, Access: Same}
		switch kind := f.typ.Kind(); {
		case kind == reflect.Struct || kind == reflect.Pointer:
			first := len(found)
			found = diffStruct(found, difference.Path+".", orZero(b), orZero(a), !difference.Replaces)
			if kind == reflect.Pointer && b.IsNil() != a.IsNil() {
				setAccess(found[first:], f.bearing.of(b.IsNil()))
			}
			continue
		case kind == reflect.Map || f.set:
			difference.Items = diffItems(f, b, a)
			for _, item := range difference.Items {
				difference.Access = difference.Access.And(item.Access)
			}
		default:
			difference.Before, difference.After = f.spell(b), f.spell(a)
			difference.Access = f.bearing.of(f.amount(a) > f.amount(b))
		}
		found = append(found, difference)
	}
	return found
}

// setAccess gives every field of a block that comes or goes the block's own effect.
func setAccess(differences []Difference, access Access) {
	for i := range differences {
		differences[i].Access = access
		for j := range differences[i].Items {
			differences[i].Items[j].Access = access
		}
	}
}

func orZero(v reflect.Value) reflect.Value {
	if v.Kind() == reflect.Pointer && v.IsNil() {
		return reflect.Zero(v.Type().Elem())
	}
	return reflect.Indirect(v)
}

func diffItems(f *field, before, after reflect.Value) []Item {
	b, a := entries(before), entries(after)
	keys := make([]string, 0, len(b)+len(a))
	for key, value := range b {
		if other, kept := a[key]; !kept || !equal(value, other) {
			keys = append(keys, key)
		}
	}
	for key := range a {
		if _, kept := b[key]; !kept {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)

	items := make([]Item, len(keys))
	for i, key := range keys {
		item := Item{Before: literal(b[key]), After: literal(a[key]), Access: f.bearing.of(a[key].IsValid())}
		if !f.set {
			item.Key = key
		} else if item.Before == item.After {
			item.Access = Same
		}
		items[i] = item
	}
	return items
}

func entries(collection reflect.Value) map[string]reflect.Value {
	byKey := make(map[string]reflect.Value, collection.Len())
	for key, value := range collection.Seq2() {
		if collection.Kind() == reflect.Map {
			byKey[key.String()] = value
		} else {
			byKey[text(value)] = value
		}
	}
	return byKey
}

// of returns the effect of a field's having more in it, or less.
func (b bearing) of(more bool) Access {
	switch {
	case b == neutral:
		return Same
	case b != undeclared && more == (b == guard):
		return Narrows
	}
	return Widens
}

// amount orders a field's values. A negative number stands for no limit.
func (f *field) amount(v reflect.Value) float64 {
	var amount float64
	switch {
	case v.CanInt():
		amount = float64(v.Int())
	case v.CanFloat():
		amount = v.Float()
	case !v.IsZero():
		amount = 1
	}
	if amount < 0 || amount == 0 && f.bearing == bound {
		return math.Inf(1)
	}
	return amount
}

// equal compares declared fields only, and takes nil for empty.
func equal(a, b reflect.Value) bool {
	switch a.Kind() {
	case reflect.Pointer:
		return a.Pointer() == b.Pointer() || !a.IsNil() && !b.IsNil() && equal(a.Elem(), b.Elem())
	case reflect.Struct:
		fields := fieldsOf(a.Type())
		for i := range fields {
			if !equal(a.Field(fields[i].index), b.Field(fields[i].index)) {
				return false
			}
		}
		return true
	case reflect.Slice:
		for i := range min(a.Len(), b.Len()) {
			if !equal(a.Index(i), b.Index(i)) {
				return false
			}
		}
		return a.Len() == b.Len()
	case reflect.Map:
		return a.Len() == 0 && b.Len() == 0 || reflect.DeepEqual(a.Interface(), b.Interface())
	}
	return a.Equal(b)
}

func (f *field) spell(v reflect.Value) string {
	switch {
	case v.IsZero(), v.Kind() == reflect.Slice && v.Len() == 0:
		return ""
	case f.sensitive:
		return "(sensitive)"
	case f.long && (v.Len() > 80 || strings.Contains(strings.TrimSpace(v.String()), "\n")):
		return fmt.Sprintf("(%d bytes, sha256:%.8x)", v.Len(), sha256.Sum256([]byte(v.String())))
	}
	return literal(v)
}

// literal spells a value as HCL would.
func literal(v reflect.Value) string {
	if !v.IsValid() {
		return ""
	}
	if v.Kind() == reflect.Slice {
		items := make([]string, v.Len())
		for i := range items {
			items[i] = literal(v.Index(i))
		}
		return "[" + strings.Join(items, ", ") + "]"
	}
	if _, named := v.Interface().(fmt.Stringer); named || v.Kind() == reflect.String {
		return strconv.Quote(text(v))
	}
	return text(v)
}

func text(v reflect.Value) string {
	if v.Kind() == reflect.String {
		return v.String()
	}
	return fmt.Sprint(v.Interface())
}

// SortSet puts a set in its canonical order, with no repeats.
func SortSet[T any](set []T) []T {
	list := reflect.ValueOf(&set).Elem()
	sortSet(list)
	return set
}

func sortSet(list reflect.Value) {
	if list.Len() < 2 {
		return
	}
	byText := entries(list)
	keys := make([]string, 0, len(byText))
	for key := range byText {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	sorted := reflect.MakeSlice(list.Type(), len(keys), len(keys))
	for i, key := range keys {
		sorted.Index(i).Set(byText[key])
	}
	list.Set(sorted)
}
