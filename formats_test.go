package sandform_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/sandform/sandform"
	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/plan/planfile"
	"github.com/sandform/sandform/sandbox/js"
	"github.com/sandform/sandform/state"
)

// Each folder of testdata/formats is what one release stored. testdata/formats/record adds one.
func eachRelease(t *testing.T, test func(t *testing.T, dir string)) {
	releases := must(filepath.Glob("testdata/formats/2*"))
	if len(releases) < 2 {
		t.Fatalf("found only %q", releases)
	}
	for _, release := range releases {
		t.Run(filepath.Base(release), func(t *testing.T) {
			dir := t.TempDir()
			if err := os.CopyFS(dir, os.DirFS(release)); err != nil {
				t.Fatal(err)
			}
			test(t, dir)
		})
	}
}

// lost lists the values of a JSON document that are not in another.
func lost(at string, stored, kept any) (paths []string) {
	switch stored := stored.(type) {
	case map[string]any:
		members, _ := kept.(map[string]any)
		for name, value := range stored {
			paths = append(paths, lost(at+"."+name, value, members[name])...)
		}
	case []any:
		items, _ := kept.([]any)
		for i, value := range stored {
			paths = append(paths, lost(fmt.Sprint(at, ".", i), value, append(items, make([]any, len(stored))...)[i])...)
		}
	default:
		if stored != nil && stored != kept {
			paths = append(paths, at)
		}
	}
	return paths
}

func requireWhole(t *testing.T, name string, stored, kept []byte) {
	t.Helper()
	var before, after any
	if json.Unmarshal(stored, &before) != nil || json.Unmarshal(kept, &after) != nil {
		t.Fatalf("%s is not JSON", name)
	}
	if paths := lost(name, before, after); len(paths) > 0 {
		t.Errorf("opening loses %q", paths)
	}
}

func TestStoredFilesOpenWhole(t *testing.T) {
	eachRelease(t, func(t *testing.T, dir string) {
		for _, path := range append(must(filepath.Glob(dir+"/state/sandform/*/projects/example/record-*")), dir+"/engine-record") {
			for packed := must(os.ReadFile(path)); packed != nil; {
				record := must(state.Decode(packed))
				requireWhole(t, path, must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(packed))))), must(json.Marshal(record)))
				packed = record.Previous
			}
		}
		saved := dir + "/project/saved.sfplan"
		requireWhole(t, saved, must(os.ReadFile(saved)), must(json.Marshal(must(planfile.Read(saved)))))

		baseline := audit.Path(dir+"/project", "sandbox.main")
		if err := must(audit.Load(dir+"/project", "sandbox.main")).Save(dir, "sandbox.main"); err != nil {
			t.Fatal(err)
		}
		requireWhole(t, baseline, must(os.ReadFile(baseline)), must(os.ReadFile(audit.Path(dir, "sandbox.main"))))
	})
}

// With no registry to ask, the plan can be right only if the lock file, the image store, the sandboxes, the gate and the approval are all understood.
func TestStoredProjectsPlanAsBefore(t *testing.T) {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		t.Skip("they were applied on linux/amd64")
	}
	if _, err := js.Install(t.Context()); err != nil {
		t.Skip(err)
	}
	t.Setenv(js.EngineVariable, must(js.Install(t.Context())))
	eachRelease(t, func(t *testing.T, dir string) {
		for name, value := range map[string]string{
			"XDG_STATE_HOME": dir + "/state", "XDG_CACHE_HOME": dir + "/cache", "XDG_CONFIG_HOME": dir, "DOCKER_HOST": "unix://" + dir + "/none", "TOKEN": "example",
		} {
			t.Setenv(name, value)
		}
		source := sandform.Source{Dir: dir + "/project", Vars: []string{"memory=128MiB"}}
		review := must(sandform.Plan(t.Context(), source, plan.Options{SkipAudit: true}))
		if err := review.Err(); err != nil || review.Plan.Pins.Changed() {
			t.Fatalf("%v, or the pins have moved", err)
		}
		var changed []string
		for _, c := range review.Plan.Changes {
			if c.Entry == nil || c.Leftover || c.Action != plan.NoOp && c.Address != "sandbox.main" {
				t.Errorf("%s is not recognised: %s", c.Address, c.Action)
			}
			for _, difference := range c.Differences {
				changed = append(changed, difference.Path)
			}
		}
		if slices.Sort(changed); !slices.Equal(changed, []string{"limits.memory", "status"}) {
			t.Errorf("the plan changes %q", changed)
		}
		if _, err := os.Stat(dir + "/project/approvals"); err == nil {
			if review.Plan.Sites[0].Gate == nil || review.Plan.Approval == nil || review.Plan.Approval.Pending() {
				t.Errorf("the gate or the approval does not count: %+v", review.Plan.Approval)
			}
			if n := must(must(sandform.OpenScript(t.Context(), source, "counter")).Evaluate(t.Context(), "n + 1")); string(n) != "42" {
				t.Errorf("the heap holds %s", n)
			}
		}
	})
}
