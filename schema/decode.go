package schema

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/gocty"
)

// kindAny in a ref tag takes any resource, or its address as text.
const kindAny Kind = "any"

// defaulter is a block whose unset fields are not zero.
type defaulter interface{ setDefaults() }

var bodySchemas sync.Map // reflect.Type → *hcl.BodySchema

func bodySchemaOf(t reflect.Type) *hcl.BodySchema {
	if known, ok := bodySchemas.Load(t); ok {
		return known.(*hcl.BodySchema)
	}
	schema := &hcl.BodySchema{}
	for _, f := range fieldsOf(t) {
		switch {
		case f.computed, f.label:
		case f.blockType() == nil:
			schema.Attributes = append(schema.Attributes, hcl.AttributeSchema{Name: f.name, Required: f.required})
		case labelOf(f.blockType()) != nil:
			schema.Blocks = append(schema.Blocks, hcl.BlockHeaderSchema{Type: f.name, LabelNames: []string{"name"}})
		default:
			schema.Blocks = append(schema.Blocks, hcl.BlockHeaderSchema{Type: f.name})
		}
	}
	if len(schema.Blocks) > 0 {
		schema.Blocks = append(schema.Blocks, hcl.BlockHeaderSchema{Type: "dynamic", LabelNames: []string{"type"}})
	}
	bodySchemas.Store(t, schema)
	return schema
}

func labelOf(t reflect.Type) *field {
	if first := &fieldsOf(t)[0]; first.label {
		return first
	}
	return nil
}

// decodeBlock fills a struct from a top-level block that has no meta-arguments.
func decodeBlock[T any](s *scope, block *hcl.Block, into *T) (*places, bool) {
	at := &places{block: block.DefRange, fields: map[string]hcl.Range{}}
	target := reflect.ValueOf(into).Elem()
	return at, s.decode(s.content(block.Body, bodySchemaOf(target.Type())), block.DefRange, target, "", at)
}

// decode fills the struct target from a block's content. It skips what is not one of target's fields.
func (s *scope) decode(content *hcl.BodyContent, block hcl.Range, target reflect.Value, prefix string, at *places) bool {
	if d, ok := target.Addr().Interface().(defaulter); ok {
		d.setDefaults()
	}
	ok := s.decodeBlocks(content.Blocks, target, prefix, at)
	fields := fieldsOf(target.Type())
	for i := range fields {
		f := &fields[i]
		if attribute := content.Attributes[f.name]; attribute != nil {
			_, again := at.fields[prefix+f.name] // for another instance
			at.fields[prefix+f.name] = attribute.Expr.Range()
			value, evaluated := s.eval(attribute.Expr)
			if value.IsNull() {
				at.nulls = append(at.nulls, prefix+f.name)
			}
			if ok = evaluated && s.store(value, attribute, f, target) && ok; !again && (f.set || f.typ.Kind() == reflect.Map) {
				at.notePlaces(prefix+f.name, attribute.Expr, target.Field(f.index))
			}
		} else if f.required {
			ok = false
		}
	}
	if c, checks := target.Addr().Interface().(checker); checks && ok && !s.dry {
		checked := review{report: s.Report, content: content, at: block, prefix: prefix, places: at}
		c.check(&checked)
		ok = !checked.failed
	}
	for i := range fields {
		if fields[i].set {
			sortSet(target.Field(fields[i].index))
		}
	}
	return ok
}

func (s *scope) decodeBlocks(blocks hcl.Blocks, target reflect.Value, prefix string, at *places) bool {
	ok, seen := true, map[string]bool{}
	for _, block := range blocks {
		expanded, name := []scopedBlock{{block, s}}, block.Type
		if name == "dynamic" {
			name = block.Labels[0]
		}
		f := fieldNamed(target.Type(), name)
		if block.Type == "dynamic" {
			if f == nil || f.computed || f.blockType() == nil {
				s.Fail(&block.LabelRanges[0], "Unsupported block type", "Blocks of type %q cannot be generated here.", name)
				ok = false
				continue
			}
			var expands bool
			expanded, expands = s.expandDynamic(block)
			ok = ok && expands
		}
		if f == nil {
			continue
		}
		for _, one := range expanded {
			if one.scope.dry {
				one.decodeInto(reflect.New(f.typ).Elem(), f, prefix, at)
				continue
			}
			if seen[name] && f.typ.Kind() != reflect.Slice {
				s.Fail(&one.DefRange, "Block given twice", "There can be only one %s block here. Merge them.", name)
			}
			seen[name] = true
			ok = one.decodeInto(target.Field(f.index), f, prefix, at) && ok
		}
	}
	return ok
}

func (b scopedBlock) decodeInto(target reflect.Value, f *field, prefix string, at *places) bool {
	nested := reflect.New(f.blockType())
	if f.typ.Kind() == reflect.Struct {
		nested = target.Addr()
	}
	if label := labelOf(f.blockType()); label != nil && len(b.Labels) == 1 {
		nested.Elem().Field(label.index).SetString(b.Labels[0])
	} else if (label != nil || len(b.Labels) > 0) && !b.scope.dry {
		b.scope.Fail(&b.DefRange, "Wrong labels", "A dynamic secret or credential block needs labels = [NAME], and other blocks take none.")
		return false
	}
	path := prefix + f.name
	at.fields[path] = b.DefRange
	ok := b.scope.decode(b.scope.content(b.Body, bodySchemaOf(f.blockType())), b.DefRange, nested.Elem(), path+".", at)
	switch f.typ.Kind() {
	case reflect.Pointer:
		target.Set(nested)
	case reflect.Slice:
		at.fields[path+"="+text(nested.Elem())] = b.DefRange
		target.Set(reflect.Append(target, nested.Elem()))
	}
	return ok
}

