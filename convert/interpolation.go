package convert

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sandform/sandform/internal/secretlike"
)

// deepestBraces keeps a text of unclosed references from being searched to its end for each of them.
const deepestBraces = 200

// piece is some of a text in Compose's syntax: plain text, or else one reference to a variable.
type piece struct {
	text     string // as it is meant if plain, and as it is written if a reference
	name     string
	operator byte // '-' for a default, '?' for a requirement, '+' for an alternative, or 0
	operand  string
}

// piecesOf keeps a "$" that starts no reference as plain text.
func piecesOf(text string) (pieces []piece) {
	var plain strings.Builder
	flush := func() {
		if plain.Len() > 0 {
			pieces = append(pieces, piece{text: plain.String()})
			plain.Reset()
		}
	}
	for text != "" {
		if reference, found := referenceAt(text); found {
			flush()
			pieces, text = append(pieces, reference), text[len(reference.text):]
			continue
		}
		if strings.HasPrefix(text, "$$") {
			text = text[1:]
		}
		plain.WriteByte(text[0])
		text = text[1:]
	}
	flush()
	return pieces
}

// referenceAt reads the reference that text starts with.
func referenceAt(text string) (reference piece, found bool) {
	rest, dollar := strings.CutPrefix(text, "$")
	rest, braced := strings.CutPrefix(rest, "{")
	if !dollar {
		return piece{}, false
	}
	name := rest[:len(rest)-len(strings.TrimLeftFunc(rest, isNameCharacter))]
	if name == "" || name[0] >= '0' && name[0] <= '9' {
		return piece{}, false
	}
	rest = rest[len(name):]
	if !braced {
		return piece{text: "$" + name, name: name}, true
	} else if strings.HasPrefix(rest, "}") {
		return piece{text: "${" + name + "}", name: name}, true
	}
	if rest = strings.TrimPrefix(rest, ":"); rest == "" || !strings.ContainsAny(rest[:1], "-?+") {
		return piece{}, false
	}
	for at, depth := 1, 1; at < len(rest) && depth < deepestBraces; at++ {
		switch rest[at] {
		case '{':
			depth++
		case '}':
			depth--
		}
		if depth == 0 {
			return piece{text: text[:len(text)-len(rest)+at+1], name: name, operator: rest[0], operand: rest[1:at]}, true
		}
	}
	return piece{}, false
}

// escaped spells plain text in Compose's syntax.
func escaped(text string) string { return strings.ReplaceAll(text, "$", "$$") }

// plainText returns what a text means, if it has no reference.
func plainText(text string) (plain string, isPlain bool) {
	switch pieces := piecesOf(text); {
	case len(pieces) == 0:
		return "", true
	case len(pieces) == 1 && pieces[0].name == "":
		return pieces[0].text, true
	}
	return "", false
}

// usualValue is what a text comes to when no variable is set. A reference with no default stays as it is written.
func usualValue(text string) string {
	var out strings.Builder
	for _, p := range piecesOf(text) {
		if p.operator == '-' {
			p.text = usualValue(p.operand)
		}
		out.WriteString(p.text)
	}
	return out.String()
}

// filledIn is a text with some value for each reference, to tell what it looks like. A digit also serves as a port.
func filledIn(text string) string {
	var out strings.Builder
	for _, p := range piecesOf(text) {
		if p.name != "" {
			p.text = "2"
		}
		out.WriteString(p.text)
	}
	return out.String()
}

// splitOutside cuts text at each separator that is not within a reference or square brackets.
func splitOutside(text string, separator byte) (parts []string) {
	start, bracketed := 0, false
	for at := 0; at < len(text); at++ {
		switch reference, found := referenceAt(text[at:]); {
		case found:
			at += len(reference.text) - 1
		case strings.HasPrefix(text[at:], "$$"):
			at++
		case text[at] == '[' || text[at] == ']':
			bracketed = text[at] == '['
		case text[at] == separator && !bracketed:
			parts, start = append(parts, text[start:at]), at+1
		}
	}
	return append(parts, text[start:])
}

