package helper

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

const moduleFile = "module github.com/sandform/sandform\n\ngo 1.26.0\n"

// compile builds in a folder of its own, so that neither another process nor a kill can spoil the result.
func (p *Program) compile(ctx context.Context, arch string) ([]byte, error) {
	goCommand, err := exec.LookPath("go")
	if err != nil {
		return nil, fmt.Errorf("this build of Sandform compiles its helper for linux/%s on first use, "+
			"and there is no go command in PATH; install Go, or use a binary made by scripts/build", arch)
	}
	dir, err := os.MkdirTemp("", "sandform-helper-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	if err := p.writeModule(dir); err != nil {
		return nil, err
	}

	binary := filepath.Join(dir, "helper")
	var firstFailure error
	// The go in PATH may be an old one, which fetched the toolchain that built Sandform.
	for _, toolchain := range []string{"local", runtime.Version()} {
		build := exec.CommandContext(ctx, goCommand, "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w -buildid=",
			"-o", binary, "./"+path.Dir(p.files[0]))
		build.Dir, build.Env = dir, buildEnvironment(dir, arch, toolchain)
		output, err := build.CombinedOutput()
		switch {
		case err == nil:
			return os.ReadFile(binary)
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case firstFailure == nil:
			firstFailure = fmt.Errorf("compiling the helper for linux/%s: %w: %s", arch, err, bytes.TrimSpace(output))
		}
	}
	return nil, firstFailure
}

func (p *Program) writeModule(dir string) error {
	if err := os.WriteFile(filepath.Join(dir, "go.mod"), []byte(moduleFile), 0o600); err != nil { // unless it has its own
		return err
	}
	for _, name := range p.sourceFiles() {
		text, err := fs.ReadFile(p.source, name)
		if err != nil {
			return err
		}
		target := filepath.Join(dir, filepath.FromSlash(name))
		if err := errors.Join(os.MkdirAll(filepath.Dir(target), 0o700), os.WriteFile(target, text, 0o600)); err != nil {
			return err
		}
	}
	return nil
}

// buildEnvironment keeps, of the user's Go settings, only those that say where things are.
func buildEnvironment(dir, arch, toolchain string) []string {
	places := []string{"GOROOT", "GOPATH", "GOCACHE", "GOMODCACHE", "GOTMPDIR", "GOENV", "GOPROXY"}
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return strings.HasPrefix(name, "GO") && !slices.Contains(places, name)
	})
	if !hasBuildCache() {
		env = append(env, "GOCACHE="+filepath.Join(dir, "cache"))
	}
	return append(env, "GOFLAGS=-mod=readonly", "GO111MODULE=on", "GOAMD64=v1", "GOARM64=v8.0", "GOWORK=off",
		"CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch, "GOTOOLCHAIN="+toolchain)
}

func hasBuildCache() bool {
	if chosen := os.Getenv("GOCACHE"); chosen != "" {
		return filepath.IsAbs(chosen)
	}
	cache, err := os.UserCacheDir()
	return err == nil && os.MkdirAll(filepath.Join(cache, "go-build"), 0o700) == nil
}
