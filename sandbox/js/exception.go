package js

import (
	"slices"
	"strings"
)

// shortestDescription is how many bytes of an error's text are kept, however low the limit for messages is.
const shortestDescription = 1 << 10

// describe turns a thrown value into an error, and frees it. It may run the guest's getters.
func (m *machine) describe(thrown value, limit int64) *GuestError {
	described := &GuestError{}
	encoded, size, ok := m.encode(thrown, limit)
	if !ok {
		m.free(m.takeException())
	} else if size <= limit {
		described.Value = encoded
	}
	limit = max(limit, shortestDescription)
	switch {
	case m.isError(thrown):
		field := func(name string) string {
			v := m.get(thrown, name)
			if v == undefined {
				return ""
			}
			text := m.textOr(v, limit, "")
			m.free(v)
			return text
		}
		described.Name, described.Message, described.Stack = field("name"), field("message"), field("stack")
	case thrown.isObject() && described.Value != nil:
		described.Message = string(described.Value)
	default:
		described.Message = m.textOr(thrown, limit, "a value that cannot be shown")
	}
	m.free(thrown)

	if described.Name == "RangeError" && described.Message == "Maximum call stack size exceeded" {
		described.kind = ErrStackLimit
	}
	return described
}

// earlyErrors are parts of the messages that QuickJS gives for what it has read, but places at the next token.
var earlyErrors = []string{"must be inside", "redefinition", "label not found", "duplicate", "invalid assignment", "operand", "strict mode"}

// isIncomplete tells whether the syntax error of source is that it ends too soon.
// QuickJS has many messages for that, so the test is whether the error moves with the end.
func (m *machine) isIncomplete(source string, failure *GuestError) bool {
	errorWith := func(suffix string) string {
		script := m.compile("", source+suffix)
		if script != exception {
			m.free(script)
			return ""
		}
		described := m.describe(m.takeException(), shortestDescription)
		return described.Message + described.Stack
	}
	switch {
	case failure.Name != "SyntaxError":
		return false
	case failure.Message == "unexpected end of comment":
		return true
	case strings.HasPrefix(failure.Message, "unexpected end of string"): // only a template goes on past its line, or a backslash
		continued := strings.HasSuffix(source, "\\\n") && errorWith(`"`) != errorWith(`'`)
		return continued || errorWith("\n") != errorWith("\n`")
	case slices.ContainsFunc(earlyErrors, func(part string) bool { return strings.Contains(failure.Message, part) }):
		return false
	default:
		return errorWith("\n") != errorWith("\n\n")
	}
}
