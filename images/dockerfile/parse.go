// Package dockerfile finds the images that a Dockerfile uses, and rewrites it
// to use pinned ones. It reads no more of the syntax than that takes, and
// imports nothing of Sandform's.
package dockerfile

import (
	"strings"
	"unicode"
)

// instruction is one logical line, without its here-documents.
type instruction struct {
	keyword     string   // in upper case
	flags       []string // the leading words that start with --
	rest        string
	first, last int // indexes of its physical lines
	edited      bool
}

// file is a Dockerfile taken apart.
type file struct {
	lines        []string
	escape       byte
	syntax       string // the frontend image, if a directive names one
	syntaxLine   int
	instructions []*instruction
}

func parse(text string) *file {
	f := &file{lines: strings.Split(text, "\n"), escape: '\\'}
	f.readDirectives()
	for at := 0; at < len(f.lines); at++ {
		if isBlankOrComment(f.lines[at]) {
			continue
		}
		next := &instruction{first: at}
		var joined strings.Builder
		for ; at < len(f.lines); at++ {
			if isBlankOrComment(f.lines[at]) {
				continue
			}
			line, continues := strings.CutSuffix(strings.TrimRight(f.lines[at], " \t"), string(f.escape))
			joined.WriteString(line)
			if next.last = at; !continues {
				break
			}
		}
		next.read(joined.String(), f.escape)
		f.instructions = append(f.instructions, next)
		at = f.skipHeredocs(next, at)
	}
	return f
}

func isBlankOrComment(line string) bool {
	line = strings.TrimSpace(line)
	return line == "" || line[0] == '#'
}

// readDirectives reads the comments of the form name=value that open the file.
func (f *file) readDirectives() {
	for at, line := range f.lines {
		if at == 0 && strings.HasPrefix(line, "#!") {
			continue
		}
		comment, isComment := strings.CutPrefix(strings.TrimSpace(line), "#")
		name, value, _ := strings.Cut(comment, "=")
		if value = strings.TrimSpace(value); !isComment || value == "" {
			return
		}
		switch strings.ToLower(strings.TrimSpace(name)) {
		case "syntax":
			f.syntax, f.syntaxLine = value, at
		case "escape":
			if value == "`" { // the builder refuses all but this and the default
				f.escape = '`'
			}
		case "check":
		default:
			return
		}
	}
}

func (i *instruction) read(line string, escape byte) {
	keyword, rest := cutWord(line, escape)
	for strings.HasPrefix(rest, "--") {
		var flag string
		flag, rest = cutWord(rest, escape)
		i.flags = append(i.flags, flag)
	}
	i.keyword, i.rest = strings.ToUpper(keyword), rest
}

// trigger returns what an ONBUILD puts off, or else the instruction itself.
func (i *instruction) trigger(escape byte) *instruction {
	if i.keyword != "ONBUILD" {
		return i
	}
	inner := &instruction{first: i.first, last: i.last}
	inner.read(i.rest, escape)
	return inner
}

// skipHeredocs returns the last line of the here-documents that follow an instruction ending at last.
func (f *file) skipHeredocs(i *instruction, last int) int {
	if i = i.trigger(f.escape); i.keyword != "RUN" && i.keyword != "COPY" && i.keyword != "ADD" {
		return last
	}
	all := words(i.rest, '\\')
	for n, word := range all {
		name, opens := strings.CutPrefix(strings.TrimLeft(word, "0123456789"), "<<")
		name, stripsTabs := strings.CutPrefix(name, "-")
		if name == "" && n+1 < len(all) {
			name = all[n+1]
		}
		if !opens || name == "" || strings.Contains(name, "<") {
			continue
		}
		name = strings.NewReplacer(`"`, "", "'", "", `\`, "").Replace(name)
		// With no end it is not a here-document but, say, a shift in shell arithmetic.
		for at := last + 1; at < len(f.lines); at++ {
			if line := f.lines[at]; line == name || stripsTabs && strings.TrimLeft(line, "\t") == name {
				last = at
				break
			}
		}
	}
	return last
}

// cutWord splits at the first space outside quotes. The word keeps its quotes.
func cutWord(text string, escape byte) (word, rest string) {
	text = strings.TrimSpace(text)
	var quote byte
	for at := 0; at < len(text); at++ {
		switch c := text[at]; {
		case c == escape && quote != '\'':
			at++
		case c == quote:
			quote = 0
		case quote != 0:
		case c == '"' || c == '\'':
			quote = c
		case c < unicode.MaxASCII && unicode.IsSpace(rune(c)):
			return text[:at], strings.TrimSpace(text[at:])
		}
	}
	return text, ""
}

func words(text string, escape byte) (all []string) {
	for word, rest := cutWord(text, escape); word != ""; word, rest = cutWord(rest, escape) {
		all = append(all, word)
	}
	return all
}

// text returns the file with its edits, and as many lines as before, so that the builder's line numbers hold.
func (f *file) text() string {
	for _, i := range f.instructions {
		if i.edited {
			clear(f.lines[i.first:i.last])
			f.lines[i.last] = strings.Join(append(append([]string{i.keyword}, i.flags...), i.rest), " ")
		}
	}
	return strings.Join(f.lines, "\n")
}
