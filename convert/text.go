package convert

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/sandform/sandform/internal/printable"
)

func quote(text string) string { return string(hclwrite.TokensForValue(cty.StringVal(text)).Bytes()) }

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

// template spells text in HCL, with a variable for each reference. unset is the default of one that has no fallback.
func (c *converter) template(text string, unset *string) string {
	var out strings.Builder
	for text != "" {
		before, name, fallback, hasFallback, after := cutReference(text)
		quoted := quote(before)
		switch out.WriteString(quoted[1 : len(quoted)-1]); {
		case name == "PWD":
			out.WriteString("${path.cwd}")
		case name == "HOME":
			out.WriteString(`${pathexpand("~")}`)
		case name != "":
			name = strings.NewReplacer("*", "_", "?", "_").Replace(name)
			if c.variables[name] = unset; hasFallback {
				c.variables[name] = new(withDefaults(fallback))
			}
			out.WriteString("${var." + name + "}")
		}
		text = after
	}
	return `"` + out.String() + `"`
}

// hostPath keeps a relative path relative to the working directory, as py-sandboxes has it.
func (c *converter) hostPath(text string) string {
	start := withDefaults(text)
	if !path.IsAbs(start) && !strings.HasPrefix(start, "~") && !strings.HasPrefix(start, "${") {
		text = strings.TrimSuffix("${PWD}/"+strings.TrimPrefix(text, "./"), "/.")
	}
	return c.template(text, nil)
}

func (c *converter) write() []byte {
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
		if len(c.lists[name]) > 0 {
			out.WriteString(name + " = [\n")
			each(name, "TEXT,\n")
			out.WriteString("]\n")
		}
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
		fmt.Fprintf(&out, "# It was $%s, and is now set by $SF_VAR_%[1]s.\nvariable %[1]q {\n", name)
		if fallback := c.variables[name]; fallback != nil {
			out.WriteString("default = " + quote(*fallback) + "\n")
		}
		out.WriteString("}\n\n")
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
