package apply

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sandform/sandform/audit/procfs"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

const (
	// probation is how long a command with no health check must keep running.
	probation = 200 * time.Millisecond
	// rest ends it early: a command that sleeps this long, with no network to wait for, has finished starting.
	rest = 40 * time.Millisecond
)

// awaitReady waits until a sandbox is healthy, or has run for a moment if it has no
// health check, or has finished well. It returns the object as the runtime reports it.
func awaitReady(ctx context.Context, runtime sandbox.Runtime, asked *sandbox.Object) (*sandbox.Object, error) {
	s := asked.Spec.Sandbox
	began, pause, restarts, passed := time.Now(), 25*time.Millisecond, -1, false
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
			if idle || passed || !asked.Starting {
				return found, nil
			}
			passed = true
			serveProbation(ctx, found, began.Add(probation))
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

// serveProbation returns at the deadline, or once the sandbox has come to rest.
func serveProbation(ctx context.Context, found *sandbox.Object, deadline time.Time) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if s := found.Spec.Sandbox; found.First == 0 || s.HasWayOut() || len(s.Network.Join) > 0 {
		<-ctx.Done()
	}
	for earlier := ""; ctx.Err() == nil; {
		mark, asleep := procfs.Asleep(found.First)
		if asleep && mark == earlier {
			return
		}
		if earlier = mark; asleep {
			time.Sleep(rest)
		} else {
			time.Sleep(rest / 4)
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
