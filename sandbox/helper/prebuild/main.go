// Command prebuild compiles the helper into sandbox/helper/built, for the build tag prebuilt to embed.
// Run it from the module's root, with the architectures as its arguments.
package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/sandbox/helper"
)

func main() {
	if err := prebuild(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "prebuild:", err)
		os.Exit(1)
	}
}

func prebuild(architectures []string) error {
	dir := filepath.Join("sandbox", "helper", "built")
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	source := os.DirFS(".")
	for _, program := range []*helper.Program{helper.New(source), helper.NewEgress(source), helper.NewWarden(source)} {
		for _, arch := range architectures {
			binary, err := program.Binary(context.Background(), arch)
			if err != nil {
				return err
			}
			if err := atomicfile.Write(filepath.Join(dir, program.FileName(arch)), binary, 0o644); err != nil {
				return err
			}
		}
	}
	return nil
}
