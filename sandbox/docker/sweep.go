package docker

import (
	"context"
	"errors"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/volume"

	"github.com/sandform/sandform/schema"
)

// Sweep implements sandbox.Mutator.
func (e *Engine) Sweep(ctx context.Context) error {
	containers, err := e.client.ContainerList(ctx, container.ListOptions{All: true, Filters: e.ours()})
	if err != nil {
		return err
	}
	needed, publishes, sandboxes := map[string]bool{}, false, 0
	for _, c := range containers {
		if e.roleOf(nameOf(c), c.Labels) == roleResource {
			sandboxes++
			o := originIn(c.Labels)
			needed[o.WayOut.Volume] = true // even while its gateway is gone
			for _, r := range o.companions() {
				needed[e.supportName(schema.Address(c.Labels[labelAddress]), r, "")], publishes = true, publishes || r == roleGateway
			}
		}
	}
	for _, c := range containers {
		if r := e.roleOf(nameOf(c), c.Labels); r == roleSeed && c.State == container.StateCreated || r.isCompanion() && !needed[nameOf(c)] {
			err = errors.Join(err, e.removeContainer(ctx, c.ID))
		}
	}
	if !publishes {
		err = errors.Join(err, e.sweepNetworks(ctx))
	}
	helpers, volumesErr := e.sweepVolumes(ctx, needed)
	if helpers > 0 || sandboxes == 0 {
		e.installed, e.imported = nil, nil
		err = errors.Join(err, e.sweepHelperImages(ctx))
	}
	return errors.Join(err, volumesErr)
}

func (e *Engine) sweepNetworks(ctx context.Context) error {
	networks, err := e.client.NetworkList(ctx, network.ListOptions{Filters: e.ours(withRole(rolePublish))})
	for _, n := range networks {
		if e.roleOf(n.Name, n.Labels) == rolePublish {
			err = errors.Join(err, e.removeNetwork(ctx, n.ID))
		}
	}
	return err
}

// sweepVolumes also says how many of those that it removed held a helper.
func (e *Engine) sweepVolumes(ctx context.Context, needed map[string]bool) (helpers int, err error) {
	unused, err := e.client.VolumeList(ctx, volume.ListOptions{Filters: e.ours(filters.Arg("dangling", "true"))})
	for _, v := range unused.Volumes {
		r := e.roleOf(v.Name, v.Labels)
		if r == roleCopied {
			if _, missing := e.client.VolumeInspect(ctx, v.Labels[labelCopyOf]); cerrdefs.IsNotFound(missing) {
				err = errors.Join(err, e.removeVolume(ctx, v.Name))
			}
		}
		if r == roleHelper || r == roleSecrets || r == roleLink || r == roleRules && !needed[v.Name] {
			switch removal := e.removeVolume(ctx, v.Name); {
			case e.podman && cerrdefs.IsConflict(removal): // it lists what matches either filter
			case r == roleHelper:
				helpers++
				fallthrough
			default:
				err = errors.Join(err, removal)
			}
		}
	}
	return helpers, err
}

func (e *Engine) sweepHelperImages(ctx context.Context) error {
	found, err := e.client.ImageList(ctx, image.ListOptions{Filters: filters.NewArgs(filters.Arg("reference", e.helperRepository()))})
	for _, summary := range found {
		// The engine refuses while a companion uses it, and any other is quick to make again.
		if _, removal := e.client.ImageRemove(ctx, summary.ID, image.RemoveOptions{}); !cerrdefs.IsConflict(removal) {
			err = errors.Join(err, unlessGone(removal))
		}
	}
	return err
}
