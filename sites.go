package sandform

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/docker"
	jssite "github.com/sandform/sandform/sandbox/js/site"
	"github.com/sandform/sandform/sandbox/kube"
	"github.com/sandform/sandform/sandbox/process"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// Runtimes lists the runtimes that this build has.
func Runtimes() []string {
	return []string{schema.RuntimeDocker, schema.RuntimeProcess, schema.RuntimeJS, schema.RuntimeKubernetes}
}

// connect reaches one project's objects at a site.
func connect(ctx context.Context, site, project string) (sandbox.Runtime, error) {
	engine := func() (sandbox.Runtime, error) {
		engine, err := docker.Connect(ctx, project, helperPrograms())
		if err != nil {
			return nil, err
		}
		return engine, nil
	}
	switch site {
	case schema.RuntimeDocker:
		return engine()
	case schema.RuntimeProcess:
		return process.Open(project, sync.OnceValues(func() (images.Writer, error) { return engine() }))
	case schema.RuntimeKubernetes:
		return kube.Connect(ctx, project, "", "", kube.Tools{Helper: helperPrograms().Helper.Binary, Engine: sync.OnceValues(func() (images.Writer, error) { return engine() })})
	case schema.RuntimeJS:
		site, err := jssite.Open(project)
		if err != nil {
			return nil, err
		}
		return site, nil
	}
	return nil, fmt.Errorf("the project has objects at the site %q, which this version of Sandform cannot reach; upgrade it", site)
}

// hasRecord asks a site that the configuration does not name. One that does not answer soon has none.
func hasRecord(ctx context.Context, site, project string) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	runtime, err := connect(ctx, site, project)
	if err != nil {
		return false
	}
	defer runtime.Close()
	record, _ := runtime.ReadRecord(ctx)
	return record != nil
}

// sites holds a project's connections, and its locks when it is to change.
type sites struct {
	// namedOnly does not go looking for a site that the project may have left.
	namedOnly bool
	// lock, if set, is called on each site before it is looked at.
	lock func(context.Context, sandbox.Runtime) error

	mutex    sync.Mutex
	looks    map[string]func() (*plan.Site, error)
	runtimes map[string]sandbox.Runtime
}

// look returns a function that reads a site, once.
func (s *sites) look(ctx context.Context, name, project string) func() (*plan.Site, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.looks == nil {
		s.looks, s.runtimes = map[string]func() (*plan.Site, error){}, map[string]sandbox.Runtime{}
	}
	if s.looks[name] == nil {
		s.looks[name] = sync.OnceValues(func() (*plan.Site, error) {
			runtime, err := connect(ctx, name, project)
			if err != nil {
				return nil, err
			}
			s.mutex.Lock()
			s.runtimes[name] = runtime
			s.mutex.Unlock()
			if s.lock != nil {
				if err := s.lock(ctx, runtime); err != nil {
					return nil, err
				}
			}
			return plan.Look(ctx, name, runtime)
		})
	}
	return s.looks[name]
}

// all reads the sites that the configuration names, and those that the project has left: any
// that a record names, this machine, and Docker until the project has a record somewhere else.
func (s *sites) all(ctx context.Context, config *schema.Config) (found []*plan.Site, err error) {
	project, names, recorded := config.Project.Name, slices.Clone(config.Sites), false
	add := func(more ...string) error {
		for _, name := range more {
			if !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
		for len(found) < len(names) {
			site, err := s.look(ctx, names[len(found)], project)()
			if err != nil {
				return err
			}
			found, recorded = append(found, site), recorded || site.Record.Serial > 0
			names = append(names, slices.DeleteFunc(slices.Clone(site.Record.Sites), func(name string) bool { return slices.Contains(names, name) })...)
		}
		return nil
	}
	if err = add(); err == nil && process.Holds(project) {
		err = add(schema.RuntimeProcess)
	}
	if err == nil && jssite.Holds(project) {
		err = add(schema.RuntimeJS)
	}
	if err == nil && !recorded && !s.namedOnly && !slices.Contains(names, schema.RuntimeDocker) && hasRecord(ctx, schema.RuntimeDocker, project) {
		err = add(schema.RuntimeDocker)
	}
	if err == nil && len(found) == 0 {
		err = add(defaultRuntime())
	}
	return found, err
}

// defaultRuntime is for a project that has nothing to choose by.
func defaultRuntime() string {
	if runtime.GOOS == "linux" {
		return schema.RuntimeProcess
	}
	return schema.RuntimeDocker
}

func (s *sites) close() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, runtime := range s.runtimes {
		runtime.Close()
	}
}

// Locking says how to wait for a project's lock.
type Locking struct {
	Timeout time.Duration
	// Waiting, if set, is told who has the lock.
	Waiting func(state.Holder)
}

// locked runs work with sites that lock themselves as they are looked at. Losing a lock ends work's context.
func locked(ctx context.Context, operation string, locking Locking, work func(context.Context, *sites) error) (err error) {
	if locking.Waiting == nil {
		locking.Waiting = func(state.Holder) {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var leases []state.Lease
	s := &sites{lock: func(ctx context.Context, runtime sandbox.Runtime) error {
		lease, err := state.Lock(ctx, runtime, operation, locking.Timeout, locking.Waiting)
		if err != nil {
			return err
		}
		leases = append(leases, lease)
		go func() {
			select {
			case <-lease.Lost():
				cancel(state.ErrLockLost)
			case <-ctx.Done():
			}
		}()
		return nil
	}}
	defer s.close()
	defer func() {
		for _, lease := range leases {
			err = errors.Join(err, lease.Release(context.WithoutCancel(ctx)))
		}
	}()
	return work(ctx, s)
}
