package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/volume"
	"golang.org/x/sync/errgroup"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// Observe implements sandbox.Observer.
func (e *Engine) Observe(ctx context.Context) (*sandbox.Inventory, error) {
	var (
		containers []*container.InspectResponse
		networks   []network.Inspect
		volumes    volume.ListResponse
	)
	group, listing := errgroup.WithContext(ctx)
	group.Go(func() (err error) { containers, err = e.inspectAll(listing); return err })
	group.Go(func() (err error) { networks, err = e.inspectNetworks(listing); return err })
	group.Go(func() (err error) {
		volumes, err = e.client.VolumeList(listing, volume.ListOptions{Filters: e.ours()})
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("reading the Docker engine at %s: %w", e.host, err)
	}

	inventory := &sandbox.Inventory{Holds: len(containers)+len(networks)+len(volumes.Volumes) > 0}
	if err := e.addContainers(ctx, inventory, containers, e.networkAddresses(networks)); err != nil {
		return nil, err
	}
	e.addNetworks(inventory, networks, containers)
	for _, v := range volumes.Volumes {
		if e.roleOf(v.Name, v.Labels) == roleResource {
			add(inventory, "volume", schema.KindVolume, volumeObject(v))
		}
	}
	slices.SortFunc(inventory.Objects, func(a, b *sandbox.Object) int { return strings.Compare(a.Name, b.Name) })
	return inventory, nil
}

// add files an object, or a stray where its address is of another kind.
func add(inventory *sandbox.Inventory, engineType string, kind schema.Kind, object *sandbox.Object) {
	if object.Address.Kind() == kind && object.Address.Name() != "" {
		inventory.Objects = append(inventory.Objects, object)
		return
	}
	inventory.Strays = append(inventory.Strays, sandbox.Stray{Type: engineType, Name: object.Name, Reason: sandbox.PosesAsOurs})
}

func (e *Engine) inspectAll(ctx context.Context) ([]*container.InspectResponse, error) {
	listed, err := e.client.ContainerList(ctx, container.ListOptions{All: true, Filters: e.ours()})
	if err != nil {
		return nil, err
	}
	containers := make([]*container.InspectResponse, len(listed))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readers)
	for i := range listed {
		group.Go(func() (err error) {
			containers[i], err = e.inspect(ctx, listed[i].ID)
			return unlessGone(err)
		})
	}
	err = group.Wait()
	return slices.DeleteFunc(containers, func(c *container.InspectResponse) bool { return c == nil }), err
}

func (e *Engine) inspect(ctx context.Context, id string) (*container.InspectResponse, error) {
	c, err := e.client.ContainerInspect(ctx, id)
	if err != nil {
		return nil, err
	}
	if e.podman {
		fromPodman(&c)
	}
	return &c, nil
}

func (e *Engine) inspectNetworks(ctx context.Context) ([]network.Inspect, error) {
	listed, err := e.client.NetworkList(ctx, network.ListOptions{Filters: e.ours()})
	var networks []network.Inspect
	for _, summary := range listed {
		n, err := e.client.NetworkInspect(ctx, summary.ID, network.InspectOptions{}) // only this lists its members
		if unlessGone(err) != nil {
			return nil, err
		} else if err == nil {
			networks = append(networks, n)
		}
	}
	return networks, err
}

func (e *Engine) networkAddresses(networks []network.Inspect) map[string]schema.Address {
	addresses := map[string]schema.Address{}
	for _, n := range networks {
		if address := schema.Address(n.Labels[labelAddress]); n.Name == address.ObjectName(e.project) {
			addresses[n.Name] = address
		}
	}
	return addresses
}

func (e *Engine) addContainers(
	ctx context.Context, inventory *sandbox.Inventory, containers []*container.InspectResponse, networks map[string]schema.Address,
) error {
	companions := map[string]*container.InspectResponse{}
	var sandboxes []*container.InspectResponse
	for _, c := range containers {
		switch r := e.roleOf(c.Name[1:], c.Config.Labels); {
		case r.isCompanion():
			companions[c.Name[1:]] = c
		case r == roleGate:
		case r == roleSeed:
			if c.State.Status != container.StateCreated { // a seed of ours never runs
				inventory.Strays = append(inventory.Strays, sandbox.Stray{Type: "container", Name: c.Name[1:], Reason: sandbox.PosesAsOurs})
			}
		default:
			sandboxes = append(sandboxes, c)
		}
	}
	var reading errgroup.Group
	reading.SetLimit(readers)
	for _, c := range sandboxes {
		object, err := e.sandboxObject(c, networks)
		if err != nil {
			return errors.Join(err, reading.Wait())
		}
		object.Created, _ = time.Parse(time.RFC3339Nano, c.Created) // the engine's own format
		reading.Go(func() error {
			return e.addCompanions(ctx, object, func(r role) *container.InspectResponse { return companions[e.supportName(object.Address, r, "")] })
		})
		add(inventory, "container", schema.KindSandbox, object)
	}
	return reading.Wait()
}

func (e *Engine) addNetworks(inventory *sandbox.Inventory, networks []network.Inspect, containers []*container.InspectResponse) {
	ours := make(map[string]bool, len(containers))
	for _, c := range containers {
		ours[c.ID] = true
	}
	for _, n := range networks {
		if e.roleOf(n.Name, n.Labels) != rolePublish {
			add(inventory, "network", schema.KindNetwork, networkObject(n))
		}
		for _, id := range slices.Sorted(maps.Keys(n.Containers)) {
			// An endpoint that has no container is listed as "ep-" and its own ID.
			if !ours[id] && !strings.HasPrefix(id, "ep-") && !strings.HasPrefix(n.Containers[id].Name, e.project+runInfix) {
				reason := "is not the project's, but is connected to " + cmp.Or(n.Labels[labelAddress], n.Name)
				inventory.Strays = append(inventory.Strays, sandbox.Stray{Type: "container", Name: n.Containers[id].Name, Reason: reason})
			}
		}
	}
}

