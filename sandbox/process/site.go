//go:build linux && (amd64 || arm64)

package process

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/sandform/sandform/images"
	localimages "github.com/sandform/sandform/images/local"
	"github.com/sandform/sandform/internal/userdir"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state/local"
)

// site is one project on this machine.
type site struct {
	*localimages.Store
	local.State
	project, dir string
	limiter      func() limiter
}

func stateOf(project string) local.State {
	return local.State{Site: schema.RuntimeProcess, Project: project}
}

// Open returns a project's runtime on this machine, and changes nothing. engine is as for its image store.
func Open(project string, engine func() (images.Writer, error)) (sandbox.Runtime, error) {
	cache, err := userdir.Cache()
	if err != nil || userdir.State() == "" {
		return nil, errors.New("the process runtime needs a home folder; set HOME")
	}
	store := &localimages.Store{Dir: filepath.Join(cache, "images"), Engine: engine}
	kept := stateOf(project)
	return &site{Store: store, State: kept, project: project, dir: kept.Folder(), limiter: sync.OnceValue(findLimiter)}, nil
}

// Holds reports whether a project has anything on this machine.
func Holds(project string) bool { return stateOf(project).Holds() }

func (*site) Close() error { return nil }

func (*site) Host() sandbox.Host {
	return sandbox.Host{Shared: true, AsCaller: true, Sockets: func() []string {
		socket, _ := strings.CutPrefix(os.Getenv("DOCKER_HOST"), "unix://")
		return slices.DeleteFunc([]string{socket}, func(path string) bool { return !filepath.IsAbs(path) })
	}}
}
