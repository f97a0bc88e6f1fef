package schema

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
)

// Kind is a type of resource.
type Kind string

// The kinds of resource.
const (
	KindImage   Kind = "image"
	KindVolume  Kind = "volume"
	KindNetwork Kind = "network"
	KindSandbox Kind = "sandbox"
)

// Address names one resource:
//
//	sandbox.worker                  a block
//	sandbox.worker["a"], ...[0]     an instance of one
//	image["python:3.13"]            an image that a sandbox names by reference
//	sandbox.db.volume["/data"]      a volume that a sandbox's image declares
type Address string

const impliedVolume = ".volume["

// ImageAt returns the address of a sandbox's image.
func ImageAt(image string) Address {
	if IsImageAddress(image) {
		return Address(image)
	}
	return Address("image[" + strconv.Quote(image) + "]")
}

// VolumeAt returns the address of the volume that the sandbox's image declares at path.
func (a Address) VolumeAt(path string) Address {
	return a + impliedVolume + Address(strconv.Quote(path)) + "]"
}

// split takes an address apart. key has no quotes, and volume is the path of an implied volume.
func (a Address) split() (kind Kind, name, key, volume string) {
	rest := string(a)
	cut := func(stops string) string {
		end := strings.IndexAny(rest, stops)
		if end < 0 {
			end = len(rest)
		}
		head := rest[:end]
		rest = rest[end:]
		return head
	}
	index := func() string {
		rest = rest[1:]
		text, err := strconv.QuotedPrefix(rest)
		if err == nil {
			rest = rest[len(text):]
			text, _ = strconv.Unquote(text)
		} else {
			text = cut("]")
		}
		rest = strings.TrimPrefix(rest, "]")
		return text
	}
	kind = Kind(cut(".["))
	if after, found := strings.CutPrefix(rest, "."); found {
		rest = after
		name = cut(".[")
	}
	if strings.HasPrefix(rest, "[") {
		key = index()
	}
	if strings.HasPrefix(rest, impliedVolume) {
		rest = rest[len(impliedVolume)-1:]
		volume = index()
	}
	return kind, name, key, volume
}

// Kind returns the type of the resource.
func (a Address) Kind() Kind {
	kind, _, _, volume := a.split()
	if volume != "" {
		return KindVolume
	}
	return kind
}

// Name returns the label of the block. An image named by reference has none.
func (a Address) Name() string {
	_, name, _, _ := a.split()
	return name
}

// Key returns the instance's key or index, if it has one.
func (a Address) Key() string {
	_, _, key, _ := a.split()
	return key
}

// Block returns the address of the block that declares the resource.
func (a Address) Block() Address {
	kind, name, _, _ := a.split()
	if name == "" {
		return a
	}
	return Address(string(kind) + "." + name)
}

// Covers reports whether other is a, one of its instances, or a volume that one implies.
func (a Address) Covers(other Address) bool {
	rest, found := strings.CutPrefix(string(other), string(a))
	return found && (rest == "" || rest[0] == '[' || strings.HasPrefix(rest, impliedVolume))
}

// LocalName returns the block's name, plus the instance's key, in letters that any runtime takes.
func (a Address) LocalName() string {
	_, name, key, volume := a.split()
	if key != "" {
		name += "-" + slug(key)
	}
	if volume != "" {
		name += ".at-" + slug(volume)
	}
	return name
}

// Hostname returns LocalName as a host's name can be spelled.
func (a Address) Hostname() string {
	const longest = 63
	name := strings.ReplaceAll(a.LocalName(), "_", "-")
	return cmp.Or(strings.Trim(name[:min(len(name), longest)], "-"), "sandbox")
}

// ObjectName returns the name of the resource's object in a runtime.
func (a Address) ObjectName(project string) string { return project + "-" + a.LocalName() }

// slug keeps text that is safe in a name, and otherwise adds a hash to keep it distinct.
func slug(text string) string {
	const longest = 40
	safe := strings.Map(func(r rune) rune {
		if r == '_' || r >= '0' && r <= '9' || r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' {
			return r
		}
		return '-'
	}, text)
	if safe == text && len(safe) <= longest {
		return safe
	}
	sum := sha256.Sum256([]byte(text))
	return strings.TrimLeft(fmt.Sprintf("%s-%x", safe[:min(len(safe), longest)], sum[:4]), "-")
}

// ParseAddress reads an address as people type it: with no kind it is a
// sandbox's, and a key may have lost its quotes to the shell.
func ParseAddress(text string) Address {
	kind, _, _, _ := Address(text).split()
	known := kind == KindImage || kind == KindVolume || kind == KindNetwork || kind == KindSandbox
	if !known || !strings.HasPrefix(text[len(kind):], ".") && !strings.HasPrefix(text, "image[") {
		text = "sandbox." + text
	}
	block, key, _ := strings.Cut(text, "[")
	key, closed := strings.CutSuffix(key, "]")
	if _, err := strconv.Atoi(key); closed && err != nil && !strings.Contains(key, `"`) {
		text = block + "[" + strconv.Quote(strings.Trim(key, "'")) + "]"
	}
	return Address(text)
}

// Compare orders addresses as people would: worker[2] before worker[10].
func (a Address) Compare(b Address) int {
	blockA, keyA, _ := strings.Cut(string(a), "[")
	blockB, keyB, _ := strings.Cut(string(b), "[")
	if blockA == blockB && !strings.HasPrefix(keyA, `"`) && !strings.HasPrefix(keyB, `"`) {
		return cmp.Or(len(keyA)-len(keyB), strings.Compare(keyA, keyB))
	}
	return cmp.Or(strings.Compare(blockA, blockB), strings.Compare(keyA, keyB))
}

// Owner returns the sandbox whose image implies the volume a, or else a itself.
func (a Address) Owner() Address {
	if _, _, _, volume := a.split(); volume != "" {
		return a[:len(a)-len(Address("").VolumeAt(volume))]
	}
	return a
}
