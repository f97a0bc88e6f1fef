package convert

import (
	"fmt"
	"strings"

	"github.com/sandform/sandform/internal/textfile"
)

// readEnvFile returns an env_file's values in Compose's syntax, with nil for a name alone. Its errors quote no line.
func readEnvFile(path string, raw bool) (map[string]*string, error) {
	content, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	values, lines := map[string]*string{}, strings.Split(string(content), "\n")
	for i := 0; i < len(lines); i++ {
		line := strings.TrimLeft(lines[i], " \t")
		if line == "" || line[0] == '#' {
			continue
		}
		line = strings.TrimPrefix(line, "export ")
		at := strings.IndexAny(line+"=", "=:")
		name := strings.TrimSpace(line[:at])
		switch value := strings.TrimLeft(line[min(at+1, len(line)):], " \t"); {
		case name == "" || strings.ContainsAny(name, " \t\"'\x00"):
			return nil, fmt.Errorf("%s line %d is not NAME=VALUE", path, i+1)
		case at == len(line):
			values[name] = nil
		case raw:
			values[name] = new(escaped(line[at+1:]))
		case value == "" || value[0] != '"' && value[0] != '\'':
			value, _, _ = strings.Cut(line[at+1:], " #")
			values[name] = new(strings.TrimSpace(value))
		default:
			lines[i] = value[1:]
			text, more, closed := unquoted(lines[i:], value[0])
			if !closed {
				return nil, fmt.Errorf("%s line %d opens a quote that nothing closes", path, i+1)
			}
			values[name], i = &text, i+more
		}
	}
	return values, nil
}

// unquoted reads up to the closing quote, which may be some lines further on. Nothing is interpolated within single quotes.
func unquoted(lines []string, quote byte) (text string, moreLines int, closed bool) {
	escapes := map[byte]string{quote: string(quote)}
	if quote == '"' {
		escapes = map[byte]string{'"': `"`, '\\': `\`, 'n': "\n", 'r': "\r", 't': "\t", '$': "$$"}
	}
	var out strings.Builder
	for i, line := range lines {
		for at := 0; at < len(line); at++ {
			switch c := line[at]; {
			case c == quote:
				return out.String(), i, true
			case c == '\\' && at+1 < len(line) && escapes[line[at+1]] != "":
				at++
				out.WriteString(escapes[line[at]])
			case c == '$' && quote == '\'':
				out.WriteString("$$")
			default:
				out.WriteByte(c)
			}
		}
		out.WriteByte('\n')
	}
	return "", 0, false
}
