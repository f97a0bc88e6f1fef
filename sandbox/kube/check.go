package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sandform/sandform/internal/netrule"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// safeSysctls are those that a kubelet allows unless it is told of others.
const safeSysctls = `kernel.shm_rmid_forced net.ipv4.ip_local_port_range net.ipv4.ip_local_reserved_ports net.ipv4.ip_unprivileged_port_start
	net.ipv4.ping_group_range net.ipv4.tcp_fin_timeout net.ipv4.tcp_keepalive_intvl net.ipv4.tcp_keepalive_probes
	net.ipv4.tcp_keepalive_time net.ipv4.tcp_syncookies`

// largestSpec leaves some of an object's 256 KiB of annotations for the rest of its origin.
const largestSpec = 240 << 10

type objector func(field, format string, args ...any)

func (c *cluster) Check(ctx context.Context, proposals []sandbox.Proposal, changing func(schema.Address) bool) (objections []sandbox.Objection, err error) {
	classes, taken := map[string]bool{}, map[place]bool(nil)
	for _, p := range proposals {
		s := p.Spec.Sandbox
		if s == nil {
			continue
		}
		object := func(field, format string, args ...any) {
			objections = append(objections, sandbox.Objection{Address: p.Address, Field: field, Reason: fmt.Sprintf(format, args...)})
		}
		checkSettings(s, p.Sets, object)
		checkNetwork(s.Network, object)

		if _, asked := classes[s.OCIRuntime]; !asked && s.OCIRuntime != "" {
			if classes[s.OCIRuntime], err = c.hasRuntimeClass(ctx, s.OCIRuntime); err != nil {
				return nil, err
			}
		}
		if s.OCIRuntime != "" && !classes[s.OCIRuntime] {
			object("oci_runtime", "The cluster has no RuntimeClass %q. kubectl get runtimeclasses lists those that it has.", s.OCIRuntime)
		}
		for _, support := range c.supportOf(&workload{address: p.Address, origin: origin{Spec: s}}) {
			if taken == nil {
				if taken, err = c.foreignServices(ctx); err != nil {
					return nil, err
				}
			}
			if taken[placeOf(support)] {
				object("network", "%s", nameTaken(placeOf(support)))
			}
		}
	}
	return append(objections, c.checkNames(proposals, changing)...), nil
}

func (c *cluster) hasRuntimeClass(ctx context.Context, name string) (bool, error) {
	if !netrule.IsName(name) {
		return false, nil
	}
	_, err := get[header](ctx, c, runtimeClasses, name)
	return !apierrors.IsNotFound(err), unlessGone(err)
}

func (c *cluster) foreignServices(ctx context.Context) (map[place]bool, error) {
	all, err := list[header](ctx, c, services, "")
	taken := map[place]bool{}
	for _, h := range all {
		taken[place{services, h.Metadata.Name}] = c.roleOf(h.Metadata) == ""
	}
	return taken, err
}

// checkSettings leaves host paths to the planner, which refuses them for any site that is not this machine.
func checkSettings(s *schema.Sandbox, sets func(string) bool, object objector) {
	if s.Image == "" {
		object("image", `A sandbox on Kubernetes needs an image. Set image, or runtime = "process".`)
	}
	if text, _ := json.Marshal(s); len(text) > largestSpec {
		object("env", "Its settings come to %s, and the annotation that keeps them has room for %s. Put long values in the image.",
			schema.Bytes(len(text)), schema.Bytes(largestSpec))
	}
	if s.OnDemand && len(s.Network.Publish) > 0 {
		object("network.publish", "%s", schema.Sentence(errRunPublishes))
	}
	if sets("limits.pids") {
		object("limits.pids", "Kubernetes has no limit on processes for one pod. Remove pids; the node's podPidsLimit holds.")
	}
	if s.Limits.Swap > 0 {
		object("limits.swap", "Kubernetes cannot give one pod swap. Remove swap.")
	}
	if s.Limits.CPUs != math.Round(s.Limits.CPUs*1000)/1000 {
		object("limits.cpus", "Kubernetes counts cores in thousandths. Round it.")
	}
	if len(s.Credentials) > 0 {
		object("credential", "Kubernetes has no gateway to put a credential into requests. Use a secret, which the sandbox can read.")
	}
	if len(s.Privileges.Devices) > 0 {
		object("privileges.devices", "Kubernetes cannot pass a node's device by its path. Remove devices.")
	}
	if _, own := s.Privileges.SeccompProfile(); own {
		object("privileges.seccomp", "A seccomp profile cannot be sent to a node. Remove seccomp for the node's default.")
	}
	for _, name := range slices.Sorted(maps.Keys(s.Privileges.Sysctls)) {
		if !slices.Contains(strings.Fields(safeSysctls), name) {
			object("privileges.sysctls", "Kubernetes does not count %s among the safe sysctls. Remove it.", name)
		}
	}
}

func checkNetwork(network schema.Connectivity, object objector) {
	refuseName := func(field string, rule netrule.Rule) {
		if rule.Name != "" && rule.Name != netrule.Anywhere && !namesDNS(rule) {
			object(field, "A NetworkPolicy knows addresses, and not names such as %s. Write its address or range.", rule.Name)
		}
	}
	for _, rule := range parseRules(network.Allow, netrule.ParseAllow) {
		if refuseName("network.allow", rule); rule.Addresses.Addr().IsLoopback() {
			object("network.allow", "A pod cannot reach this machine's loopback. Remove %s.", rule.Allow())
		}
	}
	for _, rule := range parseRules(network.Deny, netrule.Parse) {
		refuseName("network.deny", rule)
	}
	targets := map[string]uint16{}
	for _, port := range network.Publish {
		host, inside, protocol := port.Split()
		outside := fmt.Sprint(host.Port(), "/", protocol)
		if !host.Addr().IsLoopback() && !host.Addr().IsUnspecified() {
			object("network.publish", "A Service cannot choose its address. Publish on 0.0.0.0 for the cluster, or on loopback for kubectl port-forward.")
		} else if other, used := targets[outside]; used && other != inside {
			object("network.publish", "A Service has one address, so its port %s cannot lead to both %d and %d. Change one.", outside, other, inside)
		}
		targets[outside] = inside
	}
}
