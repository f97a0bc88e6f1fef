package convert

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"

	"github.com/sandform/sandform/internal/printable"
)

// expr is an expression of HCL. The empty one is no value.
type expr string

func literal(text string) expr { return expr(quote(text)) }

func literals[T ~string](texts []T) (items []expr) {
	for _, text := range texts {
		items = append(items, literal(string(text)))
	}
	return items
}

// listOf spells a list, on one line if that is short.
func listOf(items []expr) expr {
	const longest = 100
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = string(item)
	}
	if line := strings.Join(texts, ", "); len(line) <= longest {
		return expr("[" + line + "]")
	}
	return expr("[\n" + strings.Join(texts, ",\n") + ",\n]")
}

func mapOf(entries map[string]expr) expr {
	if len(entries) == 0 {
		return ""
	}
	var out strings.Builder
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		spelled := key
		if !hclsyntax.ValidIdentifier(key) || slices.Contains([]string{"for", "null", "true", "false"}, key) {
			spelled = quote(key)
		}
		fmt.Fprintf(&out, "%s = %s\n", spelled, entries[key])
	}
	return expr("{\n" + out.String() + "}")
}

// block is a block of the result, or with no type the whole file.
type block struct {
	kind, label string
	comments    []string
	attributes  []string
	blocks      []*block
}

func (b *block) set(name string, value expr) {
	if value != "" {
		b.attributes = append(b.attributes, name+" = "+string(value))
	}
}

func (b *block) setList(name string, items []expr) {
	if len(items) > 0 {
		b.set(name, listOf(items))
	}
}

func (b *block) add(kind, label string) *block {
	b.blocks = append(b.blocks, &block{kind: kind, label: label})
	return b.blocks[len(b.blocks)-1]
}

// only returns the one nested block of that type.
func (b *block) only(kind string) *block {
	if at := slices.IndexFunc(b.blocks, func(nested *block) bool { return nested.kind == kind }); at >= 0 {
		return b.blocks[at]
	}
	return b.add(kind, "")
}

func (b *block) reference() expr { return expr(b.kind + "." + b.label) }

func (b *block) write(out *strings.Builder) {
	if b.label == "" && len(b.attributes)+len(b.blocks) == 0 {
		return
	}
	if !strings.HasSuffix(out.String(), "{\n") {
		out.WriteString("\n")
	}
	for _, comment := range b.comments {
		out.WriteString("# " + printable.Line(comment) + "\n")
	}
	if out.WriteString(b.kind); b.label != "" {
		out.WriteString(" " + quote(b.label))
	}
	if len(b.attributes)+len(b.blocks) == 0 {
		out.WriteString(" {}\n")
		return
	}
	out.WriteString(" {\n")
	for _, attribute := range b.attributes {
		out.WriteString(attribute + "\n")
	}
	for _, nested := range b.blocks {
		nested.write(out)
	}
	out.WriteString("}\n")
}

// document gathers the top-level blocks of a result, and its notes.
type document struct {
	project *block
	blocks  map[string][]*block // by type
	byName  map[[2]string]*block
	taken   map[expr]bool
	notes   []string
}

func newDocument(project string) *document {
	d := &document{project: &block{kind: "project"}, blocks: map[string][]*block{}, byName: map[[2]string]*block{}, taken: map[expr]bool{}}
	name := strings.TrimLeft(strings.ToLower(identifier(project)), "_-")
	if name == "" {
		name = "converted"
	}
	d.project.set("name", literal(name))
	return d
}

// identifier turns another tool's name into one that a block can have.
func identifier(name string) string {
	const longest = 59 // leaves room for a number
	name = strings.Map(func(r rune) rune {
		if isNameCharacter(r) {
			return r
		}
		return '-'
	}, name)
	if name == "" || name[0] == '-' || name[0] >= '0' && name[0] <= '9' {
		name = "_" + name
	}
	return name[:min(len(name), longest)]
}

func isNameCharacter(r rune) bool {
	return r == '_' || r >= '0' && r <= '9' || r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z'
}

// declare returns the block for one of the source's names, and whether it is new.
func (d *document) declare(kind, name string) (b *block, fresh bool) {
	if b = d.byName[[2]string{kind, name}]; b != nil {
		return b, false
	}
	b = d.declareAnother(kind, name)
	d.byName[[2]string{kind, name}] = b
	return b, true
}

// declareAnother returns a block that no name of the source's leads to.
func (d *document) declareAnother(kind, name string) *block {
	b := &block{kind: kind, label: identifier(name)}
	for number := 2; d.taken[b.reference()]; number++ {
		b.label = fmt.Sprint(identifier(name), "_", number)
	}
	d.taken[b.reference()], d.blocks[kind] = true, append(d.blocks[kind], b)
	return b
}

// note names what is lost or changed, to the user and above the block.
func (d *document) note(on *block, format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(on.comments, text) {
		on.comments, d.notes = append(on.comments, text), append(d.notes, text)
	}
}

func (d *document) result() Result {
	var out strings.Builder
	d.project.write(&out)
	for _, kind := range []string{"variable", "image", "volume", "network", "sandbox"} {
		for _, b := range d.blocks[kind] {
			b.write(&out)
		}
	}
	return Result{HCL: hclwrite.Format([]byte(strings.TrimSpace(out.String()) + "\n")), Notes: d.notes}
}
