package images

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"path"
	"strings"
)

const (
	// recipeVersion changes whenever the same inputs would give another image.
	recipeVersion   = 1
	shortHashLength = 12
	mostListedFiles = 100
)

// inputs adds up a build's identity, and a hash for each part that a plan names.
type inputs struct {
	whole hash.Hash
	parts map[string]hash.Hash
}

func newInputs() *inputs {
	in := &inputs{whole: sha256.New(), parts: map[string]hash.Hash{}}
	in.add("version", fmt.Sprint(recipeVersion))
	return in
}

// add counts a value that a plan already shows as an attribute.
func (in *inputs) add(name, value string) { _, _ = fmt.Fprintf(in.whole, "%q %q\n", name, value) }

// addPart counts a value, and lists it under a name.
func (in *inputs) addPart(name, value string) {
	in.add(name, value)
	in.list(name, value)
}

func (in *inputs) list(name, value string) {
	if in.parts[name] == nil {
		in.parts[name] = sha256.New()
	}
	_, _ = io.WriteString(in.parts[name], value)
}

// addFiles counts files, and lists them under dir as finely as stays short.
func (in *inputs) addFiles(dir string, files []hostFile) {
	in.add(dir, fmt.Sprint(len(files)))
	var leaves []string
	var fingerprints []string
	for i := range files {
		fingerprint := files[i].fingerprint()
		_, _ = io.WriteString(in.whole, fingerprint)
		if files[i].kind != tar.TypeDir || i+1 == len(files) || !strings.HasPrefix(files[i+1].name, files[i].name+"/") {
			leaves, fingerprints = append(leaves, files[i].name), append(fingerprints, fingerprint)
		}
	}
	group := grouping(leaves)
	for i, name := range leaves {
		in.list(path.Join(dir, group(name)), fingerprints[i])
	}
}

// grouping returns the finest way to name files that gives few enough names.
func grouping(names []string) func(string) string {
	byFile := func(name string) string { return name }
	byTopFolder := func(name string) string {
		if top, _, nested := strings.Cut(name, "/"); nested {
			return top + "/**"
		}
		return name
	}
	looseTogether := func(name string) string {
		if !strings.Contains(name, "/") {
			return "*"
		}
		return byTopFolder(name)
	}
	for _, group := range []func(string) string{byFile, byTopFolder, looseTogether} {
		groups := map[string]bool{}
		for _, name := range names {
			if groups[group(name)] = true; len(groups) > mostListedFiles {
				break
			}
		}
		if len(groups) <= mostListedFiles {
			return group
		}
	}
	return func(string) string { return "**" }
}

func (in *inputs) digest() string { return "sha256:" + hex.EncodeToString(in.whole.Sum(nil)) }

func (in *inputs) listed() map[string]string {
	short := map[string]string{}
	for name, part := range in.parts {
		short[strings.ToValidUTF8(name, "?")] = hex.EncodeToString(part.Sum(nil))[:shortHashLength]
	}
	return merged(short)
}
