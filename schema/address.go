package schema

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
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

// KindModule is the kind of an address that names a whole module.
const KindModule Kind = "module"

func (k Kind) isResource() bool {
	return k == KindImage || k == KindVolume || k == KindNetwork || k == KindSandbox
}

// Address names one resource:
//
//	sandbox.worker                  a block
//	sandbox.worker["a"], ...[0]     an instance of one
//	image["python:3.13"]            an image that a sandbox names by reference
//	sandbox.db.volume["/data"]      a volume that a sandbox's image declares
//	module.team["a"].sandbox.db     a block in an instance of a module
type Address string

const (
	impliedVolume = ".volume["
	modulePrefix  = "module."
)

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

// cutStep splits off the first name, and the index that follows it, with its brackets.
func cutStep(text string) (name, index, rest string) {
	end := strings.IndexAny(text, ".[")
	if end < 0 {
		return text, "", ""
	}
	if name, rest = text[:end], text[end:]; rest[0] == '[' {
		quoted, _ := strconv.QuotedPrefix(rest[1:]) // a number has no quotes
		_, after, _ := strings.Cut(rest[1+len(quoted):], "]")
		index, rest = rest[:len(rest)-len(after)], after
	}
	return name, index, strings.TrimPrefix(rest, ".")
}

func keyIn(index string) string {
	key := strings.TrimSuffix(strings.TrimPrefix(index, "["), "]")
	if text, err := strconv.Unquote(key); err == nil && key[0] == '"' {
		return text
	}
	return key
}

// cutModule splits off the outermost module, if the address is of something inside one.
func (a Address) cutModule() (name, index string, inner Address, found bool) {
	after, found := strings.CutPrefix(string(a), modulePrefix)
	if !found {
		return "", "", a, false
	}
	name, index, rest := cutStep(after)
	if rest == "" {
		return "", "", a, false
	}
	return name, index, Address(rest), true
}

// inner returns the address as its own module spells it.
func (a Address) inner() Address {
	for found := true; found; {
		_, _, a, found = a.cutModule()
	}
	return a
}

// Module returns the instance of a module that declares it, or "" for the root.
func (a Address) Module() Address { return a[:max(len(a)-len(a.inner())-1, 0)] }

// in returns an address of the module's own as the root spells it.
func (a Address) in(module Address) Address {
	if module == "" {
		return a
	}
	return module + "." + a
}

// keyless returns the address of a module with no keys, which covers all its instances.
func (a Address) keyless() (bare Address) {
	for rest := string(a); rest != ""; {
		var name string
		name, _, rest = cutStep(rest)
		bare = Address(name).in(bare)
	}
	return bare
}

// split takes an address apart. key has no quotes, and volume is the path of an implied volume.
func (a Address) split() (kind Kind, name, key, volume string) {
	word, index, rest := cutStep(string(a.inner()))
	if index == "" {
		name, index, rest = cutStep(rest)
	}
	if strings.HasPrefix(rest, impliedVolume[1:]) {
		_, path, _ := cutStep(rest)
		volume = keyIn(path)
	}
	return Kind(word), name, keyIn(index), volume
}

// Kind returns the type of the resource, or KindModule.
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

// Block returns the address of the block that declares the resource. Each instance of a module has blocks of its own.
func (a Address) Block() Address {
	kind, name, _, _ := a.split()
	if name == "" {
		return a
	}
	return a[:len(a)-len(a.inner())+len(kind)+1+len(name)]
}

// Covers reports whether other is a, one of its instances, a volume that one implies, or something in the module a.
// A module with no key stands for all its instances.
func (a Address) Covers(other Address) bool {
	for {
		name, index, inner, found := a.cutModule()
		if !found {
			return other.startsWith(a)
		}
		otherName, otherIndex, otherInner, _ := other.cutModule()
		if name != otherName || index != "" && index != otherIndex {
			return false
		}
		a, other = inner, otherInner
	}
}

// startsWith is Covers for modules that are spelled with the same keys.
func (a Address) startsWith(outer Address) bool {
	rest, found := strings.CutPrefix(string(a), string(outer))
	return found && (rest == "" || rest[0] == '[' || strings.HasPrefix(rest, impliedVolume) ||
		rest[0] == '.' && strings.HasPrefix(string(outer.inner()), modulePrefix))
}