func volumeObject(v *volume.Volume) *sandbox.Object {
	spec := &schema.Volume{Name: v.Name, Unmanaged: map[string]string{}}
	if v.Driver != "local" {
		spec.Unmanaged["Driver"] = v.Driver
	}
	for option, value := range v.Options {
		spec.Unmanaged["Options."+option] = value
	}
	original, _, _ := strings.Cut(v.Labels[labelCopyOf], " ")
	return &sandbox.Object{
		Address: schema.Address(v.Labels[labelAddress]), ID: v.Name, Name: v.Name, Spec: schema.Spec{Volume: spec}, State: "present", Supersedes: original,
	}
}

// noHostAddress keeps the host off a bridge. An internal network alone still reaches it.
const noHostAddress = "com.docker.network.bridge.inhibit_ipv4"

func networkObject(n network.Inspect) *sandbox.Object {
	spec := &schema.Network{Name: n.Name, Unmanaged: map[string]string{}}
	for setting, values := range map[string][2]string{
		"Driver":                   {n.Driver, "bridge"},
		"Internal":                 {fmt.Sprint(n.Internal), "true"},
		"EnableIPv6":               {fmt.Sprint(n.EnableIPv6), "false"},
		"Options." + noHostAddress: {n.Options[noHostAddress], "true"},
	} {
		if actual, expected := values[0], values[1]; actual != expected {
			spec.Unmanaged[setting] = actual
		}
	}
	return &sandbox.Object{Address: schema.Address(n.Labels[labelAddress]), ID: n.ID, Name: n.Name, Spec: schema.Spec{Network: spec}, State: "present"}
}

// Host implements sandbox.Observer.
func (e *Engine) Host() sandbox.Host {
	socket, local := strings.CutPrefix(e.host, "unix://")
	return sandbox.Host{Shared: local, Sockets: func() []string {
		info, err := e.info()
		if err != nil || !local {
			return []string{socket}
		}
		if info.Containerd != nil && info.Containerd.Address != "" {
			return []string{socket, info.DockerRootDir, info.Containerd.Address}
		}
		return []string{socket, info.DockerRootDir}
	}}
}

// Fixed implements sandbox.Observer.
func (e *Engine) Fixed(object *sandbox.Object, want schema.Spec) (fields []string) {
	if want.Sandbox == nil {
		return nil
	}
	// A container cannot gain its link to a gateway, or IPv6.
	if out := e.originOfObject(object).WayOut; want.Sandbox.HasWayOut() && out.Volume == "" || needsIPv6Enabled(want.Sandbox) && !out.EnablesIPv6 {
		fields = []string{"network.allow", "network.deny", "network.hosts"}
	}
	if !e.canUpdate(object) {
		fields = append(fields, "restart", "limits.memory", "limits.swap", "limits.cpus", "limits.pids")
	}
	// A container cannot gain its first network, or lose the one that it was created with.
	first, _ := e.firstNetworks.Load(object.ID)
	isFirst := func(join string) bool { return schema.Address(join).ObjectName(e.project) == first }
	join := want.Sandbox.Network.Join
	// Nor can it gain one once it has a gateway, as the engine will not share the default route.
	gains := slices.ContainsFunc(join, func(network string) bool { return !slices.Contains(object.Spec.Sandbox.Network.Join, network) })
	if (slices.ContainsFunc(join, isFirst) || first == "" && len(join) == 0) && (!gains || e.originOfObject(object).WayOut.Volume == "") {
		return fields
	}
	return append(fields, "network.join")
}

// Inspect implements sandbox.Mutator.
func (e *Engine) Inspect(ctx context.Context, object *sandbox.Object) (*sandbox.Object, error) {
	switch object.Spec.Kind() {
	case schema.KindVolume:
		v, err := e.client.VolumeInspect(ctx, object.Name)
		return volumeObject(&v), err
	case schema.KindNetwork:
		n, err := e.client.NetworkInspect(ctx, object.ID, network.InspectOptions{})
		return networkObject(n), err
	}
	c, err := e.inspect(ctx, object.ID)
	if err != nil {
		return nil, err
	}
	wanted, networks := object.Spec.Sandbox.Network, map[string]schema.Address{}
	for _, join := range wanted.Join {
		networks[schema.Address(join).ObjectName(e.project)] = schema.Address(join)
	}
	found, err := e.sandboxObject(c, networks)
	if err != nil {
		return nil, err
	}
	unread := e.addCompanions(ctx, found, func(r role) *container.InspectResponse {
		companion, failure := e.companion(ctx, object.Address, r)
		err = errors.Join(err, failure)
		return companion
	})
	return found, errors.Join(err, unread)
}

// canUpdate is false under gVisor, as not every runsc can, and on Podman for a container that is not running.
func (e *Engine) canUpdate(object *sandbox.Object) bool {
	runtime := cmp.Or(object.Spec.Sandbox.OCIRuntime, e.originOfObject(object).DefaultRuntime)
	if e.podman || sharesKernel(runtime) {
		return !e.podman || object.Running
	}
	info, _ := e.info() // the plan's checks report this
	return !underGVisor(info, runtime)
}
