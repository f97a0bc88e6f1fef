package convert

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"

	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/sandbox/learn"
)

var quote = learn.Quote

// cutReference splits text around its first ${NAME} or ${NAME:-FALLBACK}, which may hold others.
func cutReference(text string) (before, name, fallback string, hasFallback bool, after string) {
	before, rest, found := strings.Cut(text, "${")
	for at, depth := 0, 1; found && at < len(rest); at++ {
		if strings.HasPrefix(rest[at:], "${") {
			depth++
		} else if rest[at] == '}' {
			depth--
		}
		if depth == 0 {
			if name, fallback, hasFallback = strings.Cut(rest[:at], ":-"); isPattern(name) {
				return before, name, fallback, hasFallback, rest[at+1:]
			}
			break
		}
	}
	return text, "", "", false, ""
}

func wholeReference(text string) (name, fallback string, hasFallback, whole bool) {
	before, name, fallback, hasFallback, after := cutReference(text)
	return name, fallback, hasFallback, name != "" && before+after == ""
}

// withDefaults puts each fallback in place of its reference, and leaves those that have none.
func withDefaults(text string) string {
	var out strings.Builder
	for text != "" {
		before, name, fallback, hasFallback, after := cutReference(text)
		if out.WriteString(before); hasFallback {
			text = fallback + after
			continue
		} else if name != "" {
			out.WriteString("${" + name + "}")
		}
		text = after
	}
	return out.String()
}

// checkReferences refuses a ${ that names no variable. Taken as text, it would restrict the wrong path.
func checkReferences(text string) error {
	for text != "" {
		before, name, fallback, _, after := cutReference(text)
		if strings.Contains(before, "${") || name != "" && !hclsyntax.ValidIdentifier(name) {
			return errors.New("write a variable as ${NAME} or ${NAME:-DEFAULT}")
		}
		text = fallback + after
	}
	return nil
}

// template spells text in HCL, with a variable for each reference. Each has its own fallback, so that stays where it is used.
// Where there is none, the variable is required, or else counts as empty.
func (c *converter) template(text string, required bool) string {
	var out strings.Builder
	for text != "" {
		before, name, fallback, hasFallback, after := cutReference(text)
		quoted := quote(before)
		if quoted = quoted[1 : len(quoted)-1]; name != "" && strings.HasSuffix(quoted, "$") { // it would escape what follows
			kept := strings.TrimRight(quoted, "$")
			quoted = kept + `${"` + quoted[len(kept):] + `"}`
		}
		switch out.WriteString(quoted); {
		case name == "PWD":
			out.WriteString("${path.cwd}")
		case name == "HOME":
			out.WriteString(`${pathexpand("~")}`)
		case !hclsyntax.ValidIdentifier(name):
		case required && !hasFallback:
			c.variables[name] = true
			out.WriteString("${var." + name + "}")
		default:
			otherwise := c.template(fallback, required)
			if _, declared := c.variables[name]; !declared {
				c.variables[name] = false
			}
			fmt.Fprintf(&out, "${var.%s != null ? var.%[1]s : %s}", name, otherwise)
		}
		text = after
	}
	return `"` + out.String() + `"`
}

// startsWithVariable reports whether only a variable's value can tell that a path is relative.
func startsWithVariable(path string) bool {
	before, name, _, _, _ := cutReference(path)
	return before == "" && !slices.Contains([]string{"", "PWD", "HOME"}, name)
}

// fromWorkingDirectory keeps a relative path relative to the working directory, as py-sandboxes has it.
func fromWorkingDirectory(path string) string {
	if strings.HasPrefix(path, "/") || strings.HasPrefix(path, "~") || strings.HasPrefix(path, "${") {
		return path
	}
	return strings.TrimSuffix("${PWD}/"+strings.TrimPrefix(path, "./"), "/.")
}

// spell gives the paths and values that remain their text.
func (c *converter) spell() {
	for _, list := range []string{"read", "write", "hide"} {
		for i, e := range c.lists[list] {
			c.lists[list][i].text = c.template(e.name, true)
		}
	}
	for i, e := range c.lists["env"] {
		c.lists["env"][i].text = c.template(e.text, false)
	}
}

func (c *converter) writeVariable(out *strings.Builder, name string) {
	if c.locked {
		remedy := fmt.Sprintf("The lock refuses $SF_VAR_%s until the variable has a validation; a *.auto.sfvars file can set it.", name)
		c.notes = append(c.notes, fmt.Sprintf("$%s is now a variable. %s", name, remedy))
		fmt.Fprintf(out, "# It was $%s. %s\n", name, remedy)
	} else {
		fmt.Fprintf(out, "# It was $%s, and is now set by $SF_VAR_%[1]s.\n", name)
	}
	fmt.Fprintf(out, "variable %q {\ntype = string\n", name)
	if !c.variables[name] {
		out.WriteString("default = null\n")
	}
	out.WriteString("}\n\n")
}

func (c *converter) write() []byte {
	c.spell()
	var out strings.Builder
	each := func(list, format string) {
		written := map[string]bool{}
		for _, e := range c.lists[list] {
			for _, comment := range e.comments {
				fmt.Fprintf(&out, "#%s\n", printable.Line(comment))
			}
			if text := strings.NewReplacer("NAME", quote(e.name), "TEXT", e.text).Replace(format); !written[text] {
				written[text] = true
				out.WriteString(text)
			}
		}
	}
	list := func(name string) {
		if len(c.lists[name]) == 0 {
			return
		}
		open, end := "[", "]"
		if name != "hide" && slices.ContainsFunc(c.lists[name], func(e entry) bool { return startsWithVariable(e.name) }) {
			// An empty path stays empty, to be refused.
			open, end = "[for p in [", `] : can(regex("^(/|~/|~?$)", p)) ? p : "${path.cwd}/${p}"]`
		}
		out.WriteString(name + " = " + open + "\n")
		each(name, "TEXT,\n")
		out.WriteString(end + "\n")
	}
	block := func(name string, lists ...string) {
		if slices.ContainsFunc(lists, func(name string) bool { return len(c.lists[name]) > 0 }) {
			out.WriteString("\n" + name + " {\n")
			for _, name := range lists {
				list(name)
			}
			out.WriteString("}\n")
		}
	}
	out.WriteString("project {\nname = \"converted\"\nruntime = \"process\"\n")
	if c.locked {
		out.WriteString("locked = true\n")
	}
	out.WriteString("}\n\n")
	each("include", "include NAME {\nTEXT}\n\n")
	for _, name := range slices.Sorted(maps.Keys(c.variables)) {
		c.writeVariable(&out, name)
	}
	out.WriteString("profile \"default\" {\n")
	list("pass_env")
	if len(c.lists["env"]) > 0 {
		out.WriteString("env = {\n")
		each("env", "NAME = TEXT\n")
		out.WriteString("}\n")
	}
	each("secret", "secret NAME {\nfrom_env = TEXT\n}\n")
	block("filesystem", "read", "write", "hide")
	block("network", "allow", "deny", "publish")
	out.WriteString("}\n\n")
	each("kept", "")
	return hclwrite.Format([]byte(strings.TrimSpace(out.String()) + "\n"))
}
