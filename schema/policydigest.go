package schema

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	ctyjson "github.com/zclconf/go-cty/cty/json"
)

// digester sums up an expression: its tokens, and the values and files that it reads.
type digester struct {
	sum      io.Writer
	scope    *scope
	sources  Sources
	spelled  map[*definition]bool
	portable map[*definition]bool
}

func digestOf(c closure, s *scope, sources Sources) string {
	sum := sha256.New()
	d := &digester{sum: sum, scope: s, sources: sources, spelled: map[*definition]bool{}, portable: map[*definition]bool{}}
	d.expression(c)
	return fmt.Sprintf("%.16x", sum.Sum(nil))
}

func (d *digester) expression(c closure) {
	tokens := d.tokens(c.expr)
	for i, token := range tokens {
		closes := i+1 < len(tokens) && slices.Contains([]hclsyntax.TokenType{hclsyntax.TokenCBrack, hclsyntax.TokenCBrace, hclsyntax.TokenCParen}, tokens[i+1].Type)
		if token.Type != hclsyntax.TokenComma || !closes {
			fmt.Fprintf(d.sum, "%q", token.Bytes)
		}
	}
	for _, use := range c.expr.Variables() {
		if root := use.RootName(); root == "self" || root == "path" {
			continue
		}
		value, _ := use.TraverseAbs(c.ctx) // where try() forgives a failure, it is unknown
		// A value that differs between checkouts, or that is secret, goes by how it is written.
		if local, expr := d.local(use); expr == nil || !value.ContainsMarked() && d.isPortable(local, expr) {
			d.value(value)
		} else if !d.spelled[local] {
			d.spelled[local] = true
			ctx, _, _ := d.scope.contextFor(expr)
			d.expression(closure{expr, ctx})
		}
	}
	if syntax := d.syntax(c.expr); syntax != nil {
		_ = hclsyntax.VisitAll(syntax, func(node hclsyntax.Node) hcl.Diagnostics {
			if call, isCall := node.(*hclsyntax.FunctionCallExpr); isCall && (strings.HasPrefix(call.Name, "file") || call.Name == "templatefile") {
				d.fileRead(call, c.ctx)
			}
			return nil
		})
	}
}

// fileRead adds what a call reads, unless the file's name depends on self.
func (d *digester) fileRead(call *hclsyntax.FunctionCallExpr, ctx *hcl.EvalContext) {
	if call.Name == "templatefile" && len(call.Args) > 0 { // its variables may be self's
		call = &hclsyntax.FunctionCallExpr{Name: "file", Args: call.Args[:1]}
	}
	value, _ := call.Value(ctx)
	d.value(value)
}

func (d *digester) value(value cty.Value) {
	if value.Type() == cty.NilType {
		return
	}
	if value.IsMarked() || !value.IsKnown() {
		fmt.Fprint(d.sum, "?")
		return
	}
	fmt.Fprint(d.sum, "(")
	if !value.IsNull() && value.CanIterateElements() {
		for key, element := range value.Elements() {
			d.value(key)
			d.value(element)
		}
	} else if text, err := ctyjson.Marshal(value, value.Type()); err == nil {
		fmt.Fprintf(d.sum, "%s", text)
	} else { // infinity
		fmt.Fprintf(d.sum, "%#v", value)
	}
	fmt.Fprint(d.sum, ")")
}

// isPortable reports whether a local has the same value in every checkout.
func (d *digester) isPortable(local *definition, expr hcl.Expression) bool {
	if portable, known := d.portable[local]; known {
		return portable
	}
	d.portable[local] = true
	text := string(d.source(expr))
	d.portable[local] = !strings.Contains(text, "abspath") && !strings.Contains(text, "pathexpand") &&
		!slices.ContainsFunc(expr.Variables(), func(use hcl.Traversal) bool {
			if other, expr := d.local(use); expr != nil {
				return !d.isPortable(other, expr)
			}
			return use.RootName() == "path" && (len(use) == 1 || stepName(use[1]) == "cwd")
		})
	return d.portable[local]
}

// local returns the local that is used, and its expression, or nil for any other name.
func (d *digester) local(use hcl.Traversal) (*definition, hcl.Expression) {
	if use.RootName() != "local" || len(use) < 2 {
		return nil, nil
	}
	name := stepName(use[1])
	local := d.scope.names["local"][name]
	if local == nil || d.sources[local.at.Filename] == nil {
		return nil, nil
	}
	content, _, _ := d.sources[local.at.Filename].Body.PartialContent(&hcl.BodySchema{Blocks: []hcl.BlockHeaderSchema{{Type: "locals"}}})
	for _, block := range content.Blocks {
		if attributes, _ := block.Body.JustAttributes(); attributes[name] != nil {
			return local, attributes[name].Expr
		}
	}
	return nil, nil
}

func (d *digester) source(expr hcl.Expression) []byte {
	if file := d.sources[expr.Range().Filename]; file != nil {
		return expr.Range().SliceBytes(file.Bytes)
	}
	return nil
}

// tokens leaves out the layout and the comments.
func (d *digester) tokens(expr hcl.Expression) hclsyntax.Tokens {
	tokens, _ := hclsyntax.LexExpression(d.source(expr), "", hcl.InitialPos) // it has been parsed
	return slices.DeleteFunc(tokens, func(token hclsyntax.Token) bool {
		return token.Type == hclsyntax.TokenNewline || token.Type == hclsyntax.TokenComment
	})
}

// syntax returns the expression's tree. In JSON only a string has one.
func (d *digester) syntax(expr hcl.Expression) hclsyntax.Expression {
	if native, isNative := expr.(hclsyntax.Expression); isNative {
		return native
	}
	var template string
	if json.Unmarshal(d.source(expr), &template) != nil {
		return nil
	}
	parsed, _ := hclsyntax.ParseTemplate([]byte(template), "", hcl.InitialPos)
	return parsed
}
