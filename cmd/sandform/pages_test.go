//go:build unix

package main

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

// page is README.md or a file of docs/, as the manual's tests see it.
type page struct {
	path    string // from the repository's top
	blocks  []snippet
	spans   []snippet // inline code
	links   []snippet
	anchors map[string]bool
}

// snippet is a piece of a page.
type snippet struct{ place, language, text string }

// manual has each page by its file's name, without .md.
var manual = sync.OnceValue(func() map[string]*page {
	paths, _ := filepath.Glob(filepath.Join(repository, "docs", "*.md"))
	pages := map[string]*page{}
	for _, path := range append(paths, filepath.Join(repository, "README.md")) {
		source, err := os.ReadFile(path)
		if err != nil {
			log.Panic(err)
		}
		pages[strings.TrimSuffix(filepath.Base(path), ".md")] = parsePage(strings.TrimPrefix(path, repository+"/"), source)
	}
	return pages
})

func parsePage(path string, source []byte) *page {
	p := &page{path: path, anchors: map[string]bool{}}
	notInAnchors := regexp.MustCompile(`[^\pL\pN _-]`)
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	_ = ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		place := func() string { return fmt.Sprint(path, ":", 1+bytes.Count(source[:max(node.Pos(), 0)], []byte("\n"))) }
		switch node := node.(type) {
		case *ast.FencedCodeBlock:
			p.blocks = append(p.blocks, snippet{place(), string(node.Language(source)), string(node.Lines().Value(source))})
		case *ast.CodeBlock:
			p.blocks = append(p.blocks, snippet{place(), "", string(node.Lines().Value(source))})
		case *ast.CodeSpan:
			p.spans = append(p.spans, snippet{place(), "sh", wordsOf(node, source)})
		case *ast.Link:
			p.links = append(p.links, snippet{place(), "", string(node.Destination)})
		case *ast.Heading:
			p.anchors[strings.ReplaceAll(strings.ToLower(notInAnchors.ReplaceAllString(wordsOf(node, source), "")), " ", "-")] = true
		}
		return ast.WalkContinue, nil
	})
	return p
}

func wordsOf(node ast.Node, source []byte) (words string) {
	if leaf, isText := node.(*ast.Text); isText {
		return strings.ReplaceAll(string(leaf.Value(source)), "\n", " ")
	}
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		words += wordsOf(child, source)
	}
	return words
}

// findSnippet returns the one block of a page that holds some text, or else the inline code that is that text.
func findSnippet(name, held string) (snippet, error) {
	p := manual()[name]
	if p == nil {
		return snippet{}, fmt.Errorf("the manual has no page %s", name)
	}
	var found []snippet
	for _, block := range p.blocks {
		if strings.Contains(block.text, held) {
			found = append(found, block)
		}
	}
	for _, span := range p.spans {
		if span.text == held && len(found) == 0 {
			found = append(found, span)
		}
	}
	if len(found) != 1 {
		return snippet{}, fmt.Errorf("%d blocks of %s hold %q", len(found), p.path, held)
	}
	return found[0], nil
}

// step is a command, and the output that the page shows for it.
type step struct {
	command string
	shown   []string
}

// steps returns the commands of a console or sh block, and none for any other.
func (s snippet) steps() (steps []step) {
	for line := range strings.Lines(s.text) {
		command, prompted := strings.CutPrefix(strings.TrimSuffix(line, "\n"), "$ ")
		switch {
		case strings.TrimSpace(line) == "":
		case s.language == "sh", s.language == "console" && prompted:
			steps = append(steps, step{command: command})
		case len(steps) > 0:
			steps[len(steps)-1].shown = append(steps[len(steps)-1].shown, command)
		}
	}
	return steps
}
