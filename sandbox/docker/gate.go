package docker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/sandform/sandform/sandbox/helper/wire"
	"github.com/sandform/sandform/schema"
)

// The gate is a label on a container that idles, since only what runs outlives every docker prune.

// gates lists them from the oldest. There are two only while one replaces the other.
func (e *Engine) gates(ctx context.Context) ([]container.Summary, error) {
	found, err := e.client.ContainerList(ctx, container.ListOptions{All: true, Filters: e.ours(withRole(roleGate))})
	found = slices.DeleteFunc(found, func(c container.Summary) bool { return e.roleOf(nameOf(c), c.Labels) != roleGate })
	slices.SortFunc(found, func(a, b container.Summary) int { return strings.Compare(nameOf(a), nameOf(b)) })
	return found, err
}

// ReadGate implements state.Source.
func (e *Engine) ReadGate(ctx context.Context) ([]byte, error) {
	found, err := e.gates(ctx)
	if len(found) == 0 {
		return nil, err
	}
	return []byte(found[len(found)-1].Labels[labelGate]), nil
}

// LocateGate implements state.Locator.
func (e *Engine) LocateGate(context.Context) string {
	return "the container " + e.supportName("", roleGate, "*")
}

// WriteGate implements state.Sink.
func (e *Engine) WriteGate(ctx context.Context, gate []byte) error {
	old, err := e.gates(ctx)
	if err == nil && gate != nil {
		err = e.openGate(ctx, gate)
	}
	if err != nil {
		return fmt.Errorf("keeping the approval rule: %w", err)
	}
	for _, c := range old {
		err = errors.Join(err, e.removeContainer(ctx, c.ID))
	}
	return err
}

func (e *Engine) openGate(ctx context.Context, gate []byte) error {
	if err := e.importProgram(ctx, e.helperImage(), e.programs.Helper); err != nil {
		return err
	}
	c := confined()
	c.Image, c.Entrypoint, c.User, c.NetworkDisabled = e.helperImage(), []string{wire.Program, wire.Idle}, nobody, true
	c.Labels = e.labels("", roleGate)
	c.Labels[labelGate] = string(gate)
	c.Host.RestartPolicy = container.RestartPolicy{Name: container.RestartPolicyAlways}
	c.Host.Resources = resources(schema.Limits{Memory: 32 << 20, CPUs: 0.1, Pids: 32})
	created, err := e.createContainer(ctx, c, nil, e.supportName("", roleGate, fmt.Sprint(time.Now().UnixMilli())))
	if err != nil {
		return err
	}
	return e.client.ContainerStart(ctx, created.ID, container.StartOptions{})
}
