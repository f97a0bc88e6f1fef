package docker

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/go-connections/nat"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/helper/wire"
	"github.com/sandform/sandform/schema"
)

// The engine publishes ports only on a network that also leads out. So a second
// container, the gateway, holds the ports and relays them into the sandbox, which
// joins no such network. A gateway has no state, and is made anew when in doubt.

const (
	nobody           = "65534"
	firstGatewayPort = 10000
)

func (e *Engine) linkMount(address schema.Address) mount.Mount {
	link := e.supportMount(address, roleLink, e.supportName(address, roleLink, ""), wire.LinkDir)
	link.VolumeOptions.DriverConfig = &mount.Driver{Name: "local", Options: map[string]string{
		"type": "tmpfs", "device": "tmpfs", "o": "size=64k,mode=755,uid=" + nobody,
	}}
	return link
}

func (e *Engine) gatewaySettings(address schema.Address, ports []schema.Port) settings {
	c := confined()
	c.Hostname, c.User, c.Labels = string(roleGateway), nobody+":"+nobody, e.labels(address, roleGateway)
	c.ExposedPorts, c.Host.PortBindings = nat.PortSet{}, nat.PortMap{}
	var forwards []string
	for i, port := range ports {
		host, inside, protocol := port.Split()
		listen := nat.Port(fmt.Sprintf("%d/%s", firstGatewayPort+i, protocol))
		c.ExposedPorts[listen] = struct{}{}
		c.Host.PortBindings[listen] = []nat.PortBinding{{HostIP: host.Addr().String(), HostPort: strconv.Itoa(int(host.Port()))}}
		forwards = append(forwards, fmt.Sprintf("%d:%d/%s", firstGatewayPort+i, inside, protocol))
	}
	c.Entrypoint = wire.GatewayArgs(forwards)
	link := e.linkMount(address)
	link.ReadOnly = false
	c.Host.Mounts = []mount.Mount{link}
	c.Host.NetworkMode = container.NetworkMode(e.supportName("", rolePublish, ""))
	c.Host.RestartPolicy = container.RestartPolicy{Name: container.RestartPolicyUnlessStopped}
	c.Host.Resources = resources(schema.Limits{Memory: 256 << 20, CPUs: 1, Pids: 64})
	return c
}

// addGateway folds the state of a sandbox's gateway, which may be nil, into its status.
func (e *Engine) addGateway(object *sandbox.Object, gateway *container.InspectResponse) {
	s := object.Spec.Sandbox
	if fault := e.gatewayFault(object.Address, s.Network.Publish, gateway); fault != "" && s.Status == schema.StatusOK {
		s.Status = gatewayStatus + fault
		object.State += ", but " + s.Status
	}
}

const gatewayStatus = "its gateway "

func (e *Engine) gatewayFault(address schema.Address, ports []schema.Port, gateway *container.InspectResponse) string {
	if gateway == nil {
		return "is gone"
	}
	if state, _ := condition(gateway); state != container.StateRunning {
		return "is " + state
	}
	expected, actual := e.gatewaySettings(address, ports), settings{gateway.Config, gateway.HostConfig}
	expected.Host.Runtime = actual.Host.Runtime
	var changed []string
	for name := range unmanaged(expected, actual) {
		changed = append(changed, name)
	}
	want, _ := specOf(expected, origin{})
	got, _ := specOf(actual, origin{})
	for _, difference := range schema.Diff(schema.Spec{Sandbox: want}, schema.Spec{Sandbox: got}) {
		changed = append(changed, difference.Path)
	}
	if _, on := gateway.NetworkSettings.Networks[string(expected.Host.NetworkMode)]; !on || len(gateway.NetworkSettings.Networks) > 1 {
		changed = append(changed, "networks")
	}
	if !strings.HasPrefix(gateway.Config.Image, e.helperRepository()+":") {
		changed = append(changed, "image")
	}
	if len(changed) > 0 {
		return "was changed: " + strings.Join(schema.SortSet(changed), ", ")
	}
	return ""
}

// mendGateway replaces a sandbox's gateway if anything is wrong with it.
func (e *Engine) mendGateway(ctx context.Context, address schema.Address, ports []schema.Port) error {
	if len(ports) == 0 {
		return nil
	}
	gateway, err := e.gatewayOf(ctx, address)
	if err != nil || e.gatewayFault(address, ports, gateway) == "" {
		return err
	}
	return e.openGateway(ctx, address, ports)
}

