package docker

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/volume"

	"github.com/sandform/sandform/sandbox"
)

// Move implements sandbox.Mutator. The engine can neither rename a volume nor change its labels,
// so it is copied. A receipt marks the copy as whole, and only then does the original go.
func (e *Engine) Move(ctx context.Context, object *sandbox.Object, request sandbox.Request) (*sandbox.Object, error) {
	name := request.Address.ObjectName(e.project)
	original, err := e.client.VolumeInspect(ctx, object.Name)
	if err != nil {
		return nil, err
	}
	labels := e.labels(request.Address, roleResource)
	labels[labelCopyOf] = original.Name + " " + original.CreatedAt
	if err := e.release(ctx, original.Name); err != nil {
		return nil, err
	}
	receipt := volume.CreateOptions{Name: e.supportName(request.Address, roleCopied, ""), Labels: e.labels(request.Address, roleCopied)}
	receipt.Labels[labelCopyOf] = original.Name
	if earlier, err := e.client.VolumeInspect(ctx, name); unlessGone(err) != nil {
		return nil, err
	} else if err == nil {
		if _, err := e.client.VolumeInspect(ctx, receipt.Name); unlessGone(err) != nil {
			return nil, err
		} else if err == nil && volumeObject(&earlier).Supersedes == original.Name {
			return volumeObject(&earlier), e.Remove(ctx, object)
		}
		if earlier.Labels[labelCopyOf] != labels[labelCopyOf] {
			return nil, errors.New(nameTaken("volume", name))
		}
		if err := errors.Join(e.release(ctx, name), e.removeVolume(ctx, name)); err != nil {
			return nil, err
		}
	}
	if err := e.removeVolume(ctx, receipt.Name); err != nil {
		return nil, err
	}
	if _, err := e.install(ctx); err != nil {
		return nil, err
	}
	created, err := e.client.VolumeCreate(ctx, volume.CreateOptions{Name: name, Driver: "local", Labels: labels})
	if err != nil {
		return nil, err
	}
	if err := e.copyVolume(ctx, original.Name, name); err != nil {
		return nil, errors.Join(fmt.Errorf("copying %s, which is as it was: %w", original.Name, err), e.removeVolume(ctx, name))
	}
	if _, err := e.client.VolumeCreate(ctx, receipt); err != nil {
		return nil, err
	}
	return volumeObject(&created), e.Remove(ctx, object)
}

// release removes the seeds that a killed apply left on a volume, and fails if anything else has it mounted.
func (e *Engine) release(ctx context.Context, name string) error {
	users, err := e.client.ContainerList(ctx, container.ListOptions{All: true, Filters: filters.NewArgs(filters.Arg("volume", name))})
	for _, c := range users {
		if c.Labels[labelProject] != e.project || e.roleOf(nameOf(c), c.Labels) != roleSeed {
			return fmt.Errorf("the container %s still uses the volume %s; remove it first", nameOf(c), name)
		}
		err = errors.Join(err, e.removeContainer(ctx, c.ID))
	}
	return err
}

// copyVolume has a seed for each, as the engine holds a container's lock while it reads from it.
func (e *Engine) copyVolume(ctx context.Context, from, to string) error {
	const dir = "/volume"
	mounted := func(name string) []mount.Mount {
		return []mount.Mount{{Type: mount.TypeVolume, Source: name, Target: dir, VolumeOptions: &mount.VolumeOptions{NoCopy: true}}}
	}
	return e.seed(ctx, mounted(from), func(source string) error {
		return e.seed(ctx, mounted(to), func(target string) error {
			archive, err := e.archiveAt(ctx, source, dir)
			if err != nil {
				return err
			}
			defer archive.Close()
			return e.fill(ctx, target, []string{dir}, func() (io.Reader, error) { return archive, nil })
		})
	})
}