// variable is what all the references to one name have in common.
type variable struct {
	fallback *string // the default that every reference has, if they agree on a plain one
	optional bool    // some reference says what to do without it
	required bool
	// secret and open say where it is written: in what looks like a secret's value, or anywhere but in env.
	used, secret, open bool
}

// variables turns Compose's references into Sandform's.
type variables struct {
	byName      map[string]*variable
	projectName string
}

// survey notes every reference in a text, so that it is known which can share a default.
func (vs variables) survey(text string) {
	for _, p := range piecesOf(text) {
		if p.name == "" {
			continue
		}
		fallback, isPlain := plainText(p.operand)
		v := vs.byName[p.name]
		if v == nil {
			v = &variable{fallback: &fallback}
			vs.byName[p.name] = v
		}
		if p.operator != '-' || !isPlain || v.fallback != nil && *v.fallback != fallback {
			v.fallback = nil
		}
		v.optional, v.required = v.optional || p.operator == '-' || p.operator == '+', v.required || p.operator == '?'
		if p.operator != '?' {
			vs.survey(p.operand)
		}
	}
}

// place is where a text is written.
type place int

const (
	inTheOpen place = iota
	inEnv
	inSecret // in env, where it looks like a secret
)

// expr spells a text that shows in plans.
func (vs variables) expr(text string) expr { return vs.exprIn(text, inTheOpen) }

func (vs variables) exprs(texts []string) (items []expr) {
	for _, text := range texts {
		items = append(items, vs.expr(text))
	}
	return items
}

// optional spells a text unless it is empty.
func (vs variables) optional(text string) expr {
	if text == "" {
		return ""
	}
	return vs.expr(text)
}

func (vs variables) exprIn(text string, where place) expr {
	pieces := piecesOf(text)
	if len(pieces) == 1 && pieces[0].name != "" {
		return vs.reference(pieces[0], where)
	}
	var out strings.Builder
	for i, p := range pieces {
		if p.name != "" {
			out.WriteString("${" + string(vs.reference(p, where)) + "}")
			continue
		}
		head := p.text
		if i < len(pieces)-1 { // a "$" would escape the reference that follows
			head = strings.TrimRight(head, "$")
		}
		quoted := quote(head)
		if out.WriteString(quoted[1 : len(quoted)-1]); head != p.text {
			out.WriteString("${" + quote(p.text[len(head):]) + "}")
		}
	}
	return expr(`"` + out.String() + `"`)
}

func (vs variables) reference(p piece, where place) expr {
	if known := map[string]expr{"PWD": "path.cwd", "HOME": `pathexpand("~")`, "COMPOSE_PROJECT_NAME": literal(vs.projectName)}[p.name]; known != "" {
		if p.operator == '+' {
			return vs.exprIn(p.operand, where)
		}
		return known
	}
	if vs.byName[p.name] == nil {
		vs.survey(p.text)
	}
	v, name := vs.byName[p.name], "var."+p.name
	v.used, v.secret, v.open = true, v.secret || where == inSecret, v.open || where == inTheOpen
	switch {
	case p.operator == '+':
		return expr(fmt.Sprintf(`(%s != "" ? %s : "")`, name, vs.exprIn(p.operand, where)))
	case p.operator == '-' && v.fallback == nil:
		return expr(fmt.Sprintf(`(%s != "" ? %[1]s : %s)`, name, vs.exprIn(p.operand, where)))
	}
	return expr(name)
}

// declareIn writes a block for each variable that the result uses.
func (vs variables) declareIn(d *document) {
	for _, name := range slices.Sorted(maps.Keys(vs.byName)) {
		v := vs.byName[name]
		if !v.used {
			continue
		}
		b := &block{kind: "variable", label: name}
		d.blocks[b.kind] = append(d.blocks[b.kind], b)
		if b.set("type", "string"); v.fallback != nil {
			b.set("default", literal(*v.fallback))
		} else if v.optional && !v.required {
			b.set("default", `""`)
		}
		if secret := v.secret || secretlike.Likely(name, "some value"); secret && !v.open {
			b.set("sensitive", "true")
		} else if secret {
			d.note(b, "var.%s may be a secret, but it is used outside env, so its value shows in plans.", name)
		}
	}
}
