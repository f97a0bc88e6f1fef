package convert

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/sandform/sandform/internal/bounded"
)

func mustParse(t *testing.T, converted []byte) *hclsyntax.Body {
	t.Helper()
	file, diagnostics := hclsyntax.ParseConfig(converted, "converted", hcl.InitialPos)
	if diagnostics.HasErrors() {
		t.Fatalf("%v\n%s", diagnostics, converted)
	}
	return file.Body.(*hclsyntax.Body)
}

func FuzzPySandboxes(f *testing.F) {
	f.Add("# kept\nexpose-ro=${DATA:-./data}\nexpose-rw=~/out # why\nignore=/a/*/b*\nlearn=false\npython-import=os\n")
	f.Add("env=A=${A}\nenv=B=${C}\nenv=D=x$${E:-${F}}\nenv=LC_*=${LC_*}\nunenv=B\n")
	f.Add("net=ALLOW|TCP|*.example.test|80,443|OUT\nnet=DENY|*|10.0.0.0/8|1-9|OUT\nnet=ALLOW|UDP|127.0.0.1|53|IN\n")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, rules string) {
		if strings.Contains(rules, "include") { // it could name any file of this machine
			return
		}
		bounded.Check(t, len(rules))
		result, err := PySandboxes(written(t, dir, "input", rules))
		if err != nil {
			return
		}
		// No text may break out of its string or its comment.
		body := mustParse(t, result.HCL)
		for i, block := range body.Blocks {
			if want := map[int]string{0: "project", len(body.Blocks) - 1: "profile"}[i]; block.Type != want && block.Type != "variable" || len(body.Attributes) > 0 {
				t.Fatalf("it has a stray block or attribute:\n%s", result.HCL)
			}
		}
	})
}

func FuzzComposeText(f *testing.F) {
	f.Add(`run ${FLAGS} --name="${NAME:-two ${words}}" '$$HOME' a\ b ${A:+%{x}} ${B?why} [::1]:80 && $`)
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) { // it comes from JSON
			return
		}
		bounded.Check(t, len(text))
		if plain, isPlain := plainText(escaped(text)); !isPlain || plain != text {
			t.Fatalf("escaped, it means %q", plain)
		}
		if joined := strings.Join(splitOutside(text, ':'), ":"); joined != text {
			t.Fatalf("its parts make %q", joined)
		}
		d, vs := newDocument(text), variables{byName: map[string]*variable{}}
		b, _ := d.declare("sandbox", text)
		vs.survey(text)
		b.set("env", mapOf(map[string]expr{text: vs.expr(text)}))
		words, _, _ := wordsOf(text)
		command := []expr{`"first"`}
		for _, word := range words {
			command = append(command, vs.expr(word.text))
		}
		b.setList("command", command)
		d.note(b, "%s", text)
		vs.declareIn(d)
		body := mustParse(t, d.result().HCL)
		attributes := body.Blocks[len(body.Blocks)-1].Body.Attributes
		if items, _ := hcl.ExprList(attributes["command"].Expr); len(attributes) != 2 || len(items) != len(command) {
			t.Fatalf("text has broken out of its string:\n%s", d.result().HCL)
		}
	})
}

func FuzzEnvFile(f *testing.F) {
	f.Add(envFile)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		bounded.Check(t, len(text))
		_, _ = readEnvFile(written(t, dir, "input", text), false) // anything may be refused
		quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\r", `\r`, "$", `\$`).Replace(text)
		values, err := readEnvFile(written(t, dir, "input", `A="`+quoted+"\"\nB\n"), false)
		if err != nil || len(values) != 2 || *values["A"] != escaped(text) {
			t.Fatalf("in quotes, it gives %v and %v", values, err)
		}
	})
}
