package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"golang.org/x/sync/errgroup"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// Survey reads the containers with those names or IDs, whoever made them. With none, it reads those that run, or all. It changes nothing.
func (e *Engine) Survey(ctx context.Context, names []string, all bool) ([]*sandbox.Container, error) {
	named := len(names) > 0
	if !named {
		listed, err := e.client.ContainerList(ctx, container.ListOptions{All: all})
		if err != nil {
			return nil, fmt.Errorf("reading the Docker engine at %s: %w", e.host, err)
		}
		for _, c := range listed {
			names = append(names, c.ID)
		}
	}
	found, failures := make([]*sandbox.Container, len(names)), make([]error, len(names))
	var group errgroup.Group
	group.SetLimit(readers)
	for i, name := range names {
		group.Go(func() error {
			switch c, err := e.inspectNamed(ctx, name); {
			case err == nil:
				found[i], failures[i] = e.survey(ctx, c)
			case !errdefs.IsNotFound(err):
				failures[i] = err
			case named:
				failures[i] = fmt.Errorf("the engine at %s has no container %q; docker ps -a lists them", e.host, name)
			}
			return nil
		})
	}
	_ = group.Wait() // each has its place in failures
	found = slices.DeleteFunc(found, func(c *sandbox.Container) bool { return c == nil })
	slices.SortFunc(found, func(a, b *sandbox.Container) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(found, func(a, b *sandbox.Container) bool { return a.ID == b.ID }), errors.Join(failures...)
}

// inspectNamed keeps what a user typed from becoming another path of the engine's API.
func (e *Engine) inspectNamed(ctx context.Context, name string) (*container.InspectResponse, error) {
	if name = strings.TrimPrefix(name, "/"); name == "" || name[0] == '.' || strings.Contains(name, "/") {
		return nil, errdefs.ErrNotFound
	}
	return e.inspect(ctx, name)
}

func (e *Engine) survey(ctx context.Context, c *container.InspectResponse) (*sandbox.Container, error) {
	info, err := e.info()
	if err != nil {
		return nil, err
	}
	found := &sandbox.Container{
		ID: c.ID, Name: strings.TrimPrefix(c.Name, "/"), Project: c.Config.Labels[labelProject], Address: schema.Address(c.Config.Labels[labelAddress]),
		Posture: postureOf(settings{c.Config, c.HostConfig}, info),
	}
	found.State, _ = condition(c)
	found.Spec, found.Seccomp, found.Unmapped = effectiveSpec(c, info)
	found.Posture.AppArmor = c.AppArmorProfile != "" && c.AppArmorProfile != "unconfined"
	found.Posture.SELinux = c.ProcessLabel != ""
	_, found.Posture.DefaultBridge = c.NetworkSettings.Networks[network.NetworkBridge]
	for _, m := range c.Mounts {
		if strings.HasSuffix(string(m.Propagation), "shared") {
			found.Posture.SharedMounts = append(found.Posture.SharedMounts, m.Destination)
		}
	}
	slices.Sort(found.Posture.SharedMounts)
	if c.State.Running {
		found.Programs, found.ProgramsErr = e.programsIn(ctx, c.ID)
	}
	e.findRoot(ctx, found)
	return found, errors.Join(e.addBackedVolumes(ctx, found.Spec), e.addReach(ctx, found, c))
}

// programsIn asks the engine, which looks from outside, and for no arguments.
func (e *Engine) programsIn(ctx context.Context, id string) (programs []string, err error) {
	top, err := e.client.ContainerTop(ctx, id, []string{"-o", "pid,comm"})
	for _, process := range top.Processes {
		programs = append(programs, process[len(process)-1])
	}
	return schema.SortSet(programs), err
}

// findRoot recognises user 0 under another name.
func (e *Engine) findRoot(ctx context.Context, c *sandbox.Container) {
	name, group, _ := strings.Cut(string(c.Spec.User), ":")
	if _, _, numeric := schema.User(name).IDs(); numeric {
		return
	}
	files, _ := e.readFiles(ctx, c.ID, "/etc/passwd") // without it, the user stays unknown
	for line := range strings.Lines(string(files["passwd"])) {
		if fields := strings.Split(line, ":"); len(fields) > 2 && fields[0] == name {
			if schema.User(fields[2]).IsRoot() {
				c.Spec.User = schema.User(strings.TrimSuffix("root:"+group, ":"))
			}
			return
		}
	}
	c.RootUnknown = true
}

// addBackedVolumes counts a volume that is a host folder under another name as that folder.
func (e *Engine) addBackedVolumes(ctx context.Context, s *schema.Sandbox) error {
	for i, m := range s.Mounts {
		if m.Volume == "" {
			continue
		}
		v, err := e.client.VolumeInspect(ctx, m.Volume)
		if unlessGone(err) != nil {
			return err
		}
		if options := strings.Split(v.Options["o"], ","); v.Driver == "local" && (slices.Contains(options, "bind") || slices.Contains(options, "rbind")) {
			s.Mounts[i].Volume, s.Mounts[i].Source = "", schema.HostPath(schema.CleanInner(v.Options["device"]))
			s.Filesystem.Binds = append(s.Filesystem.Binds, bindOf(s.Mounts[i]))
		}
	}
	return nil
}

// addReach says what a container's networks lead to, or for one of ours what its gateway allows.
func (e *Engine) addReach(ctx context.Context, found *sandbox.Container, c *container.InspectResponse) error {
	s := found.Spec
	for _, name := range slices.Sorted(maps.Keys(c.NetworkSettings.Networks)) {
		if name == network.NetworkNone || c.Config.NetworkDisabled {
			continue
		}
		n, err := e.client.NetworkInspect(ctx, cmp.Or(c.NetworkSettings.Networks[name].NetworkID, name), network.InspectOptions{})
		if unlessGone(err) != nil {
			return err
		}
		if !n.Internal {
			s.Network.Allow = []schema.Allowed{"*"}
		}
		if name != network.NetworkBridge && name != network.NetworkHost {
			s.Network.Join = append(s.Network.Join, name)
		}
	}
	o := originIn(c.Config.Labels)
	if o.WayOut.Volume == "" {
		return nil
	}
	owner := &Engine{client: e.client, project: found.Project}
	owner.origins.Store(c.ID, o)
	gateway, err := owner.companion(ctx, found.Address, roleEgress)
	if err != nil {
		return err
	}
	return unlessGone(owner.addWayOut(ctx, &sandbox.Object{ID: c.ID, Spec: schema.Spec{Sandbox: s}}, gateway))
}
