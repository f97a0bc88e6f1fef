package scan

import (
	"path"
	"slices"
	"strings"
)

// Patterns are globs with {a,b} and with ** for any number of folders, each split at its slashes.
type Patterns [][]string

// Ignores compiles patterns that cover what they match and all that is under it.
// One with no slash matches names at any depth; any other starts at the root.
func Ignores(patterns []string) Patterns {
	var compiled Patterns
	for _, pattern := range patterns {
		for _, choice := range expand(pattern) {
			if !strings.Contains(choice, "/") {
				choice = "**/" + choice
			}
			compiled = append(compiled, append(segments(strings.Trim(choice, "/")), "**"))
		}
	}
	return compiled
}

// Match reports whether any of the patterns matches an absolute path.
func (p Patterns) Match(name string) bool {
	if len(p) == 0 {
		return false
	}
	names := segments(strings.TrimPrefix(name, "/"))
	return slices.ContainsFunc(p, func(pattern []string) bool { return match(pattern, names) })
}

func segments(text string) []string {
	if text == "" {
		return nil
	}
	return strings.Split(text, "/")
}

// match backs up only to the latest **, so a deep path cannot make it slow.
func match(pattern, names []string) bool {
	at, next := 0, 0
	star, resume := -1, 0
	for next < len(names) {
		switch {
		case at < len(pattern) && pattern[at] == "**":
			star, resume = at, next
			at++
		case at < len(pattern) && matchName(pattern[at], names[next]):
			at++
			next++
		case star >= 0:
			resume++
			at, next = star+1, resume
		default:
			return false
		}
	}
	return !slices.ContainsFunc(pattern[at:], func(rest string) bool { return rest != "**" })
}

func matchName(pattern, name string) bool {
	matched, _ := path.Match(pattern, name)
	return matched
}

// expand multiplies out {a,b}, and spells classes as path.Match wants them.
func expand(pattern string) []string {
	var cuts []int // the outermost brace and its commas
	depth := 0
	for i := 0; i < len(pattern); i++ {
		switch c := pattern[i]; {
		case c == '\\':
			i++
		case c == '[':
			class, rest := respellClass(pattern[i:])
			pattern = pattern[:i] + class + rest
			i += len(class) - 1
		case c == '{':
			if depth++; depth == 1 {
				cuts = append(cuts, i)
			}
		case c == ',' && depth == 1:
			cuts = append(cuts, i)
		case c == '}' && depth > 1:
			depth--
		case c == '}' && depth == 1:
			cuts = append(cuts, i)
			var choices []string
			for n, end := range cuts[1:] {
				choices = append(choices, expand(pattern[:cuts[0]]+pattern[cuts[n]+1:end]+pattern[i+1:])...)
			}
			return choices
		}
	}
	return []string{pattern}
}

// respellClass takes the class at the start of text. path.Match knows neither [!a] nor a bare dash at either end.
func respellClass(text string) (class, rest string) {
	class, rest = "[", text[1:]
	if rest != "" && (rest[0] == '!' || rest[0] == '^') {
		class, rest = "[^", rest[1:]
	}
	for start := len(class); rest != ""; {
		size := 1
		switch {
		case rest[0] == ']':
			return class + "]", rest[1:]
		case rest[0] == '\\':
			size = min(2, len(rest))
		case rest[0] == '-' && (len(class) == start || strings.HasPrefix(rest, "-]")):
			class += `\`
		}
		class, rest = class+rest[:size], rest[size:]
	}
	return class, ""
}
