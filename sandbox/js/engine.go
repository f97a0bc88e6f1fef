package js

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/experimental"

	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/sandbox/js/internal/instrument"
)

// engine is a release that is compiled and ready. A process loads each once, and keeps it.
type engine struct {
	release  *release
	wasm     []byte
	runtime  wazero.Runtime
	module   wazero.CompiledModule
	image    image
	builtins func() ([]builtin, error)
}

var loaded struct {
	sync.Mutex
	engines []*engine
}

// loadEngine returns the wanted release, made from wasm unless that is nil. With no release, any known one will do.
func loadEngine(ctx context.Context, wanted *release, wasm []byte) (*engine, error) {
	if wanted == nil && wasm == nil {
		wanted = &releases[0]
	}
	loaded.Lock()
	defer loaded.Unlock()
	for _, e := range loaded.engines {
		if (wanted == nil || wanted == e.release) && (wasm == nil || bytes.Equal(wasm, e.wasm)) {
			return e, nil
		}
	}
	if wasm == nil {
		var err error
		if _, wasm, err = wanted.install(ctx); err != nil {
			return nil, err
		}
	} else {
		given := findRelease(digest(wasm))
		if wanted == nil {
			wanted = given
		}
		if wanted == nil {
			wanted = &releases[0]
		}
		if given != wanted {
			return nil, fmt.Errorf("Options.Engine is not the %s of %s: its SHA-256 is %s, not %s", engineFile, wanted, digest(wasm), wanted.engine)
		}
		wasm = bytes.Clone(wasm)
	}
	e, err := newEngine(wanted, wasm)
	if err != nil {
		return nil, fmt.Errorf("loading the JavaScript engine: %w", err)
	}
	loaded.engines = append(loaded.engines, e)
	return e, nil
}

func newEngine(r *release, wasm []byte) (*engine, error) {
	e := &engine{release: r, wasm: wasm}
	e.builtins = sync.OnceValues(e.listBuiltins)
	cache, err := r.cacheDir()
	if err != nil {
		cache = "" // without one, starting is only slower
	}
	module, err := cached(cache, "module", r.module, func() ([]byte, error) { return instrumented(wasm) })
	if err != nil {
		return nil, err
	}
	if err := e.compileCached(cache, module); err != nil {
		return nil, err
	}
	if err := e.loadImage(cache); err != nil {
		return nil, errors.Join(err, e.runtime.Close(context.Background()))
	}
	return e, nil
}

func instrumented(wasm []byte) ([]byte, error) {
	// QuickJS's own error for a failed allocation skips every finally, and yet a promise can swallow it.
	return instrument.Rewrite(wasm, instrument.Plan{Functions: functionNames[:], Refuel: refuelImport, Abort: "JS_ThrowOutOfMemory"})
}

// cached returns the content with the given digest, from the folder or else from build.
func cached(dir, name, want string, build func() ([]byte, error)) ([]byte, error) {
	path := filepath.Join(dir, name+"-"+want)
	if dir != "" {
		if content, err := os.ReadFile(path); err == nil && digest(content) == want {
			return content, nil
		}
	}
	content, err := build()
	if err != nil {
		return nil, err
	}
	if got := digest(content); got != want {
		return nil, fmt.Errorf("the %s came out with SHA-256 %s, not %s", name, got, want)
	}
	if dir != "" {
		_ = atomicfile.Write(path, content, 0o600) // a read-only cache only costs time
	}
	return content, nil
}

// compileCached keeps the machine code in the cache. wazero fails on an entry that is damaged or that
// it cannot write, so the second try starts from an empty folder and the third does without.
func (e *engine) compileCached(cache string, module []byte) error {
	if cache != "" {
		dir := filepath.Join(cache, "compiled")
		for range 2 {
			compiled, err := wazero.NewCompilationCacheWithDir(dir)
			if err == nil && e.compile(wazero.NewRuntimeConfig().WithCompilationCache(compiled), module) == nil {
				return nil
			}
			if os.RemoveAll(dir) != nil {
				break
			}
		}
	}
	return e.compile(wazero.NewRuntimeConfig(), module)
}

func (e *engine) compile(config wazero.RuntimeConfig, module []byte) (err error) {
	ctx := experimental.WithCompilationWorkers(context.Background(), runtime.GOMAXPROCS(0))
	e.runtime = wazero.NewRuntimeWithConfig(ctx, config.WithDebugInfoEnabled(false))
	if e.module, err = e.runtime.CompileModule(ctx, module); err == nil {
		err = provideImports(ctx, e.runtime, e.module)
	}
	if err != nil {
		return errors.Join(err, e.runtime.Close(ctx))
	}
	return nil
}
