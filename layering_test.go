package sandform_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
)

const ourModule = "github.com/sandform/sandform"

var concreteRuntimes = []string{"sandbox/docker", "sandbox/js", "sandbox/kube", "sandbox/process"}

// mayImport is the drawing of docs/architecture.md: what each top folder may import besides itself and internal.
var mayImport = map[string][]string{
	"internal": {},
	"schema":   {},
	"images":   {"schema"},
	"audit":    {"schema"},
	"state":    {"schema"},
	"sandbox":  {"schema", "images", "audit", "state"},
	"convert":  {"schema", "sandbox"},
	"plan":     {"schema", "images", "audit", "state", "sandbox"},
	"policy":   {"schema", "images", "audit", "state", "sandbox", "plan"},
	"apply":    {"schema", "images", "audit", "state", "sandbox", "plan", "policy"},
	"cmd":      {"schema", "images", "audit", "state", "sandbox", "plan", "policy", "apply", "convert", "."},
	".":        {"schema", "images", "audit", "state", "sandbox", "plan", "policy", "apply", "convert"},
}

// libraryOwners has the one folder that may import each runtime's library.
var libraryOwners = map[string]string{
	"github.com/docker/docker": "sandbox/docker", "github.com/moby/moby": "sandbox/docker",
	"k8s.io": "sandbox/kube", "github.com/tetratelabs/wazero": "sandbox/js",
}

// exceptions are the imports that go against the drawing, and why.
var exceptions = map[[2]string]string{
	{"cmd/sandform/headstart", "sandbox/process/fork"}: "It orders package initialisation, which only a program can do.",
	{"audit/scan", "sandbox/helper/wire"}:              "The scanner is compiled into the helper, and wire imports nothing.",
	{"internal/attach", "sandbox"}:                     "It joins a terminal to a sandbox.Command, for the root and for cmd.",
}

func inFolder(pkg, folder string) bool { return pkg == folder || strings.HasPrefix(pkg, folder+"/") }

// breach says what is wrong with an import, or returns "".
func breach(from, imported string) string {
	for library, owner := range libraryOwners {
		if inFolder(imported, library) && !inFolder(from, owner) {
			return "only " + owner + " may import that library"
		}
	}
	if !inFolder(imported, ourModule) {
		return ""
	}
	to := path.Clean("." + strings.TrimPrefix(imported, ourModule))
	for _, runtime := range concreteRuntimes {
		if inFolder(to, runtime) && !inFolder(from, runtime) && from != "." {
			return "only the root names a runtime"
		}
	}
	layer, _, _ := strings.Cut(from, "/")
	target, _, _ := strings.Cut(to, "/")
	if target != layer && target != "internal" && !slices.Contains(mayImport[layer], target) {
		return layer + " may not import " + target
	}
	return ""
}

// It reads the files, not a build, so that it sees those of every platform.
func TestLayering(t *testing.T) {
	needed := map[[2]string]bool{}
	err := fs.WalkDir(os.DirFS("."), ".", func(file string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && slices.Contains([]string{".git", "bench", "examples", "testdata"}, entry.Name()) {
			return fs.SkipDir
		} else if err != nil || !strings.HasSuffix(file, ".go") || strings.HasSuffix(file, "_test.go") {
			return err
		}
		parsed, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range parsed.Imports {
			imported := strings.Trim(spec.Path.Value, `"`)
			pair := [2]string{path.Dir(file), strings.TrimPrefix(imported, ourModule+"/")}
			why := breach(pair[0], imported)
			if needed[pair] = why != ""; why != "" && exceptions[pair] == "" {
				t.Errorf("%s imports %s: %s", file, imported, why)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	for pair := range exceptions {
		if !needed[pair] {
			t.Errorf("%s needs no exception for %s", pair[0], pair[1])
		}
	}
}
