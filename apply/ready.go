package apply

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// probation is how long a command with no health check must keep running.
const probation = 200 * time.Millisecond

// awaitReady waits until a sandbox is healthy, or has run for a moment if it has no
// health check, or has finished well. It returns the object as the runtime reports it.
func awaitReady(ctx context.Context, runtime sandbox.Runtime, asked *sandbox.Object) (*sandbox.Object, error) {
	s := asked.Spec.Sandbox
	began, pause, restarts := time.Now(), 25*time.Millisecond, -1
	for {
		found, err := runtime.Inspect(ctx, asked)
		if err != nil || s == nil {
			return found, err
		}
		if restarts < 0 {
			restarts = found.Restarts
		}
		var wait time.Duration
		switch h, state := s.Health, found.State; {
		case state == sandbox.StateDone, state == sandbox.StateHealthy, s.Status != schema.StatusOK:
			return found, nil
		case state == sandbox.StateRestarting || found.Restarts > restarts:
			if h == nil || time.Since(began) > patience(h) {
				return nil, errors.New("its command keeps ending and being restarted")
			}
			restarts, wait = found.Restarts, pause
		case found.Spec.Sandbox.Status != schema.StatusOK && state != sandbox.StateUnhealthy:
			return nil, fmt.Errorf("it is %s", state)
		case h == nil:
			idle := len(s.Entrypoint)+len(s.Command) == 0
			if wait = probation - time.Since(began); idle || wait <= 0 || !asked.Starting {
				return found, nil
			}
		default:
			// The runtime's first check comes only after a whole interval, so the check is also run from here.
			failure := probe(ctx, runtime, asked.ID, h)
			if failure == nil && state != sandbox.StateUnhealthy {
				return found, nil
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

// patience is how long the runtime itself would take to call a sandbox unhealthy.
func patience(h *schema.Health) time.Duration {
	return time.Duration(h.StartPeriod) + time.Duration(h.Retries)*time.Duration(h.Interval)
}

func probe(ctx context.Context, runtime sandbox.Access, id string, h *schema.Health) error {
	code, err := runtime.Exec(ctx, id, sandbox.Command{Args: h.Command, Timeout: time.Duration(h.Timeout), Stdout: io.Discard, Stderr: io.Discard})
	if err == nil && code != 0 {
		return fmt.Errorf("its check, %s, exits with %d", strings.Join(h.Command, " "), code)
	}
	return err
}
