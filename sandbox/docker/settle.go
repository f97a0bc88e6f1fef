package docker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// probation is how long a command with no health check must keep running.
const probation = 200 * time.Millisecond

// Settle implements sandbox.Mutator.
func (e *Engine) Settle(ctx context.Context, object *sandbox.Object) (*sandbox.Object, error) {
	switch object.Spec.Kind() {
	case schema.KindVolume:
		v, err := e.client.VolumeInspect(ctx, object.Name)
		return volumeObject(&v), err
	case schema.KindNetwork:
		n, err := e.client.NetworkInspect(ctx, object.ID, network.InspectOptions{})
		return networkObject(n), err
	}

	s := object.Spec.Sandbox
	c, err := e.awaitReady(ctx, object)
	if err != nil {
		return nil, err
	}
	networks := map[string]schema.Address{}
	for _, join := range s.Network.Join {
		networks[schema.Address(join).ObjectName(e.project)] = schema.Address(join)
	}
	settled, err := e.sandboxObject(c, networks)
	if err != nil || len(s.Network.Publish) == 0 {
		return settled, err
	}
	gateway, err := e.gatewayOf(ctx, object.Address)
	e.addGateway(settled, gateway)
	return settled, err
}

func (e *Engine) awaitReady(ctx context.Context, object *sandbox.Object) (*container.InspectResponse, error) {
	id, s := object.ID, object.Spec.Sandbox
	began, pause, restarts := time.Now(), 25*time.Millisecond, -1
	for {
		c, err := e.inspect(ctx, id)
		if err != nil {
			return nil, err
		}
		if restarts < 0 {
			restarts = c.RestartCount
		}
		state, status := condition(c)
		var wait time.Duration
		switch h := s.Health; {
		case state == stateDone, state == container.Healthy, s.Status != schema.StatusOK:
			return c, nil
		case c.State.Restarting || c.RestartCount > restarts:
			if h == nil || time.Since(began) > patience(h) {
				return nil, errors.New("its command keeps ending and being restarted")
			}
			restarts, wait = c.RestartCount, pause
		case status != schema.StatusOK && state != container.Unhealthy:
			return nil, fmt.Errorf("it is %s", state)
		case h == nil:
			idle := len(s.Entrypoint)+len(s.Command) == 0
			if wait = probation - time.Since(began); idle || wait <= 0 || !object.Starting {
				return c, nil
			}
		default:
			// The engine's first check comes only after a whole interval, so the check is also run from here.
			failure := e.probe(ctx, id, h)
			if failure == nil && state != container.Unhealthy {
				return c, nil
			}
			if time.Since(began) > patience(h) && (failure != nil || time.Since(began) > 2*patience(h)) {
				return nil, errors.Join(fmt.Errorf("it was not healthy after %s", patience(h)), failure)
			}
			wait = pause
		}
		pause = min(2*pause, 500*time.Millisecond)
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(wait):
		}
	}
}

// patience is how long the engine itself would take to call a sandbox unhealthy.
func patience(h *schema.Health) time.Duration {
	return time.Duration(h.StartPeriod) + time.Duration(h.Retries)*time.Duration(h.Interval)
}

func (e *Engine) probe(ctx context.Context, id string, h *schema.Health) error {
	code, err := e.Exec(ctx, id, sandbox.Command{Args: h.Command, Timeout: time.Duration(h.Timeout), Stdout: io.Discard, Stderr: io.Discard})
	if err == nil && code != 0 {
		return fmt.Errorf("its check, %s, exits with %d", strings.Join(h.Command, " "), code)
	}
	return err
}
