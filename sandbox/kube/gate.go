package kube

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandform/sandform/internal/netrule"
	"github.com/sandform/sandform/schema"
)

// Many plugins leave a new pod open for seconds. So an init container, the gate,
// holds the command until the API server is out of reach, and fails after gatePatience.
const gatePatience = 30 * time.Second

// readServers returns the API server's own addresses. Policies are held against those, and not against its Service's.
func (c *cluster) readServers(ctx context.Context) (servers []string, err error) {
	found, err := decode[metav1.APIVersions](ctx, c.client.Get().AbsPath("/api"))
	if err != nil {
		return nil, fmt.Errorf("asking for the API server's address: %w", err)
	}
	for _, server := range found.ServerAddressByClientCIDRs {
		servers = append(servers, server.ServerAddress)
	}
	return servers, nil
}

// gated reports whether a sandbox's pod must pass the gate.
func (c *cluster) gated(address schema.Address, network schema.Connectivity) (bool, error) {
	if waived := c.tools.Waived(address); waived || len(network.Allow) == 0 {
		return !waived, nil
	}
	servers, err := c.servers()
	return !slices.ContainsFunc(servers, func(server string) bool { return mayReach(network, server) }), err
}

// mayReach reports whether rules open a HOST:PORT. A server that gives only its name is taken to be at any private address.
func mayReach(network schema.Connectivity, server string) bool {
	host, portText, _ := net.SplitHostPort(server)
	port, _ := strconv.ParseUint(portText, 10, 16)
	allow := parseRules(network.Allow, netrule.ParseAllow)
	address, err := netip.ParseAddr(host)
	if err != nil {
		return slices.ContainsFunc(allow, func(r netrule.Rule) bool {
			return r.Addresses.Addr().IsPrivate() && r.HasPort(uint16(port), netrule.TCP)
		})
	}
	target := netrule.Rule{Addresses: netip.PrefixFrom(address, address.BitLen()), Low: uint16(port), High: uint16(port), Protocol: netrule.TCP}
	return target.Granted(allow) && !target.Matched(parseRules(network.Deny, netrule.Parse))
}

// regates reports whether new rules would add the gate or take it away, which only a new pod can.
func (c *cluster) regates(address schema.Address, was, want schema.Connectivity) bool {
	before, _ := c.gated(address, was)
	after, err := c.gated(address, want)
	return before != after || err != nil
}
