package js_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/sandform/sandform/sandbox/js"
)

var update = flag.Bool("update", false, "add a stored snapshot to testdata, if none has this release's header")

func snapshot(t testing.TB, s *js.Sandbox) *js.Snapshot {
	t.Helper()
	heap, err := s.Snapshot()
	if err != nil {
		t.Fatal(err)
	}
	return heap
}

func restore(t testing.TB, heap *js.Snapshot, options js.Options) *js.Sandbox {
	t.Helper()
	s, err := js.Restore(t.Context(), heap, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

func store(t testing.TB, heap *js.Snapshot) []byte {
	t.Helper()
	var stored bytes.Buffer
	if size, err := heap.WriteTo(&stored); err != nil || size != int64(stored.Len()) {
		t.Fatalf("wrote %d of %d bytes: %v", size, stored.Len(), err)
	}
	return stored.Bytes()
}

func load(t testing.TB, stored []byte) *js.Snapshot {
	t.Helper()
	heap, err := js.ReadSnapshot(bytes.NewReader(stored))
	if err != nil {
		t.Fatal(err)
	}
	return heap
}

// A heap that has run livelyHeap answers livelyProbe with livelyAnswer. The files in testdata hold one.
const (
	livelyHeap = `
		const count = (n => () => ++n)(2)
		const {promise, resolve} = Promise.withResolvers(), waiting = (async () => "got " + await promise)()
		const letters = (function* () { yield* "abc" })(); letters.next()
		const key = {}, weak = new WeakMap([[key, "kept"]]), pattern = /\d/g; pattern.exec("1 2")
		class Box { #n = 2n ** 70n; get n() { return String(this.#n) } }
		const box = new Box, floats = Float64Array.of(0.5)
		globalThis.receiveMessage = message => sendMessage(message)`
	livelyProbe = `resolve("it"); waiting.then(text =>
		[count(), text, letters.next().value, weak.get(key), pattern.exec("1 2")[0], box.n, floats[0], receiveMessage([7])])`
	livelyAnswer = `[3,"got it","b","kept","2","1180591620717411303424",0.5,[7]]`
)

func lively(t testing.TB) *js.Snapshot {
	s := create(t, js.Options{Seed: 1})
	evaluate(t, s, livelyHeap)
	return snapshot(t, s)
}

func TestForksAreIndependent(t *testing.T) {
	for _, heap := range []*js.Snapshot{lively(t), load(t, store(t, lively(t)))} {
		var group sync.WaitGroup
		for range 8 {
			group.Go(func() {
				s, err := js.Restore(t.Context(), heap, js.Options{OnMessage: echo})
				if err != nil {
					t.Error(err)
					return
				}
				defer s.Close()
				if answer, err := s.Evaluate(t.Context(), livelyProbe); string(answer) != livelyAnswer {
					t.Errorf("a fork gave %s, %v", answer, err)
				}
			})
		}
		group.Wait()
	}
}

func TestGenerationsOfALargeHeap(t *testing.T) {
	s := create(t, js.Options{})
	evaluate(t, s, `var rows = []`)
	for generation := 1; generation <= 4; generation++ {
		expect(t, s, `new Uint8Array(1e6); rows.push(Array.from({length: 20000}, (_, id) => ({id})))`, fmt.Sprint(generation))
		heap := snapshot(t, s)
		evaluate(t, s, `rows = null`)
		s = restore(t, load(t, store(t, heap)), js.Options{})
	}
	expect(t, s, `rows.flat().reduce((sum, row) => sum + row.id, 0)`, `799960000`)

	heap := load(t, store(t, snapshot(t, s)))
	if _, err := js.Restore(t.Context(), heap, js.Options{Limits: js.Limits{Memory: heap.HeapSize() - 1}}); !errors.Is(err, js.ErrMemoryLimit) {
		t.Errorf("restoring into too little memory gave %v", err)
	}
}

func TestRandomStreams(t *testing.T) {
	const draw = `[Math.random(), Math.random()]`
	heap, seen := lively(t), map[string]bool{}
	for _, s := range []*js.Sandbox{
		create(t, js.Options{}), create(t, js.Options{}), restore(t, heap, js.Options{}), restore(t, heap, js.Options{}),
		restore(t, heap, js.Options{Seed: 1}), restore(t, heap, js.Options{Seed: 2}),
	} {
		seen[evaluate(t, s, draw)] = true
	}
	if len(seen) != 6 {
		t.Errorf("six sandboxes drew %v", seen)
	}
	expect(t, restore(t, heap, js.Options{Seed: 7}), draw, evaluate(t, create(t, js.Options{Seed: 7}), draw))
}

func TestStoredForm(t *testing.T) {
	empty := store(t, snapshot(t, create(t, js.Options{})))
	if len(empty) >= 40_000 {
		t.Errorf("an empty snapshot takes %d bytes", len(empty))
	}
	stored := store(t, lively(t))
	if !bytes.Equal(stored, store(t, lively(t))) || !bytes.Equal(stored, store(t, load(t, stored))) {
		t.Error("one heap was stored in two ways")
	}
	stream := bytes.NewBuffer(append(empty, stored...))
	if _, err := js.ReadSnapshot(stream); err != nil || !bytes.Equal(stream.Bytes(), stored) {
		t.Errorf("reading left %d bytes, not %d: %v", stream.Len(), len(stored), err)
	}
	for _, heap := range []*js.Snapshot{nil, {}} {
		if _, err := js.Restore(t.Context(), heap, js.Options{}); !errors.Is(err, js.ErrBadSnapshot) {
			t.Errorf("restoring %v gave %v", heap, err)
		}
	}
}

// inChild runs the current test again in a process of its own, with more in its environment.
func inChild(t *testing.T, executable string, env ...string) {
	child := exec.CommandContext(t.Context(), executable, "-test.v", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), env...)
	if output, err := child.CombinedOutput(); err != nil || !bytes.Contains(output, []byte("--- PASS")) {
		t.Errorf("the child: %v\n%s", err, strings.ReplaceAll(string(output), "--- ", ""))
	}
}

func TestRestoreInAnotherProcess(t *testing.T) {
	const variable = "SANDFORM_TEST_SNAPSHOT"
	if path := os.Getenv(variable); path != "" {
		probeFile(t, path)
		return
	}
	path := filepath.Join(t.TempDir(), "lively.snap")
	if err := os.WriteFile(path, store(t, lively(t)), 0o600); err != nil {
		t.Fatal(err)
	}
	inChild(t, os.Args[0], variable+"="+path)
}

func probeFile(t *testing.T, path string) {
	stored, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	s := restore(t, load(t, stored), js.Options{OnMessage: echo})
	expect(t, s, livelyProbe, livelyAnswer)
	if altered := inspect(t, s).Altered; len(altered) > 0 {
		t.Errorf("%s alters %q", path, altered)
	}
}

// The files in testdata stand for what users have stored. They are never replaced.
func TestStoredSnapshotsStillOpen(t *testing.T) {
	stored := store(t, lively(t))
	current := fmt.Sprintf("testdata/v%d-%x-%x.snap", stored[8], stored[12:16], stored[44:48])
	if _, err := os.Stat(current); err != nil && !*update {
		t.Errorf("%v; add it with -update", err)
	} else if err != nil {
		if err := os.WriteFile(current, stored, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	paths, _ := filepath.Glob("testdata/*.snap")
	for _, path := range paths {
		probeFile(t, path)
	}
}
