//go:build linux

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"

	"github.com/sandform/sandform/sandbox/js"
)

const nodePeer = "quickjs-wasi on Node"

// scriptTask is one row: an operation of some kind, done count times in a sandbox that has run setup.
type scriptTask struct {
	name  string
	Kind  string `json:"kind"`
	Setup string `json:"setup"`
	Input string `json:"input"`
	Count int    `json:"count"`
}

// scriptTiming is the mean time of a task's operation, and the last one's result.
type scriptTiming struct {
	Microseconds float64         `json:"microseconds"`
	Result       json.RawMessage `json:"result"`
}

type scriptRunner func(scriptTask) (scriptTiming, error)

func scriptOperations() []scriptTask {
	const (
		objects = `var objects = Array.from({length: 50000}, (_, id) => ({id, name: "n" + id}))`
		relay   = `globalThis.receiveMessage = message => sendMessage(message)`
	)
	return []scriptTask{
		{"Create and close", "create", "", "", 50},
		{"Snapshot, empty", "snapshot", "", "", 100},
		{"Restore and close, empty", "restore", "", "", 50},
		{"Snapshot, 50,000 objects", "snapshot", objects, "", 10},
		{"Restore and close, 50,000 objects", "restore", objects, "", 10},
		{"Evaluate `1+1`", "evaluate", "", "1+1", 3000},
		{"Message round trip, a number", "send", relay, `42`, 3000},
		{"Message round trip, an object", "send", relay, `{"type":"add","id":7,"args":[1,2,"three"]}`, 1000},
	}
}

func scriptWorkloads() []scriptTask {
	var tasks []scriptTask
	for _, workload := range [][2]string{
		{"fib(30)", `const fib = n => n < 2 ? n : fib(n - 1) + fib(n - 2); return fib(30)`},
		{"Objects", `let sum = 0; for (let i = 0; i < 300000; i++) { const o = {x: i, y: 1}; o.z = o.x + o.y; sum += o.z } return sum`},
		{"Arrays", `const a = []; for (let i = 0; i < 100000; i++) a.push(i * 7919 % 10007)
			return a.map(x => x * 2).filter(x => x % 3).sort((x, y) => x - y).reduce((x, y) => x + y)`},
		{"Strings", `let s = ""; for (let i = 0; i < 100000; i++) s += "w" + i + " "
			return s.split(" ").map(w => w.toUpperCase()).join("-").lastIndexOf("W9999-")`},
		{"JSON", `let v = Array.from({length: 2000}, (_, id) => ({id, name: "n" + id, tags: ["a", "b"], ok: true}))
			for (let i = 0; i < 10; i++) v = JSON.parse(JSON.stringify(v)); return v[1999].id`},
		{"Regular expressions", `const text = "write to ann@example.com or call 555-0100 today. ".repeat(5000)
			return text.match(/\w+@\w+\.com/g).length + text.replace(/\d{3}-\d{4}/g, "#").length`},
	} {
		tasks = append(tasks, scriptTask{workload[0], "evaluate", "", "(() => { " + workload[1] + " })()", 1})
	}
	return tasks
}

// compareJavaScript measures the JavaScript runtime beside quickjs-wasi on Node, and beside its engine as npm has it.
func compareJavaScript(b bench) error {
	ctx, dir := context.Background(), b.dir
	if err := measureScriptSizes(ctx, b); err != nil { // first, while the process is small
		return err
	}
	node, stop, err := startNode(ctx, dir)
	if err != nil {
		return err
	}
	defer stop()
	unmetered, err := loadUnmetered(ctx)
	if err != nil {
		return err
	}
	own := func(task scriptTask) (scriptTiming, error) { return timeSandbox(ctx, task) }

	for _, task := range scriptOperations() {
		runners := []scriptRunner{own, node}
		if task.Kind == "evaluate" {
			runners = append(runners, unmetered)
		}
		took, err := fastest(task, 5*b.rounds, runners...)
		if err != nil {
			return err
		}
		goal := faster(2)
		if task.Kind == "evaluate" || task.Kind == "send" {
			goal = within(1)
		}
		b.report(row{task.name, microseconds, took[0], nodePeer, took[1], goal})
		if task.Kind == "evaluate" {
			b.report(row{"The same in the engine alone, unmetered on wazero", microseconds, took[2], nodePeer, took[1], nil})
		}
	}
	for _, task := range scriptWorkloads() {
		took, err := fastest(task, 5*b.rounds, own, node, unmetered)
		if err != nil {
			return err
		}
		b.report(row{task.name, milliseconds, took[0] / 1e3, nodePeer, took[1] / 1e3, nil},
			row{task.name, milliseconds, took[0] / 1e3, "unmetered on wazero", took[2] / 1e3, within(1.1)})
	}
	return compareEval(b)
}

