package convert

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
)

// node is a part of what Compose prints. It remembers being read, so that whatever
// nothing has read can be named. Every method takes nil for a part that is absent.
type node struct {
	path    string
	scalar  *string
	items   []*node // not nil for a list
	fields  map[string]*node
	read    bool
	entered bool // its key has been used, whatever becomes of its parts
}

func parseNodes(text []byte) (*node, error) {
	var value map[string]any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	err := decoder.Decode(&value)
	return nodeOf("", value), err
}

func nodeOf(path string, value any) *node {
	n := &node{path: path}
	switch value := value.(type) {
	case nil:
	case map[string]any:
		n.fields = map[string]*node{}
		for key, field := range value {
			n.fields[key] = nodeOf(strings.TrimPrefix(path+"."+key, "."), field)
		}
	case []any:
		n.items = []*node{}
		for i, item := range value {
			n.items = append(n.items, nodeOf(fmt.Sprintf("%s[%d]", path, i), item))
		}
	default:
		n.scalar = new(fmt.Sprint(value))
	}
	return n
}

// at follows keys, and reads nothing.
func (n *node) at(keys ...string) *node {
	for _, key := range keys {
		if n != nil {
			n = n.fields[key]
		}
	}
	return n
}

func (n *node) isNull() bool { return n == nil || n.scalar == nil && n.items == nil && n.fields == nil }

func (n *node) isScalar() bool { return n != nil && n.scalar != nil }

// peek returns a scalar, and leaves it unread.
func (n *node) peek() string {
	if !n.isScalar() {
		return ""
	}
	return *n.scalar
}

func (n *node) text() string {
	if n.isScalar() {
		n.dismiss()
	}
	return n.peek()
}

// dismiss counts a part and all that is in it as read.
func (n *node) dismiss() {
	if n != nil {
		n.read = true
	}
}

// dismissIf dismisses a scalar that only says what holds anyway.
func (n *node) dismissIf(usual ...string) {
	if n.isScalar() && slices.Contains(usual, n.peek()) {
		n.dismiss()
	}
}

// list takes one scalar for a list of it, as Compose does.
func (n *node) list() []*node {
	if n == nil {
		return nil
	} else if n.isScalar() {
		return []*node{n}
	}
	return n.items
}

func (n *node) texts() (texts []string) {
	for _, item := range n.list() {
		texts = append(texts, item.text())
	}
	return texts
}

// entries goes through a mapping in the order of its keys. A list counts as its items, with no values.
func (n *node) entries() iter.Seq2[string, *node] {
	return func(yield func(string, *node) bool) {
		for _, key := range n.texts() {
			if !yield(key, nil) {
				return
			}
		}
		if n == nil {
			return
		}
		for _, key := range slices.Sorted(maps.Keys(n.fields)) {
			if n.fields[key].entered = true; !yield(key, n.fields[key]) {
				return
			}
		}
	}
}

// pairs reads a mapping, or a list of KEY=VALUE. A key alone has nil.
func (n *node) pairs() map[string]*string {
	pairs := map[string]*string{}
	for key, value := range n.entries() {
		if value != nil {
			pairs[key], value.read = value.scalar, true
		} else if key, text, assigns := strings.Cut(key, "="); assigns {
			pairs[key] = &text
		} else {
			pairs[key] = nil
		}
	}
	return pairs
}

// unread lists the largest parts of which nothing has been read.
func (n *node) unread() (paths []string, touched bool) {
	if n == nil || n.read {
		return nil, n != nil
	}
	parts, touched := slices.Clone(n.items), n.entered
	for _, key := range slices.Sorted(maps.Keys(n.fields)) {
		if !strings.HasPrefix(key, "x-") { // extensions mean nothing to Compose either
			parts = append(parts, n.fields[key])
		}
	}
	for _, part := range parts {
		within, partTouched := part.unread()
		paths, touched = append(paths, within...), touched || partTouched
	}
	if !touched && (len(paths) > 0 || n.isScalar()) {
		paths = []string{n.path}
	}
	return paths, touched
}
