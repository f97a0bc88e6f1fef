package schema

import (
	"maps"
	"reflect"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
)

const (
	kindProfile    = "profile"
	defaultProfile = "default"
)

// layer is one block of a profile.
type layer struct {
	block   *hcl.Block
	content *hcl.BodyContent
	rules   Sandbox
	site    string
	places  *places
}

// declareProfile adds a block to its profile, of which there may be any number.
func (l *loader) declareProfile(block *hcl.Block) {
	own, name := bodySchemaOf(reflect.TypeFor[Sandbox]()), block.Labels[0]
	schema := &hcl.BodySchema{Attributes: slices.Concat(own.Attributes, []hcl.AttributeSchema{{Name: "locked"}, {Name: kindSite}}), Blocks: own.Blocks}
	added := &layer{block: block, content: l.content(block.Body, schema), places: &places{block: block.DefRange, fields: map[string]hcl.Range{}}}
	l.lockIf(added.content.Attributes["locked"])
	address := Address(kindProfile + "." + name).in(l.module)
	if l.profiles[address] = append(l.profiles[address], added); len(l.profiles[address]) > 1 {
		return
	}
	l.define(kindProfile, name, block.DefRange, func(s *scope) (cty.Value, bool) {
		ok := true
		for _, one := range l.profiles[address] {
			ok = s.decode(one.content, one.block.DefRange, reflect.ValueOf(&one.rules).Elem(), "", one.places) && ok
			site, sited := l.siteIn(one.content, s, one.places)
			one.site, ok = site, ok && sited
		}
		id := cty.StringVal(string(address))
		return cty.ObjectVal(map[string]cty.Value{"address": id, "id": id, "name": cty.StringVal(name)}), ok
	})
}

// applyProfiles adds the default profile to a sandbox, and those that it names.
func (l *loader) applyProfiles(r *Resource, named *hcl.Attribute, s *scope) bool {
	var addresses []Address
	if named != nil {
		var listed struct{ Profiles []Address }
		if !s.decodeAttribute(named, &field{name: named.Name, ref: kindProfile}, reflect.ValueOf(&listed).Elem()) {
			return false
		}
		addresses = listed.Profiles
	}
	if d := l.loaders[0].names[kindProfile][defaultProfile]; d != nil && r.Spec.Sandbox != nil {
		if !s.require(d, r.places.block) {
			return false
		}
		addresses = append(addresses, kindProfile+"."+defaultProfile)
	}
	if len(addresses) == 0 {
		return true
	}
	m := &merger{Report: l.Report, own: r.places, merged: &places{block: r.places.block, fields: maps.Clone(r.places.fields)}, ok: true}
	m.script = l.runtimeOf(r.Spec.Sandbox) == RuntimeJS
	ownSite, ownRuntime := r.Site != "", r.Spec.Sandbox.Runtime
	for _, address := range SortSet(addresses) {
		for _, one := range l.profiles[address] {
			m.from, m.general = one.places, address.Name() == defaultProfile
			m.block(r.Spec.contents(), reflect.ValueOf(&one.rules).Elem(), "")
			m.site(r, one, ownSite)
		}
	}
	if ownSite { // which beats a profile's runtime too
		r.Spec.Sandbox.Runtime = ownRuntime
	}
	r.places = m.merged
	return m.ok && l.checkAgain(r)
}

// merger adds the layers of profiles to one sandbox.
type merger struct {
	*Report
	own, from, merged *places
	ok                bool
	// The default profile is general: it gives a script, and a program, only the rules that each can have.
	general, script bool
}

func (m *merger) block(to, from reflect.Value, prefix string) {
	for _, f := range fieldsOf(to.Type()) {
		path, target, given := prefix+f.name, to.Field(f.index), from.Field(f.index)
		at, set := m.from.fields[path]
		if !set && (path != "secret" || given.Len() == 0) { // a sensitive entry of env is a secret with no block
			continue
		}
		if m.general && (m.script && !holdsForScripts(path) || !m.script && path == "limits.steps") {
			continue
		}
		_, own := m.own.fields[path]
		earlier, taken := m.merged.fields[path]
		switch kind := f.typ.Kind(); {
		case kind == reflect.Pointer && target.IsNil():
			detach(target)
			target.Interface().(defaulter).setDefaults()
			fallthrough
		case kind == reflect.Pointer, kind == reflect.Struct:
			m.block(reflect.Indirect(target), reflect.Indirect(given), path+".")
		case f.set:
			had := entries(target)
			for item := range entries(given) {
				if !had[item].IsValid() {
					m.merged.fields[path+"="+item] = *m.from.find(path, item)
				}
			}
			target.Set(reflect.AppendSlice(target.Slice3(0, target.Len(), target.Len()), given))
			sortSet(target)
		case kind == reflect.Map:
			m.entries(target, given, path)
		case own:
		case taken && !equal(target, given):
			m.disagree(path, at, earlier)
		default:
			target.Set(given)
		}
		if !taken && set {
			m.merged.fields[path] = at
		}
	}
}

func (m *merger) entries(target, given reflect.Value, path string) {
	if target.IsNil() {
		target.Set(reflect.MakeMap(target.Type()))
	}
	for key, value := range given.Seq2() {
		at, entry := *m.from.find(path, key.String()), path+"="+key.String()
		_, own := m.own.fields[entry]
		earlier, taken := m.merged.fields[entry]
		if had := target.MapIndex(key); !had.IsValid() {
			target.SetMapIndex(key, value)
			m.merged.fields[entry] = at
		} else if taken && !own && !equal(had, value) {
			m.disagree(path+"."+key.String(), at, earlier)
		}
	}
}

func (m *merger) disagree(path string, at, earlier hcl.Range) {
	m.ok = false
	m.Fail(&at, "Profiles disagree", "%s has another value at %s line %d. Remove one, or set it in the sandbox.", path, earlier.Filename, earlier.Start.Line)
}
