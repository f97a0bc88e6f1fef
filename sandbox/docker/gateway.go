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
	"github.com/docker/docker/api/types/network"
	"github.com/docker/go-connections/nat"

	"github.com/sandform/sandform/sandbox/helper/wire"
	"github.com/sandform/sandform/schema"
)

// The engine publishes ports only on a network that also leads out. So a
// companion, the gateway, holds the ports and relays them into the sandbox, which
// joins no such network.

const (
	nobody           = "65534"
	firstGatewayPort = 10000
)

func (e *Engine) asGateway(c settings, ports []schema.Port) {
	c.User, c.ExposedPorts, c.Host.PortBindings = nobody+":"+nobody, nat.PortSet{}, nat.PortMap{}
	var forwards []string
	for i, port := range ports {
		host, inside, protocol := port.Split()
		listen := nat.Port(fmt.Sprintf("%d/%s", firstGatewayPort+i, protocol))
		c.ExposedPorts[listen] = struct{}{}
		c.Host.PortBindings[listen] = []nat.PortBinding{{HostIP: host.Addr().String(), HostPort: strconv.Itoa(int(host.Port()))}}
		forwards = append(forwards, fmt.Sprintf("%d:%d/%s", firstGatewayPort+i, inside, protocol))
	}
	c.Entrypoint = wire.GatewayArgs(forwards)
	c.Host.NetworkMode = container.NetworkMode(e.supportName("", rolePublish, ""))
}

// whichPort names the port that kept a gateway from starting, if one did.
func whichPort(err error, ports []schema.Port) error {
	for _, port := range ports {
		host, _, _ := port.Split()
		text := err.Error()
		if strings.Contains(text, fmt.Sprint(":", host.Port())) && (strings.Contains(text, "already allocated") || strings.Contains(text, "already in use")) {
			return fmt.Errorf("the port %s is taken; free it, or publish another", host)
		}
	}
	return err
}

// evictGateways removes any of the project's gateways that holds one of the ports: the plan has moved that port here.
func (e *Engine) evictGateways(ctx context.Context, ports []schema.Port) error {
	gateways, err := e.client.ContainerList(ctx, container.ListOptions{All: true, Filters: e.ours(withRole(roleGateway))})
	for _, gateway := range gateways {
		inTheWay := slices.ContainsFunc(ports, func(port schema.Port) bool { return holds(gateway, port) })
		if inTheWay && e.roleOf(nameOf(gateway), gateway.Labels) == roleGateway {
			err = cmp.Or(err, e.removeContainer(ctx, gateway.ID))
		}
	}
	return err
}

func (e *Engine) makeGatewaysNetwork(ctx context.Context) error {
	e.publishing.Lock()
	defer e.publishing.Unlock()
	name := e.supportName("", rolePublish, "")
	found, err := e.client.NetworkInspect(ctx, name, network.InspectOptions{})
	if cerrdefs.IsNotFound(err) {
		_, err = e.client.NetworkCreate(ctx, name, network.CreateOptions{Driver: "bridge", Labels: e.labels("", rolePublish), EnableIPv6: new(false)})
	} else if err == nil && found.Labels[labelProject] != e.project {
		return fmt.Errorf("the name %s is taken by a network that is not this project's; remove it", name)
	}
	return err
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
