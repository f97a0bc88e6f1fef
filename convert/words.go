package convert

import (
	"cmp"
	"strings"
)

// word is one argument of a command, still in Compose's syntax.
type word struct {
	text string
	// splits is set where a reference stands outside quotes, so that the spaces in its value part arguments.
	splits bool
}

// wordsOf splits a command as Compose does: at spaces, with quotes and backslashes, and only up to
// a shell's operator, with which rest starts. It reports whether every quote is closed.
func wordsOf(command string) (words []word, rest string, closed bool) {
	var text strings.Builder
	var quote byte
	started, splits, holdsSpace := false, false, false
	end := func() {
		if started {
			words = append(words, word{text.String(), splits && !holdsSpace})
		}
		text.Reset()
		started, splits, holdsSpace = false, false, false
	}
	for at := 0; at < len(command); at++ {
		c := command[at]
		switch reference, found := referenceAt(command[at:]); {
		case found:
			if at += len(reference.text) - 1; !strings.HasPrefix(reference.text, "${") { // what follows a quote must not join its name
				reference.text = "${" + reference.name + "}"
			}
			text.WriteString(reference.text)
			splits, holdsSpace = splits || quote == 0, holdsSpace || quote != 0
		case c == '$':
			if text.WriteString("$$"); strings.HasPrefix(command[at:], "$$") {
				at++
			}
		case c == '\\' && quote != '\'' && at+1 < len(command):
			if command[at+1] != '$' { // that is for the interpolation, which comes first
				at++
				text.WriteByte(cmp.Or(map[byte]byte{'n': '\n', 't': '\t'}[command[at]], command[at]))
				holdsSpace = holdsSpace || command[at] == ' '
			}
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && strings.IndexByte(" \t\r\n", c) >= 0:
			end()
			continue
		case quote == 0 && strings.IndexByte(";&|<>", c) >= 0:
			if written := text.String(); c == '>' && written != "" && written[0] >= '0' && written[0] <= '9' { // as in 2>
				started = false
			}
			end()
			return words, command[at:], true
		default:
			text.WriteByte(c)
			holdsSpace = holdsSpace || c == ' '
		}
		started = true
	}
	end()
	return words, "", quote == 0
}