// openGateway gives a sandbox a fresh gateway.
func (e *Engine) openGateway(ctx context.Context, address schema.Address, ports []schema.Port) error {
	if len(ports) == 0 {
		return nil
	}
	if _, err := e.install(ctx); err != nil {
		return err
	}
	if err := e.makeRoomForGateway(ctx, address, ports); err != nil {
		return err
	}
	c := e.gatewaySettings(address, ports)
	c.Image = e.helperImage()
	created, err := e.client.ContainerCreate(ctx, c.Config, c.Host, nil, nil, e.supportName(address, roleGateway, ""))
	if err != nil {
		return err
	}
	if err = e.client.ContainerStart(ctx, created.ID, container.StartOptions{}); err == nil {
		return nil
	}
	_ = e.removeContainer(ctx, created.ID) // or else Sweep does
	for _, port := range ports {
		host, _, _ := port.Split()
		text := err.Error()
		if strings.Contains(text, fmt.Sprint(":", host.Port())) && (strings.Contains(text, "already allocated") || strings.Contains(text, "already in use")) {
			return fmt.Errorf("the port %s is taken; free it, or publish another", host)
		}
	}
	return err
}

// makeRoomForGateway removes the sandbox's last gateway, and any of the project's that holds one of
// its ports: the plan has moved that port here. It also makes the gateways' network.
func (e *Engine) makeRoomForGateway(ctx context.Context, address schema.Address, ports []schema.Port) error {
	e.publishing.Lock()
	defer e.publishing.Unlock()
	gateways, err := e.client.ContainerList(ctx, container.ListOptions{All: true, Filters: e.ours(withRole(roleGateway))})
	for _, gateway := range gateways {
		inTheWay := gateway.Labels[labelAddress] == string(address) || slices.ContainsFunc(ports, func(port schema.Port) bool { return holds(gateway, port) })
		if inTheWay && e.roleOf(nameOf(gateway), gateway.Labels) == roleGateway {
			err = cmp.Or(err, e.removeContainer(ctx, gateway.ID))
		}
	}
	if err != nil {
		return err
	}
	name := e.supportName("", rolePublish, "")
	found, err := e.client.NetworkInspect(ctx, name, network.InspectOptions{})
	if cerrdefs.IsNotFound(err) {
		_, err = e.client.NetworkCreate(ctx, name, network.CreateOptions{Driver: "bridge", Labels: e.labels("", rolePublish), EnableIPv6: new(false)})
	} else if err == nil && found.Labels[labelProject] != e.project {
		return fmt.Errorf("the name %s is taken by a network that is not this project's; remove it", name)
	}
	return err
}

// closeGateway removes a sandbox's gateway, if it has one.
func (e *Engine) closeGateway(ctx context.Context, object *sandbox.Object) error {
	if len(object.Spec.Sandbox.Network.Publish) == 0 {
		return nil
	}
	gateway, err := e.gatewayOf(ctx, object.Address)
	if gateway == nil {
		return err
	}
	return e.removeContainer(ctx, gateway.ID)
}

func (e *Engine) gatewayOf(ctx context.Context, address schema.Address) (*container.InspectResponse, error) {
	gateway, err := e.inspect(ctx, e.supportName(address, roleGateway, ""))
	if err != nil || gateway.Config.Labels[labelProject] != e.project {
		return nil, unlessGone(err)
	}
	return gateway, nil
}

// holds reports whether a running container has published the host's side of port.
func holds(c container.Summary, port schema.Port) bool {
	return slices.ContainsFunc(c.Ports, func(p container.Port) bool {
		ip, err := netip.ParseAddr(p.IP)
		return err == nil && port.Collides(schema.Port(fmt.Sprintf("%s:%d/%s", netip.AddrPortFrom(ip, p.PublicPort), p.PrivatePort, p.Type)))
	})
}

func nameOf(c container.Summary) string {
	for _, name := range c.Names { // legacy links add names with a second slash
		if strings.LastIndexByte(name, '/') == 0 {
			return name[1:]
		}
	}
	return c.ID
}
