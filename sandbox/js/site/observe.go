package site

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/js"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state/local"
)

const (
	stateStopped = "stopped"
	asideSuffix  = ".old"
)

func (s *Site) describe(id string, asked stored) *sandbox.Object {
	object := &sandbox.Object{
		Address: asked.Address, ID: id, Name: asked.Address.ObjectName(s.Project), Spec: asked.Spec.Clone(), State: stateStopped,
		Aside: asked.Aside, Created: asked.Created, Retired: s.keptAt(asked.Stem), Supersedes: asked.Supersedes,
	}
	spec := object.Spec.Sandbox
	if asked.Aside {
		object.Name += asideSuffix
	}
	if spec.Name, object.Running = object.Name, !asked.Aside && spec.Status == schema.StatusOK; object.Running {
		object.State = sandbox.StateRunning
	} else {
		spec.Status = stateStopped
	}
	return object
}

// Inspect implements sandbox.Mutator.
func (s *Site) Inspect(_ context.Context, object *sandbox.Object) (*sandbox.Object, error) {
	asked, err := s.folder(object.ID).load()
	if err != nil {
		return nil, err
	}
	return s.describe(object.ID, asked), nil
}

// Observe implements sandbox.Observer.
func (s *Site) Observe(context.Context) (*sandbox.Inventory, error) {
	dirs, err := s.List(sandboxesFolder, "")
	inventory := &sandbox.Inventory{Holds: s.Holds()}
	for _, dir := range dirs {
		if asked, failure := folder(dir).load(); failure == nil {
			inventory.Objects = append(inventory.Objects, s.describe(filepath.Base(dir), asked))
		} else if !errors.Is(failure, errGone) {
			err = errors.Join(err, failure)
		}
	}
	slices.SortStableFunc(inventory.Objects, func(a, b *sandbox.Object) int { return strings.Compare(a.Name, b.Name) })
	return inventory, err
}

// Fixed holds the memory limit fixed where the heap has outgrown the wanted one, as a heap never shrinks.
func (s *Site) Fixed(object *sandbox.Object, want schema.Spec) []string {
	if want.Sandbox.Limits.Memory < object.Spec.Sandbox.Limits.Memory {
		if heap, err := s.folder(object.ID).heap(); err == nil && fits(heap, want.Sandbox.Limits) != nil {
			return []string{"limits.memory"}
		}
	}
	return nil
}

// Check implements sandbox.Observer. The language has already refused the fields that mean nothing to JavaScript.
func (*Site) Check(_ context.Context, proposals []sandbox.Proposal, _ func(schema.Address) bool) (objections []sandbox.Objection, _ error) {
	for _, p := range proposals {
		objection := sandbox.Objection{Address: p.Address}
		switch spec := p.Spec.Sandbox; {
		case spec == nil:
			objection.Reason = "The js runtime has only sandboxes."
		case spec.Limits.Memory > js.MaxMemory:
			objection.Field, objection.Reason = "limits.memory", fmt.Sprintf("A JavaScript heap holds at most %s. Lower it.", schema.Bytes(js.MaxMemory))
		default:
			continue
		}
		objections = append(objections, objection)
	}
	return objections, nil
}

// Capture implements audit.Inspector. It reads the last good heap, takes no lock, and runs none of the guest's code.
func (s *Site) Capture(ctx context.Context, id string, spec *schema.Sandbox) (audit.Snapshot, error) {
	inventory, err := s.folder(id).inventory(ctx, spec.Limits)
	switch {
	case errors.Is(err, js.ErrNoEngine): // no fault of the sandbox's, so on_drift must not act on it
		return audit.Snapshot{}, err
	case err != nil:
		return audit.Snapshot{Uninspected: []audit.Gap{audit.HeapGap(err.Error())}}, nil
	}
	return audit.OfHeap(inventory.Globals, inventory.Patches), nil
}

func (f folder) inventory(ctx context.Context, limits schema.Limits) (js.Inventory, error) {
	heap, err := f.heap()
	if err != nil {
		return js.Inventory{}, err
	}
	guest, err := start(ctx, heap, limits, Host{})
	if err != nil {
		return js.Inventory{}, err
	}
	defer guest.Close()
	return guest.Inspect(ctx)
}

// Diagnose implements sandbox.Runtime. It fetches nothing.
func (s *Site) Diagnose(ctx context.Context) []sandbox.Diagnosis {
	found := []sandbox.Diagnosis{s.diagnoseEngine(ctx)}
	if records, _ := s.List("", local.RecordPrefix); s.Project != "" && len(records) > 0 {
		found = append(found, sandbox.Diagnosis{Subject: "record", Finding: "in " + records[len(records)-1], OK: true})
	}
	if kept, _ := s.List(keptFolder, ""); s.Project != "" && len(kept) > 0 {
		found = append(found, sandbox.Diagnosis{Subject: "kept heaps", Finding: fmt.Sprintf("%d in %s", len(kept), filepath.Dir(kept[0])), OK: true})
	}
	return found
}

func (s *Site) diagnoseEngine(ctx context.Context) sandbox.Diagnosis {
	engine := sandbox.Diagnosis{Subject: "JavaScript engine", OK: s.Project == ""} // with no project, none is needed
	ended, cancel := context.WithCancel(ctx)
	cancel() // so npm is never started
	path, err := js.Install(ended)
	if err == nil {
		var guest *js.Sandbox
		if guest, err = js.New(ctx, js.Options{}); err == nil {
			err = guest.Close()
		}
	}
	switch {
	case err == nil:
		engine.Finding, engine.OK = "verified, in "+path, true
	case errors.Is(err, exec.ErrNotFound):
		engine.Finding = "not installed; install npm and run sandform init, or set " + js.EngineVariable + " to a copy"
	case errors.Is(err, context.Canceled):
		engine.Finding, engine.OK = "not installed yet; sandform init fetches it with npm, as does its first use", true
	default:
		engine.Finding, _, _ = strings.Cut(err.Error(), "\n")
	}
	return engine
}
