package docker

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/docker/docker/api/types/network"

	"github.com/sandform/sandform/images"
)

// Identity is equal for two connections to one engine. The engine's ID is not enough: daemons on one machine can share it,
// and so can copies of a machine. Each daemon makes its built-in networks itself, and its bridge anew at every start.
func (e *Engine) Identity(ctx context.Context) (string, error) {
	info, err := e.info()
	if err != nil {
		return "", err
	}
	networks, err := e.client.NetworkList(ctx, network.ListOptions{})
	if err != nil {
		return "", err
	}
	var builtIn []string
	for _, n := range networks {
		if slices.Contains([]string{network.NetworkBridge, network.NetworkHost, network.NetworkNone}, n.Name) {
			builtIn = append(builtIn, n.ID)
		}
	}
	slices.Sort(builtIn)
	return fmt.Sprintf("%q %q %q", info.Name, info.DockerRootDir, builtIn), nil
}

// Machine returns the host name of the engine's machine, or "" if it will not say.
func (e *Engine) Machine() string {
	info, _ := e.info() // the plan's checks report this
	return info.Name
}

// lender is the default engine, reached when a site's engine first lacks an image.
type lender struct {
	once   sync.Once
	engine *Engine
}

// Lender implements images.Borrower. A default engine that does not answer soon has nothing to lend.
func (e *Engine) Lender(ctx context.Context) images.Reader {
	if e.lender == nil {
		return nil
	}
	e.lender.once.Do(func() {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		e.lender.engine, _ = Connect(ctx, "", Programs{})
	})
	if e.lender.engine == nil {
		return nil
	}
	return e.lender.engine
}

func (l *lender) close() error {
	if l == nil {
		return nil
	}
	if l.once.Do(func() {}); l.engine == nil {
		return nil
	}
	return l.engine.Close()
}
