package apply

import (
	"context"
	"fmt"
	"strings"

	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// makeImage pulls or builds. A push waits, so that nothing is published that a policy then refuses.
func (a *applier) makeImage(ctx context.Context, c *plan.Change) (err error) {
	if c.Action.Makes() {
		err = a.report(c, c.Action, func(status func(string)) error {
			if !c.MustRealize() {
				return nil
			}
			return c.Image.Realize(ctx, a.runtime(c), status)
		})
	}
	if err == nil {
		spec := c.Desired
		if pushes(c) {
			spec = spec.Clone()
			spec.Image.Push = ""
		}
		a.recordImage(c, spec)
	}
	return err
}

func pushes(c *plan.Change) bool { return c.Action != plan.NoOp && c.Desired.Image.Push != "" }

func (a *applier) recordImage(c *plan.Change, spec schema.Spec) {
	image := &state.Image{Ref: c.Image.Ref, Built: c.Image.Built, Config: c.Image.Config}
	a.record(c, &state.Entry{Spec: spec, ID: c.Image.ID, DependsOn: c.DependsOn(), Image: image})
}

func (a *applier) push(ctx context.Context, c *plan.Change) error {
	push := func(status func(string)) error {
		if !pushes(c) {
			return nil
		}
		if err := c.Image.Push(ctx, a.runtime(c), c.Desired.Image.Push, status); err != nil {
			return err
		}
		a.recordImage(c, c.Desired)
		return nil
	}
	if c.Action == plan.Update {
		return a.report(c, plan.Update, push)
	}
	if pushes(c) {
		return a.report(c, Push, push)
	}
	return nil
}

// Push is the action of an event for an image that is pushed after it was made.
const Push plan.Action = "push"

// makeObject creates, moves or replaces a volume or a network. Those that used it are already gone.
func (a *applier) makeObject(ctx context.Context, c *plan.Change) error {
	if c.Action == plan.NoOp {
		a.record(c, entryOf(c, c.Object.ID))
		return nil
	}
	return a.report(c, c.Action, func(func(string)) error {
		ctx, runtime := context.WithoutCancel(ctx), a.runtime(c)
		if c.MovesData() {
			moved, err := runtime.Move(ctx, c.Object, sandbox.Request{Address: c.Address, Spec: c.Desired})
			if err == nil {
				a.record(c, entryOf(c, moved.ID))
			}
			return err
		}
		if c.Object != nil {
			if err := runtime.Remove(ctx, c.Object); err != nil {
				return err
			}
			a.record(c, nil)
		}
		created, err := runtime.Create(ctx, sandbox.Request{Address: c.Address, Spec: c.Desired})
		if err != nil {
			return err
		}
		if err := readBack(ctx, runtime, created); err != nil {
			_ = runtime.Remove(ctx, created) // if it stays, the next plan finds it
			return err
		}
		a.record(c, entryOf(c, created.ID))
		return nil
	})
}

func entryOf(c *plan.Change, id string) *state.Entry {
	return &state.Entry{Spec: c.Desired, ID: id, DependsOn: c.DependsOn()}
}

// readBack waits for an object, and fails unless the runtime reports it as it was asked for.
func readBack(ctx context.Context, runtime sandbox.Runtime, asked *sandbox.Object) error {
	settled, err := awaitReady(ctx, runtime, asked)
	if err != nil {
		return err
	}
	var wrong []string
	for _, d := range schema.Diff(asked.Spec, settled.Spec.WithRecorded(asked.Spec)) {
		if d.Path == "status" && asked.Spec.Sandbox.Status == plan.StatusHeld && !settled.Running {
			continue
		}
		if d.Items == nil {
			wrong = append(wrong, fmt.Sprintf("%s is %s, not %s", d.Path, orNone(d.After), orNone(d.Before)))
		}
		for _, item := range d.Items {
			wrong = append(wrong, fmt.Sprintf("%s has %s, not %s", strings.TrimSuffix(d.Path+"."+item.Key, "."), orNone(item.After), orNone(item.Before)))
		}
	}
	if len(wrong) > 0 {
		return fmt.Errorf("the runtime did not do as planned: %s", strings.Join(wrong, "; "))
	}
	return nil
}

func orNone(value string) string {
	if value == "" {
		return "nothing"
	}
	return value
}

// remove deletes what is no longer wanted, and forgets what is already gone.
func (a *applier) remove(ctx context.Context, c *plan.Change) (err error) {
	switch {
	case c.Kept:
		a.record(c, &state.Entry{Spec: c.Actual, ID: c.Object.ID, Kept: true})
		return nil
	case c.Action == plan.Forget:
		return a.forget(c)
	case c.Action != plan.NoOp:
		err = a.report(c, plan.Delete, func(func(string)) error {
			if c.Object == nil { // an image, which is collected when no record uses it
				return nil
			}
			object := *c.Object
			if c.Discards {
				object.Retired = ""
			}
			return a.runtime(c).Remove(context.WithoutCancel(ctx), &object)
		})
	}
	if err == nil && !c.Leftover {
		a.record(c, nil)
	}
	return err
}
