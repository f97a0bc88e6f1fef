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
	return weighSources(diffSpecs(before, after), before, after)
}

func diffSpecs(before, after Spec) []Difference {
	b, a := before.contents(), after.contents()
	switch {
	case !b.IsValid() && !a.IsValid():
		return nil
	case !b.IsValid():
		return diffCreation(after)
	case !a.IsValid():
		return undone(diffCreation(before))
	}
	return diffStruct(nil, "", b, a, false)
}

// diffCreation narrows nothing. A new sandbox widens access by its runtime, and by what it has beyond a bare one.
func diffCreation(spec Spec) []Difference {
	after := spec.contents()
	nothing := reflect.Zero(after.Type())
	c := comparison{before: nothing, after: after}
	if s := spec.Sandbox; s != nil {
		bare := &Sandbox{}
		if bare.setDefaults(); !s.User.IsRoot() {
			bare.User = s.User
		}
		c.before = reflect.ValueOf(bare).Elem()
	}
	differences := c.block(nil, "", nothing, c.before, after, false)
	relabel(differences, Narrows, Same)
	return differences
}

// undone turns a creation into the deletion.
func undone(differences []Difference) []Difference {
	for i := range differences {
		d := &differences[i]
		d.Before, d.After = d.After, d.Before
		for j, item := range d.Items {
			d.Items[j].Before, d.Items[j].After = item.After, item.Before
		}
	}
	relabel(differences, Widens, Narrows)
	return differences
}

func relabel(differences []Difference, from, to Access) {
	for i := range differences {
		d := &differences[i]
		if d.Access == from {
			d.Access = to
		}
		for j := range d.Items {
			if d.Items[j].Access == from {
				d.Items[j].Access = to
			}
		}
	}
}

func diffStruct(found []Difference, prefix string, before, after reflect.Value, inPlace bool) []Difference {
	return comparison{before, after}.block(found, prefix, before, before, after, inPlace)
}

// comparison holds the two wholes whose access is compared, since one field's meaning may depend on another.
type comparison struct{ before, after reflect.Value }

// block compares one struct. Differences lead from shown, and their access is judged from before.
func (c comparison) block(found []Difference, prefix string, shown, before, after reflect.Value, inPlace bool) []Difference {
	fields := fieldsOf(before.Type())
	for i := range fields {
		f := &fields[i]
		s, b, a := shown.Field(f.index), before.Field(f.index), after.Field(f.index)
		if equal(s, a) {
			continue
		}
		difference := Difference{Path: prefix + f.name, Replaces: !inPlace && !f.inPlace, Access: Same}
		switch kind := f.typ.Kind(); {
		case kind == reflect.Struct || kind == reflect.Pointer:
			first := len(found)
			found = c.block(found, difference.Path+".", orZero(s), orZero(b), orZero(a), !difference.Replaces)
			if kind == reflect.Pointer && f.bearing != neutral && b.IsNil() != a.IsNil() {
				setAccess(found[first:], f.bearing.of(b.IsNil()))
			}
			continue
		case kind == reflect.Map || f.set:
			difference.Items = c.items(f, b, a)
			for _, item := range difference.Items {
				difference.Access = difference.Access.And(item.Access)
			}
		default:
			difference.Before, difference.After, difference.Access = f.spell(s), f.spell(a), c.scalar(f, b, a)
		}
		found = append(found, difference)
	}
	return found
}

func (c comparison) scalar(f *field, before, after reflect.Value) Access {
	switch was, is := f.amount(before), f.amount(after); {
	case equal(before, after), f.strict != nil && was == is:
		return Same
	case f.meaning != nil:
		return c.judge(f)("")
	default:
		return f.bearing.of(is > was)
	}
}

// judge asks a field's meaning both ways round, so that what narrows always widens when it is undone.
func (c comparison) judge(f *field) func(entry string) Access {
	gains, loses := f.meaning(c.after, c.before), f.meaning(c.before, c.after)
	return func(entry string) Access {
		switch {
		case gains(entry):
			return Widens
		case loses(entry):
			return Narrows
		}
		return Same
	}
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

func (c comparison) items(f *field, before, after reflect.Value) []Item {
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

	access := func(key string) Access { return f.bearing.of(a[key].IsValid()) }
	if f.meaning != nil {
		access = c.judge(f)
	}
	items := make([]Item, len(keys))
	for i, key := range keys {
		item := Item{Before: literal(b[key]), After: literal(a[key]), Access: Same}
		if !f.set {
			item.Key = key
		}
		if !f.set || item.Before != item.After {
			item.Access = access(key)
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
	case f.strict != nil:
		if slices.Contains(f.strict, v.String()) {
			amount = 1
		}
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
