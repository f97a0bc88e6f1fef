package js

import (
	"slices"
	"strings"
)

// describe turns a thrown value into an error, and frees it. It may run the guest's getters.
func (m *machine) describe(thrown value, limit int64) *GuestError {
	described := &GuestError{}
	encoded, size, ok := m.encode(thrown, limit)
	if !ok {
		m.free(m.takeException())
	} else if size <= limit {
		described.Value = encoded
	}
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

	switch {
	case described.Name == "RangeError" && described.Message == "Maximum call stack size exceeded":
		described.kind = ErrStackLimit
	case described.Name == "InternalError" && described.Message == "out of memory":
		described.kind = ErrMemoryLimit
	}
	return described
}

// earlyErrors are parts of the messages that QuickJS gives for what it has read, but places at the next token.
var earlyErrors = []string{"must be inside", "redefinition", "label not found", "duplicate", "invalid assignment", "operand", "strict mode"}

// isIncomplete tells whether the syntax error of source is that it ends too soon.
// QuickJS has many messages for that, so the test is whether the error moves with the end.
func (m *machine) isIncomplete(source string, failure *GuestError) bool {
	const limit = 1 << 10
	errorWith := func(suffix string) string {
		script := m.compile("", source+suffix)
		if script != exception {
			m.free(script)
			return ""
		}
		described := m.describe(m.takeException(), limit)
		return described.Message + described.Stack
	}
	switch {
	case failure.Name != "SyntaxError":
		return false
	case failure.Message == "unexpected end of comment":
		return true
	case strings.HasPrefix(failure.Message, "unexpected end of string"): // only a template goes on past its line
		return errorWith("\n") != errorWith("\n`")
	case slices.ContainsFunc(earlyErrors, func(part string) bool { return strings.Contains(failure.Message, part) }):
		return false
	default:
		return errorWith("\n") != errorWith("\n\n")
	}
}
