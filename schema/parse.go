package schema

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	hcljson "github.com/hashicorp/hcl/v2/json"
)

// Limits on a configuration, past which it is refused.
const (
	MaxNesting   = 200
	MaxInstances = 100_000
	// operatorsPerLevel is how many chained binary operators count as one level, as they too recurse.
	operatorsPerLevel = 50
)

// parseFile reads a file of HCL or JSON. The file is nil only when it cannot be read.
func (c *Commit) parseFile(path string) (name string, file *hcl.File, diagnostics hcl.Diagnostics) {
	name = displayName(path)
	source, err := c.Read(path)
	if err != nil {
		return name, nil, hcl.Diagnostics{Mistake(nil, "Cannot read "+name, "%s", Sentence(err))}
	}
	if bytes.IndexByte(source, 0) >= 0 {
		return name, nil, hcl.Diagnostics{Mistake(nil, "Cannot read "+name, "It holds NUL bytes. Save it as UTF-8, or as UTF-16 with a byte order mark.")}
	}
	isJSON := strings.HasSuffix(path, ".json")
	var tooDeep *hcl.Diagnostic
	if isJSON {
		tooDeep = checkJSONNesting(source, name)
	} else {
		tooDeep = checkNesting(source, name, hclsyntax.LexConfig)
	}
	switch {
	case tooDeep != nil:
		return name, &hcl.File{Bytes: source}, hcl.Diagnostics{tooDeep}
	case isJSON:
		file, diagnostics = hcljson.Parse(source, name)
	default:
		file, diagnostics = hclsyntax.ParseConfig(source, name, hcl.InitialPos)
	}
	return name, file, diagnostics
}

// Format returns a file in the canonical layout, as UTF-8 with LF line ends.
func Format(path string) ([]byte, error) {
	name, file, diagnostics := machine().parseFile(path)
	if diagnostics.HasErrors() {
		sources := Sources{}
		if file != nil && IsConfigFile(name) { // a variable file's lines may hold secrets
			sources[name] = file
		}
		return nil, &Mistakes{Diagnostics: diagnostics, Sources: sources}
	}
	return hclwrite.Format(file.Bytes), nil
}

func displayName(path string) string {
	here, _ := os.Getwd()
	if rel, err := filepath.Rel(here, path); err == nil && len(rel) < len(path) {
		return rel
	}
	return path
}

type lexer func(source []byte, name string, start hcl.Pos) (hclsyntax.Tokens, hcl.Diagnostics)

// checkNesting refuses what would recurse too deep in the parser. It lexes
// growing prefixes, because tokens take a hundred times the room of their source.
func checkNesting(source []byte, name string, lex lexer) *hcl.Diagnostic {
	if len(source) <= MaxNesting {
		return nil
	}
	for size := 64 << 10; ; size *= 4 {
		tokens, _ := lex(source[:min(size, len(source))], name, hcl.InitialPos) // the parser reports these
		if at := tooDeep(tokens); at != nil {
			return nestingMistake(at)
		}
		if size >= len(source) {
			return nil
		}
	}
}

func nestingMistake(at *hcl.Range) *hcl.Diagnostic {
	return Mistake(at, "Nested too deeply", "The limit is %d levels. Move the inner parts into locals.", MaxNesting)
}

func tooDeep(tokens hclsyntax.Tokens) *hcl.Range {
	type level struct {
		depth     int // when it opened, in operators
		lineBased bool
	}
	open := []level{{lineBased: true}}
	depth, previous := 0, hclsyntax.TokenNil
	push := func(lineBased bool) {
		depth += operatorsPerLevel
		open = append(open, level{depth, lineBased})
	}
	pop := func() {
		if last := len(open) - 1; last > 0 {
			depth, open = open[last].depth-operatorsPerLevel, open[:last]
		}
	}
	for i, token := range tokens {
		switch innermost := open[len(open)-1]; token.Type {
		case hclsyntax.TokenOBrace, hclsyntax.TokenOBrack, hclsyntax.TokenOParen, hclsyntax.TokenTemplateInterp:
			push(token.Type == hclsyntax.TokenOBrace)
		case hclsyntax.TokenTemplateControl:
			// An if or a for stays open past its own closing brace.
			switch string(tokens[i+1].Bytes) {
			case "if", "for":
				push(false)
			case "endif", "endfor":
				pop()
			}
			push(false)
		case hclsyntax.TokenCBrace, hclsyntax.TokenCBrack, hclsyntax.TokenCParen, hclsyntax.TokenTemplateSeqEnd:
			pop()
		case hclsyntax.TokenComma:
			depth = innermost.depth
		case hclsyntax.TokenNewline, hclsyntax.TokenComment:
			if innermost.lineBased && bytes.HasSuffix(token.Bytes, []byte("\n")) {
				depth = innermost.depth
			}
		case hclsyntax.TokenQuestion:
			depth += operatorsPerLevel
		case hclsyntax.TokenBang, hclsyntax.TokenMinus:
			depth++
			if previous == hclsyntax.TokenBang || previous == hclsyntax.TokenMinus {
				depth += operatorsPerLevel
			}
		case hclsyntax.TokenPlus, hclsyntax.TokenStar, hclsyntax.TokenSlash, hclsyntax.TokenPercent, hclsyntax.TokenAnd,
			hclsyntax.TokenOr, hclsyntax.TokenEqualOp, hclsyntax.TokenNotEqual, hclsyntax.TokenLessThan,
			hclsyntax.TokenLessThanEq, hclsyntax.TokenGreaterThan, hclsyntax.TokenGreaterThanEq:
			depth++
		}
		if previous = token.Type; depth/operatorsPerLevel > MaxNesting {
			return &token.Range
		}
	}
	return nil
}

func checkJSONNesting(source []byte, name string) *hcl.Diagnostic {
	decoder, depth := json.NewDecoder(bytes.NewReader(source)), 0
	decoder.UseNumber()
	for {
		token, err := decoder.Token()
		offset := int(decoder.InputOffset())
		switch token {
		case json.Delim('{'), json.Delim('['):
			depth++
		case json.Delim('}'), json.Delim(']'):
			depth--
		}
		template, _ := token.(string)
		tooDeep := depth > MaxNesting || checkNesting([]byte(template), name, hclsyntax.LexTemplate) != nil
		// HCL's own parser explains other mistakes, unless it could recurse too deep past them.
		unsafe := err != nil && bytes.Count(source[offset:], []byte("["))+bytes.Count(source[offset:], []byte("{")) > MaxInstances
		if !tooDeep && !unsafe {
			if err != nil {
				return nil
			}
			continue
		}
		at := hcl.Pos{Line: 1 + bytes.Count(source[:offset], []byte("\n")), Column: 1, Byte: max(offset-1, 0)}
		where := &hcl.Range{Filename: name, Start: at, End: at}
		if unsafe {
			return Mistake(where, "Invalid JSON", "%s", Sentence(err))
		}
		return nestingMistake(where)
	}
}