// fastest has the runners take turns, checks that they agree, and returns the best time of each.
// Other work on the machine, and Node's warming up, can only add to a time.
func fastest(task scriptTask, turns int, runners ...scriptRunner) ([]float64, error) {
	best := make([]float64, len(runners))
	for range turns {
		var results []string
		for i, run := range runners {
			timing, err := run(task)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", task.name, err)
			}
			best[i] = min(cmp.Or(best[i], timing.Microseconds), timing.Microseconds)
			results = append(results, string(timing.Result))
		}
		if len(slices.Compact(slices.Clone(results))) > 1 {
			return nil, fmt.Errorf("%s: the results differ: %q", task.name, results)
		}
	}
	return best, nil
}

func measureScriptSizes(ctx context.Context, b bench) (err error) {
	const live = 1000
	sandboxes := make([]*js.Sandbox, live)
	var stored int64
	for i := range sandboxes {
		if sandboxes[i], err = js.New(ctx, js.Options{}); err != nil {
			return err
		}
		defer sandboxes[i].Close()
		if i == 0 {
			empty, err := sandboxes[i].Snapshot()
			if err != nil {
				return err
			}
			if stored, err = empty.WriteTo(io.Discard); err != nil {
				return err
			}
		}
		if _, err := sandboxes[i].Evaluate(ctx, `var state = Array.from({length: 100}, (_, id) => ({id}))`); err != nil {
			return err
		}
	}
	debug.FreeOSMemory()
	statm, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		return err
	}
	pages, err := strconv.Atoi(strings.Fields(string(statm))[1])
	if err != nil {
		return err
	}
	b.report(row{measure: "Empty snapshot as stored", unit: kilobytes, own: float64(stored) / 1e3, target: under(40)},
		row{measure: "1,000 live sandboxes of 100 objects, resident", unit: megabytes, own: float64(pages*os.Getpagesize()) / 1e6, target: under(1000)})
	return nil
}

// compareEval times whole processes that each open a stored heap, count in it, and store it again.
func compareEval(b bench) error {
	dir := b.dir
	const config = "project { name = \"bench-javascript\" }\nsandbox \"counter\" {\n  script = \"var n = 0\"\n}\n"
	if err := os.WriteFile(filepath.Join(dir, "main.sf.hcl"), []byte(config), 0o644); err != nil {
		return err
	}
	_, applyErr := measure(dir, "sandform", "apply", "-auto-approve")
	defer func() { _, _ = measure(dir, "sandform", "destroy", "-auto-approve", "-destroy-data") }() // it leaves only files
	_, nodeErr := measure(dir, "node", nodeScriptName, "counter.heap", "var n = 0")
	if err := errors.Join(applyErr, nodeErr); err != nil {
		return err
	}
	contenders := [][]string{{"sandform", "eval", "counter", "++n"}, {"node", nodeScriptName, "counter.heap", "++n"}}
	times := make([][]float64, len(contenders))
	for run := range b.rounds * b.plans {
		for i, args := range contenders {
			s, err := measure(dir, args...)
			if err != nil {
				return err
			}
			if strings.TrimSpace(s.output) != strconv.Itoa(run+1) {
				return fmt.Errorf("%s counted %q, not %d", args[0], s.output, run+1)
			}
			times[i] = append(times[i], s.milliseconds)
		}
	}
	b.report(row{"Warm `eval` in a stored heap, whole process", milliseconds, median(times[0]), nodePeer, median(times[1]), faster(2)})
	return nil
}
