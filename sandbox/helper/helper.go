// Package helper supplies the static Linux program that is mounted in every sandbox.
// The program itself is in program/; this package compiles it, or finds it compiled.
package helper

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/internal/userdir"
)

// Program is the helper of one version of the source.
type Program struct {
	source fs.FS
	// files are patterns of the source that it is made of. The first is in its main package.
	files   []string
	version func() string

	building sync.Mutex
	uncached map[string][]byte // by architecture; megabytes, so only what the disk would not take
}

// New returns the helper that is built from source, which is laid out as the module is.
func New(source fs.FS) *Program {
	return newProgram(source, "sandbox/helper/program/*.go", "audit/procfs/*.go", "audit/scan/*.go", "sandbox/learn/watch/*.go",
		"sandbox/helper/archive/*.go", "sandbox/helper/guard/*.go", "sandbox/helper/relay/*.go", "sandbox/helper/wire/*.go")
}

// NewEgress returns the part of the helper that is a sandbox's way out. It needs some of the modules that Sandform was built with.
func NewEgress(source fs.FS) *Program {
	return newProgram(source, "sandbox/egress/program/*.go", "go.mod", "go.sum", "internal/netrule/*.go",
		"sandbox/egress/*.go", "sandbox/egress/trap/*.go", "sandbox/helper/relay/*.go", "sandbox/helper/wire/*.go")
}

// NewWarden returns the part of the helper that keeps a sandbox's files hidden. It needs modules too.
func NewWarden(source fs.FS) *Program {
	return newProgram(source, "sandbox/veil/program/*.go", "go.mod", "go.sum", "audit/procfs/*.go",
		"internal/mounting/*.go", "sandbox/veil/*.go", "sandbox/helper/relay/*.go", "sandbox/helper/wire/*.go")
}

func newProgram(source fs.FS, files ...string) *Program {
	p := &Program{source: source, files: files, uncached: map[string][]byte{}}
	p.version = sync.OnceValue(p.hashSource)
	return p
}

// Version is a short hash of the source.
func (p *Program) Version() string { return p.version() }

// FileName is the name of the program for a GOARCH, in the cache and in built/.
func (p *Program) FileName(arch string) string { return p.Version() + "-linux-" + arch }

// Binary returns the program for a GOARCH: the one that this build embeds, else
// the one in the user's cache, else one that it compiles and puts there.
func (p *Program) Binary(ctx context.Context, arch string) ([]byte, error) {
	if arch == "" || strings.Trim(arch, "abcdefghijklmnopqrstuvwxyz0123456789") != "" {
		return nil, fmt.Errorf("%q is not an architecture", arch)
	}
	p.building.Lock()
	defer p.building.Unlock()
	if binary, err := built.ReadFile("built/" + p.FileName(arch)); err == nil {
		return binary, nil
	}
	cache, unusable := userdir.Cache()
	cached := filepath.Join(cache, "helper", p.FileName(arch))
	if binary, err := os.ReadFile(cached); unusable == nil && err == nil && len(binary) > 0 {
		return binary, nil
	}
	if binary := p.uncached[arch]; binary != nil {
		return binary, nil
	}
	binary, err := p.compile(ctx, arch)
	if err == nil && (unusable != nil || atomicfile.Write(cached, binary, 0o600) != nil) {
		p.uncached[arch] = binary
	}
	return binary, err
}

// sourceFiles lists the files that the program is made of.
func (p *Program) sourceFiles() []string {
	var files []string
	for _, pattern := range p.files {
		names, _ := fs.Glob(p.source, pattern) // fails only on a bad pattern
		for _, name := range names {
			if !strings.HasSuffix(name, "_test.go") {
				files = append(files, name)
			}
		}
	}
	return files
}

func (p *Program) hashSource() string {
	sum := sha256.New()
	for _, name := range p.sourceFiles() {
		text, _ := fs.ReadFile(p.source, name) // compile reports a file that cannot be read
		// A checkout with CRLF line ends builds the same program.
		fmt.Fprintf(sum, "%s\x00%s\x00", name, strings.ReplaceAll(string(text), "\r\n", "\n"))
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:6])
}
