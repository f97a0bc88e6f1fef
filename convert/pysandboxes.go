// Package convert turns Compose files, containers and py-sandboxes rules into Sandform's
// language, and names what it cannot carry over. It imports schema and sandbox, and no runtime.
package convert

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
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
}

func (l line) String() string { return fmt.Sprintf("%s:%d: %s=%s", l.file, l.number, l.key, l.value) }

// entry is one item of the result.
type entry struct {
	line
	name, text string // name is a variable's, or a port's
}

type converter struct {
	lists     map[string][]entry // by attribute, or by type of block
	variables map[string]*string // with their defaults
	unset     []string           // patterns
	closed    []inbound
	locked    bool
	seen      map[string]bool
	notes     []string
	errs      []error
}

// PySandboxes converts a rule file of py-sandboxes. The result may grant less, and never more. Its error lists every line that is wrong.
func PySandboxes(file string) (Result, error) {
	c := &converter{lists: map[string][]entry{}, variables: map[string]*string{}, seen: map[string]bool{}}
	if err := c.read(file, false); err != nil {
		return Result{}, err
	}
	c.subtract()
	return Result{c.write(), c.notes}, errors.Join(c.errs...)
}

var ruleLine = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(include\??)\s+(".*")$|^([\w.:-]+)\s*=\s*(.*)$`) })

// read takes a file's rules. Of an included one it takes only what restricts, since its converted form may never be made.
func (c *converter) read(file string, included bool) error {
	text, err := textfile.Read(file)
	real, _ := filepath.Abs(file)
	if err != nil || c.seen[real] {
		return err
	}
	c.seen[real] = true
	var comments []string
	for i, written := range strings.Split(string(text), "\n") {
		rule, comment, hasComment := strings.Cut(" "+strings.ReplaceAll(written, "\t", " "), " #")
		if hasComment && !included {
			comments = append(comments, comment)
		}
		if rule = strings.TrimSpace(rule); rule == "" {
			continue
		}
		parts := ruleLine().FindStringSubmatch(rule)
		if parts == nil {
			c.errs = append(c.errs, fmt.Errorf("%s:%d: %q is not KEY=VALUE", file, i+1, rule))
			continue
		}
		l := line{file, i + 1, parts[1] + parts[3], parts[2] + parts[4], comments}
		restricts := slices.Contains([]string{"ignore", "unenv", "learn", "include", "include?", "include-platform"}, l.key) ||
			l.key == "net" && strings.HasPrefix(strings.ToUpper(l.value), "DENY")
		if comments = nil; included && !restricts {
			continue
		}
		if err := c.rule(l, included); err != nil {
			c.errs = append(c.errs, fmt.Errorf("%s: %w", l, err))
		}
	}
	if len(comments) > 0 {
		c.add("kept", line{comments: comments}, "", "")
	}
	return nil
}

func (c *converter) add(list string, l line, name, text string) {
	if entries := c.lists[list]; len(entries) > 0 && l.number > 0 && entries[len(entries)-1].number == l.number && entries[len(entries)-1].file == l.file {
		l.comments = nil // a line that gives several entries has them once
	}
	c.lists[list] = append(c.lists[list], entry{l, name, text})
}

// keep leaves a rule as a comment.
func (c *converter) keep(l line, why string) {
	note := fmt.Sprintf("%s: %s", l, why)
	if len(c.notes) > 0 && c.notes[len(c.notes)-1] == note { // for another of its ports
		return
	}
	c.notes = append(c.notes, note)
	l.comments = append(slices.Clip(l.comments), fmt.Sprintf(" %s=%s (%s)", l.key, l.value, why))
	c.lists["kept"] = append(c.lists["kept"], entry{line: l})
}

func (c *converter) rule(l line, included bool) error {
	switch l.key {
	case "expose-ro", "expose-rw":
		if l.value == "" || strings.Contains(l.value, ",") {
			return errors.New("it takes one path")
		}
		c.add(map[string]string{"expose-ro": "read", "expose-rw": "write"}[l.key], l, "", c.hostPath(l.value))
	case "ignore":
		c.add("hide", l, "", c.template(l.value, nil))
	case "env":
		return c.env(l)
	case "unenv":
		c.unset = append(c.unset, withDefaults(l.value))
	case "net":
		return c.net(l)
	case "include", "include?", "include-platform":
		return c.include(l, included)
	case "learn":
		if slices.Contains([]string{"false", "no", "0", "off"}, strings.ToLower(withDefaults(l.value))) {
			c.locked = true
			c.add("kept", l, "", "")
		} else if !included {
			c.keep(l, "a file cannot ask for learning")
		}
	case "os-sandbox":
		c.keep(l, "the process runtime takes every provider's place")
	case "python-import", "python-api", "py-sandbox", "remote-result-guard":
		c.keep(l, "it has no meaning outside the interpreter")
	default:
		switch {
		case strings.HasPrefix(l.key, "eval-"):
			c.keep(l, "it has no meaning outside the interpreter")
		case strings.Contains(l.key, "."):
			c.keep(l, "it is a provider's setting")
		default:
			return errors.New("there is no such rule")
		}
	}
	return nil
}

func (c *converter) env(l line) error {
	name, value, assigns := strings.Cut(l.value, "=")
	from, fallback, hasFallback, whole := wholeReference(value)
	switch {
	case !assigns || !isPattern(name):
		return errors.New("write env=NAME=VALUE")
	case whole && from == name && !strings.ContainsAny(name, "*?") && hasFallback: // what is passed on beats env
		c.add("env", line{}, name, c.template(withDefaults(fallback), nil))
		fallthrough
	case whole && from == name:
		c.add("pass_env", l, name, quote(name))
	case strings.ContainsAny(name+from, "*?"):
		c.keep(l, "a pattern can only be passed on under its own names")
	case whole && !hasFallback:
		c.add("secret", l, name, quote(from))
	default:
		c.lists["env"] = slices.DeleteFunc(c.lists["env"], func(e entry) bool { return e.name == name })
		c.add("env", l, name, c.template(value, new("")))
	}
	return nil
}

func isPattern(name string) bool {
	return name != "" && strings.Trim(strings.ToUpper(name), "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_*?") == ""
}

// subtract drops what unenv and DENY take away. A pattern cannot have an exception, so it goes whole.
func (c *converter) subtract() {
	drop := func(list, why string, unwanted func(entry) bool) {
		c.lists[list] = slices.DeleteFunc(c.lists[list], func(e entry) bool {
			if unwanted(e) && e.key != "" {
				c.keep(e.line, why)
			}
			return unwanted(e)
		})
	}
	for _, list := range []string{"pass_env", "env", "secret"} {
		drop(list, "unenv takes some or all of it away", func(e entry) bool {
			return slices.ContainsFunc(c.unset, func(unset string) bool {
				within, _ := path.Match(unset, e.name)
				covers, _ := path.Match(e.name, unset)
				return within || covers || strings.ContainsAny(unset, "*?") && strings.ContainsAny(e.name, "*?")
			})
		})
	}
	drop("publish", "a DENY is for that port", func(e entry) bool {
		return slices.ContainsFunc(c.closed, func(closed inbound) bool { return closed.has(e.name) })
	})
}

func (c *converter) include(l line, included bool) error {
	platform, named := "", l.value
	if l.key == "include-platform" {
		platform, named, _ = strings.Cut(l.value, " ")
	}
	named, quoted := strings.CutPrefix(strings.TrimSpace(named), `"`)
	if named, _ = strings.CutSuffix(withDefaults(named), `"`); !quoted || named == "" {
		return errors.New("the file's name goes in double quotes")
	}
	if platform != "" {
		if platform = map[string]string{"linux": "linux", "darwin": "darwin", "win32": "windows"}[platform]; platform == "" {
			c.keep(l, "Sandform does not run on that platform")
			return nil
		}
		platform = "platform = " + quote(platform) + "\n"
	}
	if !included {
		c.add("include", l, named+".hcl", "optional = true\n"+platform)
		c.notes = append(c.notes, fmt.Sprintf("%s: convert that file too, into %s.hcl; only what it now restricts is carried over", l, named))
	}
	sources := []string{named} // one with a slash starts at the working directory, which may have been the file's
	if rest, inHome := strings.CutPrefix(named, "~/"); inHome {
		home, _ := os.UserHomeDir()
		sources = []string{filepath.Join(home, rest)}
	} else if !filepath.IsAbs(named) {
		sources = append(sources, filepath.Join(filepath.Dir(l.file), named))
	}
	for _, source := range sources {
		if err := c.read(source, true); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
