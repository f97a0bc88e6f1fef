package sandform_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/js"
	jssite "github.com/sandform/sandform/sandbox/js/site"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// counterProject returns a project with one sandbox, and a function that applies it with a script.
func counterProject(t *testing.T) (sandform.Source, func(script string) error) {
	if _, err := js.Install(t.Context()); err != nil {
		t.Skip(err)
	}
	source := sandform.Source{Dir: t.TempDir()}
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	t.Setenv("DOCKER_HOST", "unix://"+filepath.Join(source.Dir, "no-engine.sock"))
	apply := func(script string) error {
		config := fmt.Sprintf("project { name = \"api\" }\nsandbox \"counter\" {\n script = %q\n audit {}\n}\n", script)
		if err := atomicfile.Write(filepath.Join(source.Dir, "main.sf.hcl"), []byte(config), 0o644); err != nil {
			return err
		}
		_, err := sandform.Apply(t.Context(), source, sandform.ApplyOptions{})
		return err
	}
	if err := apply("let n = 0"); err != nil {
		t.Fatal(err)
	}
	return source, apply
}

func number(result json.RawMessage, err error) int {
	return must(strconv.Atoi(string(must(result, err))))
}

func TestAGoHostAnswersAndCallsBack(t *testing.T) {
	source, _ := counterProject(t)
	project := must(sandform.Open(t.Context(), source))
	defer project.Close()
	counter := must(must(project.Sandbox("counter")).Script())
	var logged string
	hosted := counter.With(sandform.ScriptHost{
		OnMessage: func(ctx context.Context, message json.RawMessage) (json.RawMessage, error) {
			return counter.Evaluate(ctx, "n += "+string(message))
		},
		OnLog: func(args []json.RawMessage) { logged = string(args[0]) },
	})
	if got := number(hosted.Evaluate(t.Context(), "console.log([n]); sendMessage(20) + n")); got != 40 || logged != "[0]" {
		t.Errorf("it returned %d and logged %s", got, logged)
	}
	_, err := hosted.Evaluate(t.Context(), "sendMessage(1); throw new TypeError('no')")
	if thrown, ok := errors.AsType[*js.GuestError](err); !ok || thrown.Name != "TypeError" {
		t.Errorf("the error is %v", err)
	}
	if got := number(must(sandform.OpenScript(t.Context(), source, "counter")).Evaluate(t.Context(), "n")); got != 20 {
		t.Errorf("the nested call of a failed one was stored: n is %d", got)
	}
	if _, err := sandform.OpenScript(t.Context(), source, "other"); !errors.Is(err, sandform.ErrNoScript) {
		t.Errorf("the error is %v", err)
	}
}

func TestACallThatOutlivesItsCallbackIsNotLost(t *testing.T) {
	source, _ := counterProject(t)
	counter := must(sandform.OpenScript(t.Context(), source, "counter"))
	var late sync.WaitGroup
	hosted := counter.With(sandform.ScriptHost{OnMessage: func(ctx context.Context, _ json.RawMessage) (json.RawMessage, error) {
		late.Go(func() {
			ctx := context.WithoutCancel(ctx)
			for range 3 {
				if _, err := counter.Evaluate(ctx, "++n"); err != nil {
					t.Error(err)
				}
			}
		})
		return nil, nil
	}})
	const rounds = 5
	for range rounds {
		must(hosted.Evaluate(t.Context(), "sendMessage(); for (let i = 0; i < 1e5; i++);"))
	}
	late.Wait()
	if got := number(counter.Evaluate(t.Context(), "n")); got != 3*rounds {
		t.Errorf("%d of %d calls are stored", got, 3*rounds)
	}
}

