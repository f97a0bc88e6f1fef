package render

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/sandform/sandform/internal/printable"
)

// Mermaid prints the graph as a flowchart.
func (g *Graph) Mermaid(w io.Writer) error {
	brackets := [...][2]string{
		shapeSandbox: {"[", "]"}, shapeNetwork: {"{{", "}}"}, shapeHost: {"([", "])"}, shapeFiles: {"[(", ")]"}, shapeSecret: {">", "]"},
	}
	arrows := [...]string{outward: "-->", inward: "-->", mutual: "<-->", barred: "-.-x"}
	out := bufio.NewWriter(w)
	fmt.Fprintln(out, "flowchart LR")
	for i, n := range g.nodes {
		fmt.Fprintf(out, "  n%d%s\"%s\"%s\n", i, brackets[n.shape][0], mermaidText(n.label), brackets[n.shape][1])
	}
	for _, e := range g.edges {
		fmt.Fprintf(out, "  n%d %s|%s| n%d\n", e.from, arrows[e.way], e.label, e.to)
	}
	return out.Flush()
}

// mermaidText writes as an entity all that could be markup, and the start of each word that Mermaid acts on even in quotes.
func mermaidText(text string) string {
	var out strings.Builder
	text = printable.Line(text)
	for i, r := range text {
		plain := unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("./", r) || i > 0 && strings.ContainsRune(" :-()", r)
		for _, word := range []string{"style", "classDef", "direction", "fa-", "www.", "://", ". ", ") "} {
			plain = plain && !strings.HasPrefix(text[i:], word)
		}
		if plain {
			out.WriteRune(r)
		} else {
			fmt.Fprintf(&out, "#%d;", r)
		}
	}
	return out.String()
}

// DOT prints the graph for Graphviz.
func (g *Graph) DOT(w io.Writer) error {
	shapes := [...]string{shapeSandbox: "box", shapeNetwork: "hexagon", shapeHost: "ellipse", shapeFiles: "cylinder", shapeSecret: "note"}
	styles := [...]string{mutual: ", dir=both", barred: ", style=dashed, arrowhead=tee"}
	quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;")
	out := bufio.NewWriter(w)
	fmt.Fprintln(out, "digraph sandform {\n  rankdir=LR;")
	for i, n := range g.nodes {
		fmt.Fprintf(out, "  n%d [label=\"%s\", shape=%s];\n", i, quoted.Replace(printable.Line(n.label)), shapes[n.shape])
	}
	for _, e := range g.edges {
		fmt.Fprintf(out, "  n%d -> n%d [label=\"%s\"%s];\n", e.from, e.to, e.label, styles[e.way])
	}
	fmt.Fprintln(out, "}")
	return out.Flush()
}
