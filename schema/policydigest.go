package schema

import (
	"bytes"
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

// policyDigest changes with what a condition says and reads.
type policyDigest struct {
	sum string
	// unnamed is the first expression that reads a file which the sum cannot cover, or nil.
	unnamed *hcl.Range
}

// digester sums up an expression: its tokens, and the values and files that it reads.
type digester struct {
	sum      io.Writer
	scope    *scope
	sources  Sources
	spelled  map[*definition]bool
	portable map[*definition]bool
	unnamed  *hcl.Range
}

func digestOf(c closure, s *scope, sources Sources) policyDigest {
	sum := sha256.New()
	d := &digester{sum: sum, scope: s, sources: sources, spelled: map[*definition]bool{}, portable: map[*definition]bool{}}
	d.expression(c)
	return policyDigest{fmt.Sprintf("%.16x", sum.Sum(nil)), d.unnamed}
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
			d.expression(closure{expr: expr, ctx: ctx})
		}
	}
	for _, tree := range d.trees(c.expr) {
		if !d.filesRead(tree, c.ctx) && d.unnamed == nil {
			d.unnamed = c.expr.Range().Ptr()
		}
	}
}

// filesRead adds what the tree's calls read, and reports whether ctx names each of those files.
func (d *digester) filesRead(tree hclsyntax.Expression, ctx *hcl.EvalContext) (named bool) {
	given := map[hcl.Range]bool{} // the uses that no for binds
	for _, use := range tree.Variables() {
		given[use.SourceRange()] = use.RootName() != "self" && ctx.Variables != nil
	}
	named = true
	_ = hclsyntax.VisitAll(tree, func(node hclsyntax.Node) hcl.Diagnostics { // it has nothing to report
		call, isCall := node.(*hclsyntax.FunctionCallExpr)
		if !isCall || !strings.HasPrefix(call.Name, "file") && call.Name != "templatefile" || len(call.Args) == 0 {
			return nil
		}
		isTemplate := call.Name == "templatefile"
		if isTemplate { // its variables may be self's
			named = named && (!call.ExpandFinal || len(call.Args) > 1)
			call = &hclsyntax.FunctionCallExpr{Name: "file", Args: call.Args[:1]}
		}
		named = named && !slices.ContainsFunc(call.Variables(), func(use hcl.Traversal) bool { return !given[use.SourceRange()] })
		value, _ := call.Value(ctx)
		value, _ = value.UnmarkDeep() // only its name can be sensitive
		if d.value(value); isTemplate && value.IsKnown() {
			named = d.templateRead(value.AsString(), ctx) && named
		}
		return nil
	})
	return named
}

// templateRead is filesRead for a template, which has the caller's functions and none of its names.
func (d *digester) templateRead(text string, ctx *hcl.EvalContext) (named bool) {
	if ctx.Variables == nil || checkNesting([]byte(text), "", hclsyntax.LexTemplate) != nil { // it cannot be rendered
		return true
	}
	template, mistakes := hclsyntax.ParseTemplate([]byte(text), "", hcl.InitialPos)
	return mistakes.HasErrors() || d.filesRead(template, ctx.NewChild())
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
		fmt.Fprint(d.sum, value.Type().FriendlyName()) // no list equals a tuple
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

// trees returns the expression's syntax. In JSON each string has its own.
func (d *digester) trees(expr hcl.Expression) (trees []hclsyntax.Expression) {
	if native, isNative := expr.(hclsyntax.Expression); isNative {
		return []hclsyntax.Expression{native}
	}
	decoder := json.NewDecoder(bytes.NewReader(d.source(expr)))
	decoder.UseNumber()
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		if text, isText := token.(string); isText {
			if template, mistakes := hclsyntax.ParseTemplate([]byte(text), "", hcl.InitialPos); !mistakes.HasErrors() {
				trees = append(trees, template)
			}
		}
	}
	return trees
}
