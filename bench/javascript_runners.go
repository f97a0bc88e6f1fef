//go:build linux

package main

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"

	"github.com/sandform/sandform/sandbox/js"
)

const nodeScriptName = "javascript.mjs"

//go:embed javascript.mjs
var nodeScript []byte

func repeat(count int, operation func() (json.RawMessage, error)) (timing scriptTiming, err error) {
	began := time.Now()
	for i := 0; i < count && err == nil; i++ {
		timing.Result, err = operation()
	}
	timing.Microseconds = time.Since(began).Seconds() * 1e6 / float64(count)
	return timing, err
}

func timeSandbox(ctx context.Context, task scriptTask) (scriptTiming, error) {
	options := js.Options{OnMessage: func(_ context.Context, message json.RawMessage) (json.RawMessage, error) { return message, nil }}
	s, err := js.New(ctx, options)
	if err != nil {
		return scriptTiming{}, err
	}
	defer s.Close()
	if err := s.Run(ctx, "setup", task.Setup); err != nil {
		return scriptTiming{}, err
	}
	snapshot, err := s.Snapshot()
	if err != nil {
		return scriptTiming{}, err
	}
	closed := func(s *js.Sandbox, err error) (json.RawMessage, error) {
		if err != nil {
			return nil, err
		}
		return nil, s.Close()
	}
	message := json.RawMessage(task.Input)
	return repeat(task.Count, map[string]func() (json.RawMessage, error){
		"create":   func() (json.RawMessage, error) { return closed(js.New(ctx, options)) },
		"restore":  func() (json.RawMessage, error) { return closed(js.Restore(ctx, snapshot, options)) },
		"snapshot": func() (json.RawMessage, error) { _, err := s.Snapshot(); return nil, err }, //nolint:unparam // the map has one type
		"evaluate": func() (json.RawMessage, error) { return s.Evaluate(ctx, task.Input) },
		"send":     func() (json.RawMessage, error) { return s.Send(ctx, message) },
	}[task.Kind])
}

// startNode leaves the script in dir, beside a link to the modules that NODE_PATH names.
func startNode(ctx context.Context, dir string) (run scriptRunner, stop func(), err error) {
	if os.Getenv("NODE_PATH") == "" || os.Getenv(js.EngineVariable) == "" {
		return nil, nil, errors.New("NODE_PATH and " + js.EngineVariable + " must lead to quickjs-wasi, as bench/run has them")
	}
	if err := cmp.Or(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, nodeScriptName), nodeScript, 0o644),
		os.Symlink(os.Getenv("NODE_PATH"), filepath.Join(dir, "node_modules"))); err != nil {
		return nil, nil, err
	}
	node := exec.CommandContext(ctx, "node", nodeScriptName)
	node.Dir, node.Stderr = dir, os.Stderr
	in, inErr := node.StdinPipe()
	out, outErr := node.StdoutPipe()
	if err := cmp.Or(inErr, outErr, node.Start()); err != nil {
		return nil, nil, err
	}
	tasks, timings := json.NewEncoder(in), json.NewDecoder(out)
	run = func(task scriptTask) (timing scriptTiming, err error) {
		if err = tasks.Encode(task); err == nil {
			err = timings.Decode(&timing)
		}
		return timing, err
	}
	return run, func() { _, _ = in.Close(), node.Wait() }, nil
}

// loadUnmetered evaluates scripts that give an integer on the engine as npm has it, on the same wazero.
func loadUnmetered(ctx context.Context) (scriptRunner, error) {
	wasm, err := os.ReadFile(os.Getenv(js.EngineVariable))
	if err != nil {
		return nil, err
	}
	runtime := wazero.NewRuntime(ctx)
	compiled, err := runtime.CompileModule(ctx, wasm)
	if err != nil {
		return nil, err
	}
	stubs := map[string]wazero.HostModuleBuilder{}
	for _, imported := range compiled.ImportedFunctions() {
		from, name, _ := imported.Import()
		if stubs[from] == nil {
			stubs[from] = runtime.NewHostModuleBuilder(from)
		}
		stubs[from].NewFunctionBuilder().WithGoFunction(api.GoFunc(func(_ context.Context, stack []uint64) { clear(stack) }),
			imported.ParamTypes(), imported.ResultTypes()).Export(name)
	}
	for _, stub := range stubs {
		if _, err := stub.Instantiate(ctx); err != nil {
			return nil, err
		}
	}
	return func(task scriptTask) (scriptTiming, error) {
		module, err := runtime.InstantiateModule(ctx, compiled, wazero.NewModuleConfig().WithName("").WithStartFunctions("_initialize"))
		if err != nil {
			return scriptTiming{}, err
		}
		defer module.Close(ctx)
		export := func(name string) func(...uint64) uint64 {
			function, stack := module.ExportedFunction(name), make([]uint64, 4)
			return func(args ...uint64) uint64 {
				copy(stack, args)
				if failure := function.CallWithStack(ctx, stack); failure != nil {
					err = failure
				}
				return stack[0]
			}
		}
		export("qjs_init")()
		evaluate, toNumber, free := export("qjs_eval"), export("qjs_get_float64"), export("qjs_free_value")
		length := uint64(len(task.Input))
		source := export("malloc")(length + 1)
		module.Memory().WriteString(uint32(source), task.Input+"\x00")
		return repeat(task.Count, func() (json.RawMessage, error) {
			value := evaluate(source, length, source+length, 0)
			number := api.DecodeF64(toNumber(value))
			free(value)
			return strconv.AppendInt(nil, int64(number), 10), err
		})
	}, nil
}
