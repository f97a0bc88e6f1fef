package docker

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// Update implements sandbox.Mutator. Only sandboxes have fields that change in place.
func (e *Engine) Update(ctx context.Context, object *sandbox.Object, request sandbox.Request) error {
	was, want := object.Spec.Sandbox, request.Spec.Sandbox
	if was.Status == container.StatePaused {
		if err := e.client.ContainerUnpause(ctx, object.ID); err != nil {
			return err
		}
	}
	restart := was.Status != schema.StatusOK && was.Status != container.StatePaused && !strings.HasPrefix(was.Status, companionStatus)
	hold := want.Status != schema.StatusOK
	o := e.originOfObject(object)
	if o.VeiledFor != "" && object.Running && !restart { // it cannot outlive its warden
		warden, err := e.companion(ctx, object.Address, roleWarden)
		if restart = e.companionFault(object.Address, roleWarden, o, warden) != ""; err != nil {
			return err
		}
	}
	if restart || hold {
		err := e.stop(ctx, object)
		if err == nil && o.VeiledFor != "" { // the old one may be refusing every start
			err = e.closeCompanion(ctx, object.Address, roleWarden)
		}
		if err != nil {
			return err
		}
	}
	if was.Name != want.Name {
		if err := e.client.ContainerRename(ctx, object.ID, want.Name); err != nil {
			return err
		}
	}
	if !reflect.DeepEqual(resources(was.Limits), resources(want.Limits)) || was.Restart != want.Restart {
		update := container.UpdateConfig{Resources: resources(want.Limits), RestartPolicy: restartPolicy(want.Restart)}
		if e.podman {
			updateOnPodman(&update.Resources)
		}
		if _, err := e.client.ContainerUpdate(ctx, object.ID, update); err != nil && want.Limits.Memory < was.Limits.Memory {
			return fmt.Errorf("its memory could not be lowered, probably as it uses more; -replace starts it afresh (%w)", err)
		} else if err != nil {
			return err
		}
	}
	if err := errors.Join(e.setRules(ctx, object, want.Network), e.rejoin(ctx, object, want.Network.Join)); err != nil {
		return err
	}
	if err := e.mendCompanions(ctx, object); err != nil || hold {
		return err
	}
	if restart || !object.Running && want.Restart != schema.RestartNo && want.Restart != schema.RestartOnFailure {
		object.Starting = true
		return e.client.ContainerStart(ctx, object.ID, container.StartOptions{})
	}
	return nil
}

// rejoin makes want the sandbox's networks.
func (e *Engine) rejoin(ctx context.Context, object *sandbox.Object, want []string) error {
	has := object.Spec.Sandbox.Network.Join
	for _, join := range has {
		if slices.Contains(want, join) {
			continue
		}
		name := strings.TrimSuffix(join, nameless)
		if address := schema.Address(name); address.Kind() == schema.KindNetwork && address.Name() != "" {
			name = address.ObjectName(e.project)
		}
		if err := unlessGone(e.client.NetworkDisconnect(ctx, name, object.ID, true)); err != nil && !strings.Contains(err.Error(), "is not connected") {
			return err
		}
	}
	for _, join := range want {
		if !slices.Contains(has, join) {
			if err := e.connect(ctx, object, join); err != nil {
				// The engine still lists the network, so the next plan would find nothing to do.
				_ = e.client.NetworkDisconnect(ctx, schema.Address(join).ObjectName(e.owner), object.ID, true)
				return err
			}
		}
	}
	return nil
}

func (e *Engine) stop(ctx context.Context, object *sandbox.Object) error {
	if object.Spec.Sandbox.Status == container.StatePaused {
		_ = e.client.ContainerUnpause(ctx, object.ID) // so that it hears the signal; it is killed if it does not
	}
	e.unplug(ctx, object)
	return e.client.ContainerStop(ctx, object.ID, container.StopOptions{Timeout: stopTimeout(object.Spec.Sandbox)}) // named, so that it is waited for
}

