package sandform

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/docker"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// Runtimes lists the runtimes that this build has.
func Runtimes() []string { return []string{schema.RuntimeDocker} }

// connect reaches one project's objects at a site.
func connect(ctx context.Context, site, project string) (sandbox.Runtime, error) {
	if site != schema.RuntimeDocker {
		return nil, fmt.Errorf("the project has objects at the site %q, which this version of Sandform cannot reach; upgrade it", site)
	}
	engine, err := docker.Connect(ctx, project, helperProgram())
	if err != nil {
		return nil, err
	}
	return engine, nil
}

// sites holds a project's connections, and its locks when it is to change.
type sites struct {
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

// all reads the sites that the configuration names, and those that their records do.
func (s *sites) all(ctx context.Context, config *schema.Config) ([]*plan.Site, error) {
	var found []*plan.Site
	for names := config.Sites(); len(found) < len(names); {
		site, err := s.look(ctx, names[len(found)], config.Project.Name)()
		if err != nil {
			return nil, err
		}
		found = append(found, site)
		for _, name := range site.Record.Sites {
			if !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return found, nil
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
