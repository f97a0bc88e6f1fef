package dockerfile

import (
	"errors"
	"fmt"
	"strings"
	"sync"
)

const (
	longestValue   = 64 << 10
	deepestNesting = 200
)

// scope is the variables known at one line, the latest first. Values are worked out only when
// an image's name needs them, so that the rest cannot fail a build or slow a plan.
type scope struct {
	name  string
	value func() (string, error)
	outer *scope
}

func (s *scope) with(name string, value func() (string, error)) *scope {
	return &scope{name: name, value: sync.OnceValues(value), outer: s}
}

func (s *scope) find(name string) *scope {
	for s != nil && s.name != name {
		s = s.outer
	}
	return s
}

// expander substitutes variables and removes quotes, as the builder does.
type expander struct {
	scope  *scope
	escape byte
	// inStage makes an undeclared variable an error, because the base image could set it to anything.
	inStage bool
	depth   int
}

func (e expander) expand(word string) (string, error) {
	var out strings.Builder
	var quote byte
	for word != "" {
		c := word[0]
		word = word[1:]
		switch {
		case quote != 0 && c == quote:
			quote = 0
		case quote == '\'':
			out.WriteByte(c)
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case c == e.escape && word != "":
			out.WriteByte(word[0])
			word = word[1:]
		case c == '$':
			value, rest, err := e.substitute(word)
			if err != nil {
				return "", err
			}
			out.WriteString(value)
			word = rest
		default:
			out.WriteByte(c)
		}
		if out.Len() > longestValue {
			return "", errors.New("a variable's value is too long")
		}
	}
	return out.String(), nil
}

// substitute reads what follows a dollar sign.
func (e expander) substitute(text string) (value, rest string, err error) {
	if !strings.HasPrefix(text, "{") {
		name, rest := cutName(text)
		if name == "" {
			return "$", rest, nil
		}
		value, err = e.modify(name, "")
		return value, rest, err
	}
	depth := 0
	for at := range len(text) {
		switch text[at] {
		case '{':
			depth++
		case '}':
			if depth--; depth == 0 {
				value, err = e.modify(cutName(text[1:at]))
				return value, text[at+1:], err
			}
		}
	}
	return "", "", errors.New("a ${ has no }")
}

func cutName(text string) (name, rest string) {
	rest = strings.TrimLeft(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")
	return text[:len(text)-len(rest)], rest
}

func (e expander) modify(name, modifier string) (value string, err error) {
	if e.depth++; e.depth > deepestNesting {
		return "", errors.New("variables are nested too deeply")
	}
	variable := e.scope.find(name)
	if variable != nil {
		value, err = variable.value()
	} else if e.inStage {
		err = fmt.Errorf("no ARG or ENV of this stage gives $%s a value", name)
	}
	if err != nil || modifier == "" {
		return value, err
	}
	operation, emptyIsUnset := strings.CutPrefix(modifier, ":")
	isSet := variable != nil && (value != "" || !emptyIsUnset)
	switch {
	case strings.HasPrefix(operation, "-") && !isSet, strings.HasPrefix(operation, "+") && isSet:
		return e.expand(operation[1:])
	case strings.HasPrefix(operation, "?") && !isSet:
		return "", fmt.Errorf("$%s needs a value; set it in args", name)
	case strings.IndexAny(operation, "-+?") == 0:
		return value, nil
	}
	return "", fmt.Errorf("${%s%s} cannot be worked out before the build; pass the result in args", name, modifier)
}
