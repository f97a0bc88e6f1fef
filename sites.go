package sandform

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/sandform/sandform/images"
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

// route is the way to one project's objects at a site.
type route struct {
	schema.SiteBlock
	anchors schema.Anchors
	project string
	// config may still be loading as the site is first read. It is whole once anything is planned.
	config *schema.Config
}

func routeTo(config *schema.Config, site string) route {
	return route{config.SiteNamed(site), config.Anchors, config.Project.Name, config}
}

// blame names the site in its error. A runtime's own site needs no name.
func (r route) blame(err error) error {
	switch {
	case err == nil || !r.Declared():
		return err
	case r.Address == "":
		return fmt.Errorf("the site %s, which the project's record names: %w", r.Name, err)
	}
	return fmt.Errorf("%s (%s): %w", r.Address, r.Name, err)
}

func (r route) connect(ctx context.Context) (sandbox.Runtime, error) {
	localEngine := sync.OnceValues(func() (images.Writer, error) { return r.beside(schema.RuntimeDocker).connect(ctx) })
	switch schema.RuntimeAt(r.Name) {
	case schema.RuntimeDocker:
		engine, err := docker.ConnectTo(ctx, r.Site, r.anchors, r.project, helperPrograms())
		if err != nil {
			return nil, r.blame(err)
		}
		return engine, nil
	case schema.RuntimeProcess:
		return process.Open(r.project, localEngine)
	case schema.RuntimeKubernetes:
		kubeContext, namespace := r.Cluster()
		tools := kube.Tools{Helper: helperPrograms().Helper.Binary, Engine: localEngine, Waived: r.waivesNetwork}
		cluster, err := kube.Connect(ctx, r.project, kubeContext, namespace, tools)
		return cluster, r.blame(err)
	case schema.RuntimeJS:
		site, err := jssite.Open(r.project)
		if err != nil {
			return nil, err
		}
		return site, nil
	}
	return nil, fmt.Errorf("the project has objects at the site %q, which this version of Sandform cannot reach; upgrade it", r.Name)
}

func (r route) waivesNetwork(address schema.Address) bool {
	return r.config.Waives(sandbox.UnenforcedNetwork, address)
}

// beside returns the same project's route to a runtime's own site.
func (r route) beside(runtime string) route {
	r.SiteBlock = schema.SiteBlock{Site: schema.Site{Name: runtime}}
	return r
}

// hasRecord asks a site that the configuration does not name. One that cannot be reached soon has none.
// One that answers and then fails may have, and reading it says what is wrong.
func (r route) hasRecord(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	runtime, err := r.connect(ctx)
	if err != nil {
		return false
	}
	defer runtime.Close()
	record, err := runtime.ReadRecord(ctx)
	gate, gateErr := runtime.ReadGate(ctx)
	return record != nil || gate != nil || err != nil || gateErr != nil
}

// defaultRuntime is for a project that has nothing to choose by.
func defaultRuntime() string {
	if runtime.GOOS == "linux" {
		return schema.RuntimeProcess
	}
	return schema.RuntimeDocker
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
	s := &sites{listing: true, lock: func(ctx context.Context, runtime sandbox.Runtime) error {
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
	return errors.Join(work(ctx, s), s.listAfterwards(context.WithoutCancel(ctx)))
}
