package js

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/internal/userdir"
)

// EngineVariable is the environment variable that names a copy of the engine.
const EngineVariable = "SANDFORM_JS_ENGINE"

const (
	npmPackage    = "quickjs-wasi"
	engineFile    = "quickjs.wasm"
	maxEngineSize = 16 << 20
)

// Install returns the path of the engine, verified by its SHA-256. It takes the file that SANDFORM_JS_ENGINE
// names, else a quickjs.wasm beside the executable or in ../lib/sandform from there, else the copy in the
// user's cache, which it fetches with npm if need be.
func Install(ctx context.Context) (path string, err error) {
	path, _, err = releases[0].install(ctx)
	return path, err
}

func (r *release) install(ctx context.Context) (path string, wasm []byte, err error) {
	if path = os.Getenv(EngineVariable); path != "" {
		if wasm, err = readEngine(path); err != nil {
			return "", nil, r.missing(fmt.Errorf("%s: %w", EngineVariable, err))
		}
		named := findRelease(digest(wasm))
		if named == nil {
			return "", nil, r.missing(fmt.Errorf("%s names %s, whose SHA-256 is %s, not %s", EngineVariable, path, digest(wasm), r.engine))
		}
		// An older snapshot may need another engine than the one that is named.
		if named == r {
			return path, wasm, nil
		}
	}
	candidates := shippedEngines()
	cache, cacheErr := r.cacheDir()
	if cacheErr == nil {
		candidates = append(candidates, filepath.Join(cache, engineFile))
	}
	for _, path := range candidates {
		if wasm, err := readEngine(path); err == nil && digest(wasm) == r.engine {
			return path, wasm, nil
		}
	}
	if cacheErr != nil {
		return "", nil, r.missing(cacheErr)
	}
	if wasm, err = r.fetch(ctx); err != nil {
		return "", nil, r.missing(err)
	}
	path = filepath.Join(cache, engineFile)
	if err := atomicfile.Write(path, wasm, 0o600); err != nil {
		return "", nil, r.missing(err)
	}
	return path, wasm, nil
}

func (r *release) missing(cause error) error {
	return fmt.Errorf(`%w: %w
It is %s from the npm package %s. There are three ways to provide it:
  - install npm and run "sandform init", which fetches it
  - set %s to a copy, or use a release package, which carries one
  - from Go, pass its bytes as js.Options.Engine`, ErrNoEngine, cause, engineFile, r, EngineVariable)
}

func (r *release) cacheDir() (string, error) {
	dir, err := userdir.Cache()
	return filepath.Join(dir, "js", r.version), err
}

func shippedEngines() []string {
	executable, err := os.Executable()
	if err == nil {
		executable, err = filepath.EvalSymlinks(executable)
	}
	if err != nil {
		return nil
	}
	dir := filepath.Dir(executable)
	return []string{filepath.Join(dir, engineFile), filepath.Join(dir, "..", "lib", "sandform", engineFile)}
}

func readEngine(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxEngineSize {
		return nil, fmt.Errorf("%s is not a copy of %s", path, engineFile)
	}
	return os.ReadFile(path)
}

// fetch runs npm in a folder of its own, where no project's .npmrc or package.json has a say.
func (r *release) fetch(ctx context.Context) ([]byte, error) {
	dir, err := os.MkdirTemp("", "sandform-npm-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	npm := exec.CommandContext(ctx, "npm", "pack", "--ignore-scripts", "--loglevel=error", "--prefix=.", r.String())
	npm.Dir, npm.WaitDelay = dir, time.Second
	if output, err := npm.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("npm pack: %w%s", err, bytes.TrimRight(append([]byte("\n"), output...), "\r\n"))
	}
	wasm, err := unpackEngine(filepath.Join(dir, npmPackage+"-"+r.version+".tgz"))
	if err != nil {
		return nil, fmt.Errorf("npm's archive has no %s: %w", engineFile, err)
	}
	if found := digest(wasm); found != r.engine {
		return nil, fmt.Errorf("npm fetched a file whose SHA-256 is %s, not %s", found, r.engine)
	}
	return wasm, nil
}

func unpackEngine(archive string) ([]byte, error) {
	file, err := os.Open(archive)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	for entries := tar.NewReader(unzipped); ; {
		entry, err := entries.Next()
		if err != nil {
			return nil, err
		}
		if entry.Name == "package/"+engineFile {
			return io.ReadAll(io.LimitReader(entries, maxEngineSize))
		}
	}
}
