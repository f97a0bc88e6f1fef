package schema

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite docs/reference.md")

// TestReference keeps the reference page equal to what the fields declare.
func TestReference(t *testing.T) {
	const path = "../docs/reference.md"
	var page strings.Builder
	page.WriteString(`# Reference

Generated from the field declarations by ` + "`go test ./schema -update`" + `. [The language](language.md) has the rest.

**Change** says whether a new value is applied in place or replaces the object. **Access** says how a plan marks it.
A *computed* attribute cannot be set; it shows in plans, and policies and outputs can read it.
`)
	describe(t, &page, "project", reflect.TypeFor[Project](), false, false)
	for _, kind := range []Kind{KindSandbox, KindImage, KindVolume, KindNetwork} {
		describe(t, &page, string(kind), newSpec(kind).contents().Type(), true, false)
	}
	describe(t, &page, "site", reflect.TypeFor[siteSettings](), false, false)
	describe(t, &page, "include", reflect.TypeFor[Include](), false, false)
	describe(t, &page, "approval", reflect.TypeFor[Approval](), false, false)
	describe(t, &page, "waiver", reflect.TypeFor[Waiver](), false, false)
	functions := slices.Sorted(maps.Keys(newEvaluator(Anchors{}, &Report{}).base.Functions))
	fmt.Fprintf(&page, "\n## Functions\n\n`%s`\n", strings.Join(functions, "` `"))

	if *update {
		if err := os.WriteFile(path, []byte(page.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	committed, _ := os.ReadFile(path)
	if difference := cmp.Diff(string(committed), page.String()); difference != "" {
		t.Errorf("run go test ./schema -update:\n%s", difference)
	}
}

func describe(t *testing.T, page *strings.Builder, name string, block reflect.Type, diffed, inPlace bool) {
	columns := []string{"Attribute", "Type", "Meaning", "Change", "Access"}
	if !diffed {
		columns = columns[:3]
	}
	row := func(cells ...string) { fmt.Fprintf(page, "| %s |\n", strings.Join(cells[:len(columns)], " | ")) }
	fmt.Fprintf(page, "\n## %s\n\n", name)
	row(columns...)
	row(slices.Repeat([]string{"---"}, 5)...)

	var nested []field
	for _, f := range fieldsOf(block) {
		if f.doc == "" {
			t.Errorf("%s.%s has no doc tag", name, f.name)
		}
		change, access := "replace", []string{"any change widens", "none", "more widens", "more narrows", "more widens"}[f.bearing]
		if slices.Contains([]string{"image.from", "image.copy", "image.build.context", "sandbox.snapshot"}, name+"."+f.name) {
			access = "a new host path widens"
		}
		if f.inPlace || inPlace {
			change = "in place"
		}
		if f.blockType() != nil && !f.computed {
			if nested = append(nested, f); f.typ.Kind() == reflect.Struct {
				change, access = "", ""
			}
		}
		row("`"+f.name+"`", typeName(f), strings.ReplaceAll(f.doc, "*", `\*`), change, access)
	}
	for _, f := range nested {
		describe(t, page, name+"."+f.name, f.blockType(), f.typ.Kind() != reflect.Slice, f.inPlace)
	}
}

func typeName(f field) string {
	name := typeOf(f.typ).FriendlyName()
	switch {
	case f.label:
		name = "label"
	case f.blockType() != nil && !f.computed && f.typ.Kind() == reflect.Slice:
		name = "blocks"
	case f.blockType() != nil && !f.computed:
		name = "block"
	case f.typ == reflect.TypeFor[Bytes]():
		name = "size"
	case f.typ == reflect.TypeFor[Duration]():
		name = "duration"
	case f.ref != "" && f.ref != kindAny:
		name = strings.Replace(name, "string", string(f.ref), 1)
	}
	if f.computed {
		name += ", computed"
	} else if f.required {
		name += ", required"
	}
	return name
}
