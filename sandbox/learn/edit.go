package learn

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/sandform/sandform/sandbox/hostfs"
	"github.com/sandform/sandform/schema"
)

// Quote spells text as an HCL string.
func Quote(text string) string { return string(hclwrite.TokensForValue(cty.StringVal(text)).Bytes()) }

// Spelling returns the grant's value as a file in anchors.Dir has it: a path in the project is relative, and another in the home starts with ~.
func (g Grant) Spelling(anchors schema.Anchors) string {
	if !strings.HasPrefix(g.Attribute, "filesystem.") {
		return g.Value
	}
	model, project := schema.HostPath("/"), hostfs.ProjectFolder(anchors)
	switch anchors.Home = hostfs.Real(anchors.Home); {
	case schema.Within(g.Value, project) && project != anchors.Home:
		model = "."
	case anchors.Home != "." && schema.Within(g.Value, anchors.Home):
		model = "~"
	case schema.Within(g.Value, filepath.Dir(project)) && strings.Count(project, "/") > 2: // a neighbour of the project
		model = "."
	}
	text := string(anchors.Like(model, g.Value))
	if g.Attribute == "filesystem.hide" { // it is a pattern
		return strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "{", `\{`, "}", `\}`).Replace(text)
	}
	return text
}

// AddTo returns a file's text with the lesson in one sandbox's block. It only inserts, so the user's comments and order stay.
func (l Lesson) AddTo(text []byte, sandbox string, anchors schema.Anchors) ([]byte, error) {
	e := &editor{text: text, sandbox: sandbox}
	for _, attribute := range []string{"filesystem.read", "filesystem.list", "filesystem.write", "filesystem.hide", "network.allow", "network.publish"} {
		var items strings.Builder
		for _, g := range l.Grants {
			if g.Attribute == attribute {
				fmt.Fprintf(&items, "%s,%s\n", Quote(g.Spelling(anchors)), strings.TrimSuffix(" # "+g.Why, " # "))
			}
		}
		if block, name, _ := strings.Cut(attribute, "."); items.Len() > 0 {
			e.addItems(block, name, items.String())
		}
	}
	for _, hint := range l.Hints {
		if block := e.find(""); block != nil && !bytes.Contains(block.Range().SliceBytes(e.text), []byte(hint)) {
			e.append(block, "# "+hint+"\n")
		}
	}
	if e.find("") == nil {
		return nil, fmt.Errorf("the block of sandbox.%s cannot be edited; it must be in HCL, and be as it was before the run", sandbox)
	}
	return hclwrite.Format(e.text), nil
}

// editor parses its text again after each change, since that moves everything behind it.
type editor struct {
	text    []byte
	sandbox string
}

// find returns the sandbox's block, or one in it.
func (e *editor) find(nested string) *hclsyntax.Block {
	file, problems := hclsyntax.ParseConfig(e.text, "", hcl.InitialPos)
	if problems.HasErrors() {
		return nil
	}
	for _, block := range file.Body.(*hclsyntax.Body).Blocks {
		if block.Type != string(schema.KindSandbox) || !slices.Equal(block.Labels, []string{e.sandbox}) {
			continue
		}
		if at := slices.IndexFunc(block.Body.Blocks, func(inner *hclsyntax.Block) bool { return inner.Type == nested }); at >= 0 {
			return block.Body.Blocks[at]
		} else if nested == "" {
			return block
		}
	}
	return nil
}

func (e *editor) insert(at int, text string) { e.text = slices.Insert(e.text, at, []byte(text)...) }

// beforeClosing inserts lines before a closing bracket, which then has a line of its own.
func (e *editor) beforeClosing(at int, lines string) {
	if !bytes.HasSuffix(bytes.TrimRight(e.text[:at], " \t"), []byte("\n")) {
		lines = "\n" + lines
	}
	e.insert(at, lines)
}

func (e *editor) append(block *hclsyntax.Block, lines string) {
	e.beforeClosing(block.CloseBraceRange.Start.Byte, lines)
	if first, _, _ := bytes.Cut(e.text[block.OpenBraceRange.End.Byte:], []byte("\n")); len(block.Body.Attributes) > 0 && len(bytes.TrimSpace(first)) > 0 {
		for _, attribute := range block.Body.Attributes { // a block on one line can hold only one thing
			if attribute.SrcRange.Start.Line == block.OpenBraceRange.Start.Line {
				e.insert(block.OpenBraceRange.End.Byte, "\n")
			}
		}
	}
}

func (e *editor) addItems(nested, name, items string) {
	if outer := e.find(""); outer != nil && e.find(nested) == nil {
		e.append(outer, "\n"+nested+" {\n}\n")
	}
	block := e.find(nested)
	if block == nil {
		return
	}
	attribute := block.Body.Attributes[name]
	if attribute == nil {
		e.append(block, name+" = [\n"+items+"]\n")
		return
	}
	whole := attribute.Expr.Range()
	list, isList := attribute.Expr.(*hclsyntax.TupleConsExpr)
	if !isList {
		e.insert(whole.End.Byte, ", [\n"+items+"]])")
		e.insert(whole.Start.Byte, "flatten([")
		return
	}
	e.beforeClosing(whole.End.Byte-1, items)
	if len(list.Exprs) == 0 {
		return
	}
	last := list.Exprs[len(list.Exprs)-1].Range().End.Byte
	tokens, _ := hclsyntax.LexExpression(e.text[last:whole.End.Byte-1], "", hcl.InitialPos) // it has been parsed
	if !slices.ContainsFunc(tokens, func(token hclsyntax.Token) bool { return token.Type == hclsyntax.TokenComma }) {
		e.insert(last, ",")
	}
	if list.Exprs[0].Range().Start.Line == whole.Start.Line {
		e.insert(whole.Start.Byte+1, "\n")
	}
}