// LocalName returns the block's name, plus the instance's key and its modules, in letters that any runtime takes.
func (a Address) LocalName() string {
	_, name, key, volume := a.split()
	name = withKey(name, "-", key) + a.moduleSuffix()
	if volume != "" {
		name += ".at-" + slug(volume)
	}
	return name
}

func withKey(name, separator, key string) string {
	if key == "" {
		return name
	}
	return name + separator + slug(key)
}

// moduleSuffix names the modules from the inside out. No block's name has a dot, so it cannot pass for one of the root's.
func (a Address) moduleSuffix() (suffix string) {
	const longest = 64
	for name, index, inner, found := a.cutModule(); found; name, index, inner, found = inner.cutModule() {
		suffix = ".in-" + withKey(name, "-", keyIn(index)) + suffix
	}
	if len(suffix) > longest {
		return ".in-" + slug(string(a.Module()))
	}
	return suffix
}

// FileName returns the block's address in letters that any file system takes: a module's key follows an @.
func (a Address) FileName() string {
	const longest = 160
	modules := ""
	for name, index, inner, found := a.cutModule(); found; name, index, inner, found = inner.cutModule() {
		modules += modulePrefix + withKey(name, "@", keyIn(index)) + "."
	}
	if len(modules) > longest {
		modules = modulePrefix + "@" + slug(string(a.Module())) + "."
	}
	return modules + string(a.Block().inner())
}

// PeerNames returns the names by which the other members of a network reach the sandbox.
// Its plain names hold only on its own module's networks and on those further in, so it cannot take a name on a network that it was given.
func (a Address) PeerNames(network Address) []string {
	names := []string{a.Name() + a.moduleSuffix(), a.LocalName()}
	if module := a.Module(); module != "" && strings.HasPrefix(string(network), string(module)+".") {
		names = append(names, a.Name(), a.inner().LocalName())
	}
	return slices.Compact(names)
}

// Hostname returns LocalName as a host's name can be spelled.
func (a Address) Hostname() string {
	const longest = 63
	name := strings.ReplaceAll(a.LocalName(), "_", "-")
	return cmp.Or(strings.Trim(name[:min(len(name), longest)], "-."), "sandbox")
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
	if name, index, inner, found := Address(text).cutModule(); found {
		return ParseAddress(string(inner)).in(quoteKey(modulePrefix + name + index))
	}
	kind, _, _, _ := Address(text).split()
	known := kind.isResource() || kind == KindModule
	if !known || !strings.HasPrefix(text[len(kind):], ".") && !strings.HasPrefix(text, "image[") {
		text = "sandbox." + text
	}
	return quoteKey(text)
}

func quoteKey(text string) Address {
	block, key, _ := strings.Cut(text, "[")
	key, closed := strings.CutSuffix(key, "]")
	if _, err := strconv.Atoi(key); closed && err != nil && !strings.Contains(key, `"`) {
		text = block + "[" + strconv.Quote(strings.Trim(key, "'")) + "]"
	}
	return Address(text)
}

// Compare orders addresses as people would: worker[2] before worker[10].
func (a Address) Compare(b Address) int {
	digits := func(key string) int {
		if strings.HasPrefix(key, `"`) {
			return 0
		}
		return len(key)
	}
	for restA, restB := string(a), string(b); restA != "" || restB != ""; {
		var blockA, blockB, keyA, keyB string
		blockA, restA, _ = strings.Cut(restA, "[")
		blockB, restB, _ = strings.Cut(restB, "[")
		keyA, restA, _ = strings.Cut(restA, "]")
		keyB, restB, _ = strings.Cut(restB, "]")
		if order := cmp.Or(strings.Compare(blockA, blockB), digits(keyA)-digits(keyB), strings.Compare(keyA, keyB)); order != 0 {
			return order
		}
	}
	return 0
}

// Owner returns the sandbox whose image implies the volume a, or else a itself.
func (a Address) Owner() Address {
	if _, _, _, volume := a.split(); volume != "" {
		return a[:len(a)-len(Address("").VolumeAt(volume))]
	}
	return a
}