func TestWaitingForATurnCanBeCancelled(t *testing.T) {
	source, _ := counterProject(t)
	counter := must(sandform.OpenScript(t.Context(), source, "counter"))
	var waited error
	holder := counter.With(sandform.ScriptHost{OnMessage: func(context.Context, json.RawMessage) (json.RawMessage, error) {
		apart, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		_, waited = counter.Evaluate(apart, "n = 100")
		return nil, nil
	}})
	must(holder.Evaluate(t.Context(), "sendMessage(++n)"))
	if got := number(counter.Evaluate(t.Context(), "n")); got != 1 || !errors.Is(waited, context.DeadlineExceeded) {
		t.Errorf("n is %d, and the other call ended with %v", got, waited)
	}
}

func TestACallThatRacesAReplacementIsStoredOrRefused(t *testing.T) {
	source, apply := counterProject(t)
	var stored atomic.Int64
	var done atomic.Bool
	var callers sync.WaitGroup
	for range 3 {
		callers.Go(func() {
			for !done.Load() {
				counter, err := sandform.OpenScript(t.Context(), source, "counter")
				if err == nil {
					_, err = counter.Evaluate(t.Context(), "++n")
				}
				if err == nil {
					stored.Add(1)
				} else if !errors.Is(err, jssite.ErrReplaced) {
					t.Error(err)
				}
			}
		})
	}
	const rounds = 10
	for round := range rounds {
		for before := stored.Load(); stored.Load() == before && !t.Failed(); {
			time.Sleep(time.Millisecond)
		}
		if apply("let n = 0, unapproved") == nil {
			t.Error("a sandbox passed its gate with a new global")
		}
		if err := apply(fmt.Sprintf("let n = 0 // %d", round)); err != nil {
			t.Error(err)
		}
	}
	done.Store(true)
	callers.Wait()

	total := number(must(sandform.OpenScript(t.Context(), source, "counter")).Evaluate(t.Context(), "n"))
	kept := must(must(jssite.Open("api")).List("snapshots", ""))
	for _, path := range kept {
		guest := must(js.Restore(t.Context(), must(jssite.ReadSnapshot(path)), js.Options{}))
		total += number(guest.Evaluate(t.Context(), "n"))
		guest.Close()
	}
	if int64(total) != stored.Load() || len(kept) != rounds {
		t.Errorf("%d calls succeeded, and the live heap and %d kept ones count %d", stored.Load(), len(kept), total)
	}
}

func TestTheLogIsBoundedAndKeepsItsEnd(t *testing.T) {
	source, _ := counterProject(t)
	project := must(sandform.Open(t.Context(), source))
	defer project.Close()
	box := must(project.Sandbox("counter"))
	for range 20 {
		must(must(box.Script()).Evaluate(t.Context(), `console.log(++n, "x".repeat(1e6))`))
	}
	var log strings.Builder
	if err := box.Logs(t.Context(), sandbox.LogRequest{Tail: -1, Stdout: &log}); err != nil {
		t.Fatal(err)
	}
	if got := strings.Join(strings.Fields(strings.ReplaceAll(log.String(), "x", "")), " "); got != "10 11 12 13 14 15 16 17 18 19 20" {
		t.Errorf("the log has the entries %s", got)
	}
}

func TestAHeapFollowsAMove(t *testing.T) {
	source, _ := counterProject(t)
	must(must(sandform.OpenScript(t.Context(), source, "counter")).Evaluate(t.Context(), "n = 7"))
	site := must(jssite.Open("api"))
	before := must(site.Observe(t.Context())).Objects[0]
	must(site.Move(t.Context(), before, sandbox.Request{Address: `sandbox.tally["a"]`}))
	after := must(site.Observe(t.Context())).Objects
	if len(after) != 1 || after[0].Name != "api-tally-a" || after[0].Retired != before.Retired || !after[0].Created.Equal(before.Created) {
		t.Fatalf("%+v became %+v", before, after[0])
	}
	if got := number(site.Sandbox(after[0].Address, after[0].ID).Evaluate(t.Context(), "n")); got != 7 {
		t.Errorf("n is %d", got)
	}
}
