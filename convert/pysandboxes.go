// Package convert turns Compose files, containers and py-sandboxes rules into Sandform's
// language, and names what it cannot carry over. It imports schema and sandbox, and no runtime.
package convert

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sandform/sandform/internal/textfile"
)

// Result is a converted file.
type Result struct {
	HCL []byte
	// Notes name what was not carried over, or has changed.
	Notes []string
}

// line is one rule of a source, with the comments before and after it.
type line struct {
	file       string
	number     int
	key, value string
	comments   []string
	via        inclusion
}

// inclusion is how a file was reached. The zero one is the converted file itself.
type inclusion struct {
	number  int  // of the converted file's include line
	foreign bool // only on a platform that has no process runtime
}

func (l line) included() bool { return l.via.number > 0 }

func (l line) String() string { return fmt.Sprintf("%s:%d: %s=%s", l.file, l.number, l.key, l.value) }

// entry is one item of the result.
type entry struct {
	line
	name string // a variable's, a port or a path
	text string // in HCL; a path's and a value's are spelled last, so that a dropped rule declares no variable
}

type converter struct {
	lists     map[string][]entry // by attribute, or by type of block
	variables map[string]bool    // whether each is required
	unset     []line
	closed    []inbound
	locked    bool
	seen      map[visit]bool
	notes     []string
	errs      []error
}

type visit struct {
	file string
	via  inclusion
}

// PySandboxes converts a rule file of py-sandboxes. The result may grant less, and never more. Its error lists every line that is wrong.
func PySandboxes(file string) (Result, error) {
	c := &converter{lists: map[string][]entry{}, variables: map[string]bool{}, seen: map[visit]bool{}}
	if err := c.read(file, inclusion{}); err != nil {
		return Result{}, err
	}
	c.subtract()
	c.settleIncluded()
	converted := c.write()
	return Result{converted, c.notes}, errors.Join(c.errs...)
}

