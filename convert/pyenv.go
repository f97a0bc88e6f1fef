package convert

import (
	"errors"
	"path"
	"strings"
)

func environmentLists() []string { return []string{"pass_env", "env", "secret"} }

// env converts NAME=VALUE. The last rule for a name wins in py-sandboxes, whereas here pass_env would.
func (c *converter) env(l line) error {
	name, value, assigns := strings.Cut(l.value, "=")
	from, fallback, hasFallback, whole := wholeReference(value)
	replace := func(lists ...string) {
		for _, list := range lists {
			c.drop(list, l, "a later rule sets "+name, func(e entry) bool { return e.value != l.value && overlap(name, e.name) })
		}
	}
	switch {
	case !assigns || !isPattern(name):
		return errors.New("write env=NAME=VALUE")
	case strings.Contains(name, "?"):
		c.keep(l, "? is no wildcard in py-sandboxes")
	case whole && from == name:
		replace("secret")
		if c.add("pass_env", l, name, quote(name)); hasFallback && !strings.Contains(name, "*") {
			replace("env")
			l.comments = nil
			c.add("env", l, name, fallback)
		}
	case strings.ContainsAny(name+from, "*?"):
		replace(environmentLists()...)
		c.keep(l, "a pattern can only be passed on under its own names")
	case whole && !hasFallback:
		replace(environmentLists()...)
		c.add("secret", l, name, quote(from))
	default:
		replace(environmentLists()...)
		c.add("env", l, name, value)
	}
	return nil
}

func (c *converter) unenv(l line) {
	if c.unset = append(c.unset, l); strings.Contains(withDefaults(l.value), "${") {
		c.keep(l, "py-sandboxes expands no variable in unenv, so it removes nothing; write the name out")
	}
}

// overlap reports whether two names or patterns may have a name in common.
func overlap(a, b string) bool {
	switch wildA, wildB := strings.ContainsAny(a, "*?"), strings.ContainsAny(b, "*?"); {
	case wildA == wildB:
		return wildA || a == b
	case wildB:
		a, b = b, a
	}
	matches, _ := path.Match(a, b)
	return matches
}