func (s *scope) decodeAttribute(attribute *hcl.Attribute, f *field, owner reflect.Value) bool {
	value, ok := s.eval(attribute.Expr)
	return ok && s.store(value, attribute, f, owner)
}

func (s *scope) store(value cty.Value, attribute *hcl.Attribute, f *field, owner reflect.Value) bool {
	if sandbox, isSandbox := owner.Addr().Interface().(*Sandbox); isSandbox && f.name == "env" && value.ContainsMarked() {
		value = sandbox.takeSecrets(value)
	}
	if f.ref != "" {
		var err error
		if value, err = addressesIn(value, f.ref); err != nil {
			s.Fail(attribute.Expr.Range().Ptr(), "Invalid "+f.name, "%s", Sentence(err))
			return false
		}
	}
	if f.required && value.IsNull() {
		s.Fail(attribute.Expr.Range().Ptr(), "Invalid "+f.name, "It is required, so it cannot be null.")
		return false
	}
	ok := s.assign(value, attribute, owner.Field(f.index))
	if anchor := s.anchor(attribute, value); ok && anchor != nil {
		rebase(owner.Field(f.index), f.name, anchor)
	}
	return ok
}

// decodeValue evaluates an attribute into a variable. Null leaves the variable as it is.
func decodeValue[T any](s *scope, attribute *hcl.Attribute, into *T) bool {
	if attribute == nil {
		return true
	}
	value, ok := s.eval(attribute.Expr)
	return ok && s.assign(value, attribute, reflect.ValueOf(into).Elem())
}

func (s *scope) assign(value cty.Value, attribute *hcl.Attribute, target reflect.Value) bool {
	if !s.concrete(value, attribute.Name, attribute.Expr.Range()) {
		return false
	}
	if value.IsNull() {
		return true
	}
	err := set(target, value)
	if err != nil {
		s.Fail(attribute.Expr.Range().Ptr(), "Invalid "+attribute.Name, "%s", Sentence(err))
	}
	return err == nil
}

func set(target reflect.Value, value cty.Value) error {
	if value.IsNull() {
		return errors.New("a list cannot hold null; drop it with compact()")
	}
	p, parses := target.Addr().Interface().(parser)
	switch t := value.Type(); {
	case parses || target.Kind() == reflect.String:
		value, err := convert.Convert(wholeAsText(value), cty.String)
		switch {
		case err != nil:
			return fmt.Errorf("it must be a string, not %s", t.FriendlyName())
		case strings.ContainsRune(value.AsString(), 0):
			return errors.New("text cannot hold a NUL character")
		case parses:
			return p.parse(value.AsString())
		}
		target.SetString(value.AsString())
	case target.Kind() == reflect.Slice:
		if !isList(t) {
			return fmt.Errorf("it must be a list, not %s; put it in square brackets", t.FriendlyName())
		}
		items := value.AsValueSlice()
		target.Set(reflect.MakeSlice(target.Type(), len(items), len(items)))
		for i, item := range items {
			if err := set(target.Index(i), item); err != nil {
				return err
			}
		}
	case target.Kind() == reflect.Map:
		if !t.IsMapType() && !t.IsObjectType() {
			return fmt.Errorf(`it must be a map such as { NAME = "value" }, not %s`, t.FriendlyName())
		}
		target.Set(reflect.MakeMap(target.Type()))
		for key, item := range value.Elements() {
			if item.IsNull() {
				continue
			}
			entry := reflect.New(target.Type().Elem()).Elem()
			if err := set(entry, item); err != nil {
				return fmt.Errorf("%q: %w", key.AsString(), err)
			}
			target.SetMapIndex(reflect.ValueOf(key.AsString()), entry)
		}
	default:
		value, err := convert.Convert(value, typeOf(target.Type()))
		if err != nil {
			return err
		}
		return gocty.FromCtyValue(value, target.Addr().Interface())
	}
	return nil
}

func isList(t cty.Type) bool { return t.IsListType() || t.IsTupleType() || t.IsSetType() }

// addressesIn replaces a resource, or each one in a list, with its address.
func addressesIn(value cty.Value, kind Kind) (cty.Value, error) {
	t := value.Type()
	switch {
	case value.IsMarked(), !value.IsKnown(), value.IsNull():
		return value, nil
	case isList(t):
		items := value.AsValueSlice()
		for i := range items {
			var err error
			if items[i], err = addressesIn(items[i], kind); err != nil {
				return value, err
			}
		}
		return cty.TupleVal(items), nil
	case t.IsObjectType() && t.HasAttribute("address") && t.HasAttribute("id"):
		if address := value.GetAttr("address"); address.Type() == cty.String && address.IsKnown() && !address.IsNull() && !address.IsMarked() {
			if kind == kindAny || Address(address.AsString()).Kind() == kind {
				return address, nil
			}
		}
	case t == cty.String && (kind == kindAny || kind == KindImage && !IsImageAddress(value.AsString())):
		return value, nil
	}
	if kind == kindAny {
		kind = KindSandbox
	}
	return value, fmt.Errorf(`refer to one %[1]s block, with no quotes: %[1]s.NAME, or %[1]s.NAME["KEY"] for an instance`, kind)
}

func setInto[T any](into *T, value cty.Value) error { return set(reflect.ValueOf(into).Elem(), value) }