// unplug disconnects what was connected by hand to a container made with no
// network. Once that has stopped, the engine would keep the endpoint for ever.
func (e *Engine) unplug(ctx context.Context, object *sandbox.Object) {
	if first, observed := e.firstNetworks.Load(object.ID); observed && first == "" {
		_ = e.rejoin(ctx, object, nil) // it must stop whether or not this works
	}
}

// SetAside implements sandbox.Mutator.
func (e *Engine) SetAside(ctx context.Context, object *sandbox.Object) error {
	// The name goes first: it tells the next apply, after a kill, that this sandbox should be running.
	if !object.Aside {
		if err := e.client.ContainerRename(ctx, object.ID, object.Address.ObjectName(e.project)+asideSuffix); err != nil {
			return err
		}
	}
	return errors.Join(e.stop(ctx, object), e.closeCompanions(ctx, object))
}

// Restore implements sandbox.Mutator.
func (e *Engine) Restore(ctx context.Context, object *sandbox.Object) error {
	name := object.Address.ObjectName(e.project)
	c, err := e.inspect(ctx, object.ID)
	if err == nil && c.Name[1:] != name {
		err = e.client.ContainerRename(ctx, object.ID, name)
	}
	if err != nil {
		return err
	}
	if _, err = e.install(ctx); err == nil { // the new sandbox may have had another user, and been given the volumes
		err = e.fillVolumes(ctx, sandbox.Request{Spec: object.Spec}, origin{}, nil)
	}
	err = errors.Join(err, e.openCompanions(ctx, object))
	if object.Running || object.Aside && object.State != sandbox.StateDone {
		err = errors.Join(err, e.client.ContainerStart(ctx, object.ID, container.StartOptions{}))
	}
	return err
}

// Remove implements sandbox.Mutator. It leaves a sandbox's companions to Sweep if a replacement may be using them.
func (e *Engine) Remove(ctx context.Context, object *sandbox.Object) error {
	switch object.Spec.Kind() {
	case schema.KindVolume:
		err := e.removeVolume(ctx, object.Name)
		if cerrdefs.IsConflict(err) {
			return fmt.Errorf("a container that is not being removed still uses the volume %s; docker ps -a -f volume=%[1]s shows it", object.Name)
		}
		return err
	case schema.KindNetwork:
		return e.removeNetwork(ctx, object.ID)
	}
	if object.Running && object.Spec.Sandbox.StopTimeout == 0 {
		e.unplug(ctx, object) // the removal kills it
	} else if object.Running {
		if err := unlessGone(e.stop(ctx, object)); err != nil {
			return err
		}
	}
	if !object.Aside {
		if err := e.closeCompanions(ctx, object); err != nil {
			return err
		}
	}
	return e.removeContainer(ctx, object.ID)
}

func (e *Engine) removeContainer(ctx context.Context, id string) error {
	for attempt := 0; ; attempt++ {
		err := unlessGone(e.client.ContainerRemove(ctx, id, container.RemoveOptions{Force: true}))
		if !cerrdefs.IsConflict(err) || attempt == 100 { // a conflict is a removal already under way
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func (e *Engine) removeNetwork(ctx context.Context, id string) error {
	n, err := e.client.NetworkInspect(ctx, id, network.InspectOptions{})
	if err != nil {
		return unlessGone(err)
	}
	for member, endpoint := range n.Containers {
		if _, err := e.inspect(ctx, member); err == nil {
			return fmt.Errorf("the container %s is still connected to the network %s; disconnect it", endpoint.Name, n.Name)
		} else if !cerrdefs.IsNotFound(err) {
			return err
		}
		_ = e.client.NetworkDisconnect(ctx, id, endpoint.Name, true) // its container is gone; the removal says if this failed
	}
	return unlessGone(e.client.NetworkRemove(ctx, id))
}
