package sandform

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/internal/textfile"
	"github.com/sandform/sandform/internal/userdir"
	"github.com/sandform/sandform/schema"
)

// Offer is the rules that were found beside a script. They came with it, so they are used only if the user trusts them.
type Offer struct {
	Script string
	Files  []OfferedFile // the rules, what they include, and what they read
}

// OfferedFile is one file of an Offer.
type OfferedFile struct {
	Path string
	Text []byte // nil for one that is only read, as by file()
}

// ErrUntrusted means that the only rules for a script are its own, and that the user has not trusted them.
var ErrUntrusted = errors.New("the rules beside the script have not been trusted")

// scriptOf returns the program if it is named by a path, or else the first argument that is a file.
func scriptOf(run schema.Run) string {
	for i, arg := range run.Command {
		if !filepath.IsAbs(arg) {
			arg = filepath.Join(run.Dir, arg)
		}
		if info, err := os.Stat(arg); err == nil && info.Mode().IsRegular() && (i > 0 || strings.Contains(run.Command[0], "/")) {
			if _, err := schema.FindBeside(arg); i > 0 || !errors.Is(err, schema.ErrNoConfiguration) { // an interpreter has none
				return arg
			}
		}
	}
	return ""
}

// requireTrust asks about a script's rules, unless this very content in this very place has been trusted before.
func requireTrust(script string, config *schema.Config, ask func(Offer) error) error {
	parsed := map[string][]byte{}
	for name, file := range config.Sources {
		if path, err := filepath.Abs(name); err == nil {
			parsed[path] = file.Bytes
		}
	}
	offer, sum := Offer{Script: script}, sha256.New()
	for _, path := range slices.Sorted(maps.Keys(parsed)) {
		if !isMachines(path) {
			offer.Files = append(offer.Files, OfferedFile{path, parsed[path]})
			fmt.Fprintf(sum, "%q %q\n", path, parsed[path])
		}
	}
	for _, path := range config.Inputs {
		if parsed[path] != nil || isMachines(path) {
			continue
		}
		text, err := textfile.ReadBytes(path)
		if info, _ := os.Stat(path); info != nil && info.IsDir() { // fileset has listed it
			names, _ := doublestar.Glob(os.DirFS(path), "**", doublestar.WithNoFollow())
			text, err = fmt.Appendf(nil, "%q", names), nil
		}
		if fmt.Fprintf(sum, "%q %q %t\n", path, text, err == nil); err == nil {
			offer.Files = append(offer.Files, OfferedFile{Path: path})
		}
	}
	mark := filepath.Join(userdir.State(), "trusted", fmt.Sprintf("%x", sum.Sum(nil)))
	if _, err := os.Stat(mark); err == nil && userdir.State() != "" {
		return nil
	}
	if ask == nil {
		return ErrUntrusted
	}
	if err := ask(offer); err != nil || userdir.State() == "" {
		return err
	}
	return atomicfile.Write(mark, []byte(config.Anchors.Dir+"\n"), 0o600)
}

func isMachines(path string) bool { return slices.Contains(policyDirs(), filepath.Dir(path)) }