var ruleLine = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(include\??)\s+(".*")$|^([\w.:-]+)\s*=\s*(.*)$`)
})

const (
	maxReferences = 100
	// Python's splitlines ends a line at these, and its other ways to read a file do not.
	doubtfulLineEnds = "\v\f\x1c\x1d\x1e\u0085\u2028\u2029"
)

// read takes a file's rules. Of an included one it takes only what can restrict, since its converted form may never be made.
func (c *converter) read(file string, via inclusion) error {
	text, err := textfile.Read(file)
	real, _ := filepath.Abs(file)
	if err != nil || c.seen[visit{real, via}] || c.seen[visit{file: real}] {
		return err
	}
	c.seen[visit{real, via}] = true
	var comments []string
	for i, written := range strings.Split(strings.NewReplacer("\r", "\n", "\t", " ").Replace(string(text)), "\n") {
		l := line{file: file, number: i + 1, via: via}
		rule, comment, hasComment := cutComment(written)
		if hasComment && !l.included() {
			comments = append(comments, comment)
		}
		rule = strings.TrimSpace(rule)
		switch parts := ruleLine().FindStringSubmatch(rule); {
		case strings.ContainsAny(strings.TrimSpace(written), doubtfulLineEnds):
			c.errs = append(c.errs, fmt.Errorf("%s:%d: %q holds a character that may or may not end the line", file, l.number, written))
		case rule == "":
		case parts == nil:
			c.errs = append(c.errs, fmt.Errorf("%s:%d: %q is not KEY=VALUE", file, l.number, rule))
		case strings.Count(rule, "${") > maxReferences:
			c.errs = append(c.errs, fmt.Errorf("%s:%d: a rule may name at most %d variables", file, l.number, maxReferences))
		default:
			l.key, l.value, l.comments, comments = parts[1]+parts[3], parts[2]+parts[4], comments, nil
			if l.included() && !canRestrict(l) {
				continue
			}
			if err := c.rule(l); err != nil {
				c.errs = append(c.errs, fmt.Errorf("%s: %w", l, err))
			}
		}
	}
	if len(comments) > 0 {
		c.add("kept", line{comments: comments}, "", "")
	}
	return nil
}

// cutComment splits a line at its first # outside quotes.
func cutComment(text string) (rule, comment string, found bool) {
	var open byte
	for i := range len(text) {
		switch char := text[i]; {
		case open == 0 && char == '#':
			return text[:i], text[i+1:], true
		case open == 0 && (char == '"' || char == '\''):
			open = char
		case open != 0 && char == open && text[i-1] != '\\':
			open = 0
		}
	}
	return text, "", false
}

func (c *converter) add(list string, l line, name, text string) {
	if entries := c.lists[list]; len(entries) > 0 && l.number > 0 && entries[len(entries)-1].number == l.number && entries[len(entries)-1].file == l.file {
		l.comments = nil // a line that gives several entries has them once
	}
	c.lists[list] = append(c.lists[list], entry{l, name, text})
}

// keep leaves a rule as a comment.
func (c *converter) keep(l line, why string) {
	if l.included() { // its own conversion says so
		return
	}
	note := fmt.Sprintf("%s: %s", l, why)
	if len(c.notes) > 0 && c.notes[len(c.notes)-1] == note { // for another of its ports
		return
	}
	c.notes = append(c.notes, note)
	l.comments = append(slices.Clip(l.comments), fmt.Sprintf(" %s=%s (%s)", l.key, l.value, why))
	c.lists["kept"] = append(c.lists["kept"], entry{line: l})
}

// drop takes out of a list what the rule by overrides.
func (c *converter) drop(list string, by line, why string, overridden func(entry) bool) {
	c.lists[list] = slices.DeleteFunc(c.lists[list], func(e entry) bool {
		if !overridden(e) {
			return false
		}
		if c.keep(e.line, why); e.included() && e.via != by.via {
			c.withdraw(e.line, by)
		}
		return true
	})
}

func (c *converter) rule(l line) error {
	switch l.key {
	case "expose-ro", "expose-rw":
		return c.expose(l)
	case "ignore":
		return c.ignore(l)
	case "env":
		return c.env(l)
	case "unenv":
		c.unenv(l)
	case "net":
		return c.net(l)
	case "include", "include?", "include-platform":
		return c.include(l)
	case "learn":
		if slices.Contains([]string{"false", "no", "0", "off"}, strings.ToLower(withDefaults(l.value))) {
			c.locked = true
			c.add("kept", l, "", "")
		} else {
			c.keep(l, "a file cannot ask for learning")
		}
	case "os-sandbox":
		c.keep(l, "the process runtime takes every provider's place")
	case "python-import", "python-api", "py-sandbox":
		c.keep(l, "it has no meaning outside the interpreter")
	default:
		switch {
		case strings.HasPrefix(l.key, "eval-"), strings.HasPrefix(l.key, "remote-result-"):
			c.keep(l, "it has no meaning outside the interpreter")
		case strings.Contains(l.key, "."), l.key == "port":
			c.keep(l, "it is a provider's setting")
		default:
			return errors.New("there is no such rule")
		}
	}
	return nil
}

func (c *converter) expose(l line) error {
	switch {
	case l.value == "" || strings.Contains(l.value, ","):
		return errors.New("it takes one path")
	case strings.HasPrefix(l.value, "~") && !strings.HasPrefix(l.value+"/", "~/"):
		return errors.New("write out the path of another user's home")
	case withDefaults(l.value) == "":
		c.notes = append(c.notes, fmt.Sprintf("%s: the path is empty, and so an error, until its variable is set", l))
	}
	c.add(map[string]string{"expose-ro": "read", "expose-rw": "write"}[l.key], l, fromWorkingDirectory(l.value), "")
	return checkReferences(l.value)
}

func (c *converter) ignore(l line) error {
	pattern := l.value
	// In a whole path, fnmatch lets * take slashes. One at the end needs no help, since a hidden folder hides what is in it.
	inner := strings.TrimRight(pattern, "*")
	if first := strings.Index(inner, "*"); first > strings.LastIndex(inner, "}") && strings.Contains(inner[:first], "/") {
		pattern = pattern[:strings.LastIndex(inner[:first], "/")] + "/**/" + pattern[strings.LastIndex(inner, "*"):]
	}
	c.add("hide", l, pattern, "")
	return checkReferences(l.value)
}

func isPattern(name string) bool {
	return name != "" && strings.Trim(strings.ToUpper(name), "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_*?") == ""
}

// subtract drops what unenv and DENY take away, wherever they stand.
func (c *converter) subtract() {
	for _, unset := range c.unset {
		name := withDefaults(unset.value)
		for _, list := range environmentLists() {
			c.drop(list, unset, "unenv takes some or all of it away", func(e entry) bool { return overlap(name, e.name) })
		}
	}
	for _, closed := range c.closed {
		c.drop("publish", closed.line, "a DENY is for that port", func(e entry) bool { return closed.has(e.name) })
	}
}
