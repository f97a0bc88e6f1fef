package js_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sandform/sandform/sandbox/js"
)

func engineBytes(t *testing.T) []byte {
	t.Helper()
	path, err := js.Install(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	wasm, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return wasm
}

// newUser returns the home of a user who has no engine.
func newUser(t *testing.T) string {
	home := t.TempDir()
	for _, variable := range []string{"HOME", "XDG_CACHE_HOME", "LocalAppData", "npm_config_cache"} {
		t.Setenv(variable, home)
	}
	t.Setenv(js.EngineVariable, "")
	return home
}

// serveRegistry points npm at a registry whose package holds wasm, and counts its requests.
func serveRegistry(t *testing.T, wasm []byte) *atomic.Int32 {
	if _, err := exec.LookPath("npm"); err != nil {
		t.Skip(err)
	}
	const manifest = `{"name": "quickjs-wasi", "version": "3.11.1", "dist": {"tarball": "http://%s/a.tgz"}}`
	var requests atomic.Int32
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if r.URL.Path != "/a.tgz" {
			fmt.Fprintf(w, `{"name": "quickjs-wasi", "versions": {"3.11.1": `+manifest+`}}`, r.Host)
			return
		}
		zipped := gzip.NewWriter(w)
		archive := tar.NewWriter(zipped)
		for name, content := range map[string][]byte{"package.json": fmt.Appendf(nil, manifest, r.Host), "quickjs.wasm": wasm} {
			_ = archive.WriteHeader(&tar.Header{Name: "package/" + name, Mode: 0o644, Size: int64(len(content))})
			_, _ = archive.Write(content)
		}
		_, _ = archive.Close(), zipped.Close()
	}))
	t.Cleanup(registry.Close)
	t.Setenv("npm_config_registry", registry.URL)
	t.Setenv("npm_config_noproxy", "127.0.0.1")
	t.Setenv("npm_config_update_notifier", "false")
	return &requests
}

func expectMissing(t *testing.T, parts ...string) {
	t.Helper()
	_, err := js.Install(t.Context())
	for _, part := range append(parts, `"sandform init"`, js.EngineVariable, "release package", "js.Options.Engine") {
		if !errors.Is(err, js.ErrNoEngine) || !strings.Contains(err.Error(), part) {
			t.Fatalf("want %q in: %v", part, err)
		}
	}
}

func TestConcurrentInstalls(t *testing.T) {
	wasm, home := engineBytes(t), newUser(t)
	requests := serveRegistry(t, wasm)
	var group sync.WaitGroup
	for range 3 {
		group.Go(func() {
			path, err := js.Install(t.Context())
			if installed, _ := os.ReadFile(path); err != nil || !strings.HasPrefix(path, home) || !bytes.Equal(installed, wasm) {
				t.Errorf("%s has %d bytes: %v", path, len(installed), err)
			}
		})
	}
	group.Wait()

	fetched := requests.Load()
	path, err := js.Install(t.Context())
	if err != nil || requests.Load() != fetched {
		t.Fatalf("an installed engine was fetched again: %v", err)
	}
	if err := os.WriteFile(path, wasm[:1000], 0o600); err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(engineBytes(t), wasm) {
		t.Error("a damaged copy was kept")
	}
}

func TestAnotherEngineFromTheRegistryIsRefused(t *testing.T) {
	wasm := engineBytes(t)
	newUser(t)
	serveRegistry(t, append(wasm, 0))
	expectMissing(t, "npm fetched a file whose SHA-256 is")
	t.Setenv("PATH", "")
	expectMissing(t, `"npm"`)
}

func TestEngineVariable(t *testing.T) {
	wasm, home := engineBytes(t), newUser(t)
	t.Setenv("PATH", "")
	named := filepath.Join(home, "copy.wasm")
	t.Setenv(js.EngineVariable, named)
	expectMissing(t, named)
	if err := os.WriteFile(named, wasm[1:], 0o600); err != nil {
		t.Fatal(err)
	}
	expectMissing(t, named, "whose SHA-256 is")
	if err := os.WriteFile(named, wasm, 0o600); err != nil {
		t.Fatal(err)
	}
	if path, err := js.Install(t.Context()); path != named {
		t.Errorf("got %q, %v", path, err)
	}
	t.Setenv(js.EngineVariable, home)
	expectMissing(t, "is not a copy of quickjs.wasm")
}

func TestShippedEngine(t *testing.T) {
	wasm := engineBytes(t)
	program, err := os.ReadFile(os.Args[0])
	if err != nil {
		t.Fatal(err)
	}
	if os.Getenv("PATH") == "" {
		return // in the child, finding the engine was the test
	}
	for _, shipped := range []string{"bin/quickjs.wasm", "lib/sandform/quickjs.wasm"} {
		prefix := newUser(t)
		executable := filepath.Join(prefix, "bin", filepath.Base(os.Args[0]))
		for path, content := range map[string][]byte{executable: program, filepath.Join(prefix, shipped): wasm} {
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o700)); err != nil {
				t.Fatal(err)
			}
		}
		inChild(t, executable, "PATH=")
	}
}

// A process loads an engine once, so each start from a cache takes a child.
func TestGivenBytesAndEveryStateOfTheCache(t *testing.T) {
	const variable = "SANDFORM_TEST_ENGINE"
	if path := os.Getenv(variable); path != "" {
		wasm, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := js.New(t.Context(), js.Options{}); !errors.Is(err, js.ErrNoEngine) {
			t.Errorf("no engine gave %v", err)
		}
		if _, err := js.New(t.Context(), js.Options{Engine: wasm[1:]}); err == nil || !strings.Contains(err.Error(), "SHA-256") {
			t.Errorf("other bytes gave %v", err)
		}
		expect(t, create(t, js.Options{Engine: wasm}), `6 * 7`, `42`)
		return
	}
	path, err := js.Install(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	home := newUser(t)
	start := func(env ...string) { inChild(t, os.Args[0], append(env, variable+"="+path, "PATH=")...) }

	var group sync.WaitGroup
	for range 2 {
		group.Go(func() { start() })
	}
	group.Wait()

	damaged := 0
	if err := filepath.WalkDir(home, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		damaged++
		return os.Truncate(path, 100_000)
	}); err != nil || damaged < 2 {
		t.Fatalf("the cache has %d files: %v", damaged, err)
	}
	start()
	start("HOME="+path, "XDG_CACHE_HOME="+path) // where no folder can be made
}
