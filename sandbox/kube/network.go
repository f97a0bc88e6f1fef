package kube

import (
	"context"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandform/sandform/internal/netrule"
	"github.com/sandform/sandform/schema"
)

func (c *cluster) policy(r role, name string, selector *metav1.LabelSelector) specified[policySpec] {
	return specified[policySpec]{c.header(networkPolicies, r, name), policySpec{PodSelector: *selector, PolicyTypes: []string{"Ingress", "Egress"}}}
}

// closedPolicy shuts in every pod of the project. The other policies add to it.
func (c *cluster) closedPolicy() specified[policySpec] {
	return c.policy(roleClosed, c.supportName(roleClosed, ""), matching(labelProject, dnsName(c.project)))
}

func (c *cluster) closeProject(ctx context.Context) error { return c.put(ctx, c.closedPolicy()) }

func (c *cluster) memberLabel(network schema.Address) string { return labelNetwork + c.stem(network) }

func (c *cluster) networkPolicy(address schema.Address, name string) specified[policySpec] {
	members := matching(c.memberLabel(address), "true")
	members.MatchLabels[labelProject] = dnsName(c.project)
	p := c.policy(roleResource, name, members)
	p.header = c.resourceHeader(networkPolicies, address, name)
	p.Spec.Ingress = []policyRule{{From: []policyPeer{{PodSelector: members}}}}
	p.Spec.Egress = []policyRule{{To: []policyPeer{{PodSelector: members}}}}
	return p
}

func (c *cluster) peersName() string { return dnsName(c.project) + "-peers-0" }

func rulesName(workload string) string { return workload + "." + string(roleRules) }

// rulesAmong returns where a sandbox's own policy goes, and whether it is to have one.
func rulesAmong(supports []support, w *workload) (rules place, needed bool) {
	rules = place{networkPolicies, rulesName(w.name)}
	return rules, slices.ContainsFunc(supports, func(s support) bool { return placeOf(s) == rules })
}

// support is a supporting object as it should be.
type support interface {
	manifest
	// differences compares it with the server's.
	differences(found *live) map[string]string
}

// supportOf lists what gives a sandbox its network, besides the project's closed policy.
func (c *cluster) supportOf(w *workload) (all []support) {
	network := w.Spec.Network
	rules := c.policy(roleRules, rulesName(w.name), matching(labelInstance, w.name))
	rules.Spec.Egress = egressRules(network)
	published := specified[serviceSpec]{
		c.header(services, rolePublish, c.stem(w.address)), serviceSpec{Type: "ClusterIP", Selector: map[string]string{labelSandbox: c.stem(w.address)}},
	}
	published.Spec.Selector[labelProject] = dnsName(c.project)
	for _, port := range network.Publish {
		host, inside, protocol := port.Split()
		protocol = strings.ToUpper(protocol)
		name := strings.ToLower(fmt.Sprint(protocol, "-", host.Port()))
		if !slices.ContainsFunc(published.Spec.Ports, func(p servicePort) bool { return p.Name == name }) {
			published.Spec.Ports = append(published.Spec.Ports, servicePort{Name: name, Protocol: protocol, Port: host.Port(), TargetPort: inside})
		}
		if !host.Addr().IsLoopback() { // one on loopback is for kubectl port-forward, which no policy concerns
			rules.Spec.Ingress = append(rules.Spec.Ingress, policyRule{Ports: []policyPort{{Protocol: protocol, Port: inside}}})
		}
	}
	if len(rules.Spec.Egress)+len(rules.Spec.Ingress) > 0 {
		all = append(all, rules)
	}
	if len(network.Publish) > 0 {
		all = append(all, published)
	}
	if len(network.Join) > 0 {
		all = append(all, specified[serviceSpec]{c.header(services, rolePeers, c.peersName()), serviceSpec{
			Type: "ClusterIP", ClusterIP: "None", PublishNotReadyAddresses: true,
			Selector: map[string]string{labelProject: dnsName(c.project), labelPeer: "true"},
		}})
	}
	return all
}

func parseRules[Text ~string](texts []Text, parse func(string) (netrule.Rule, error)) (rules []netrule.Rule) {
	for _, text := range texts {
		rule, _ := parse(string(text)) // the schema has checked it
		rules = append(rules, rule)
	}
	return rules
}

func everywhere() []netip.Prefix {
	return []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}
}

// egressRules subtracts deny from allow, since a NetworkPolicy can only allow.
func egressRules(network schema.Connectivity) (rules []policyRule) {
	deny := parseRules(network.Deny, netrule.Parse)
	for _, allow := range parseRules(network.Allow, netrule.ParseAllow) {
		ranges, withheld := []netip.Prefix{allow.Addresses}, netrule.Withheld(allow)
		if allow.Name == netrule.Anywhere {
			ranges = everywhere()
		}
		for _, protocol := range []netrule.Protocol{netrule.TCP, netrule.UDP} {
			for _, addresses := range ranges {
				if allow.Protocol&protocol != 0 && addresses.IsValid() {
					part := netrule.Rule{Addresses: addresses, Low: allow.Low, High: allow.High, Protocol: protocol}
					rules = append(rules, subtract(part, slices.Concat(deny, withheld))...)
				}
			}
		}
	}
	return append(rules, dnsRules(network)...)
}

// subtract cuts a rule's ports wherever a denial begins or ends, and gives each stretch its exceptions.
func subtract(allow netrule.Rule, deny []netrule.Rule) (rules []policyRule) {
	deny = slices.DeleteFunc(deny, func(d netrule.Rule) bool { return d.Name != netrule.Anywhere && !d.Addresses.Overlaps(allow.Addresses) })
	cuts := []int{int(allow.Low), int(allow.High) + 1}
	for _, d := range deny {
		cuts = append(cuts, min(max(int(d.Low), cuts[0]), cuts[1]), min(max(int(d.High)+1, cuts[0]), cuts[1]))
	}
	slices.Sort(cuts)
	cuts = slices.Compact(cuts)
	for i, low := range cuts[:len(cuts)-1] {
		block, open := &ipBlock{CIDR: allow.Addresses.String()}, true
		for _, d := range deny {
			if d.HasPort(uint16(low), allow.Protocol) {
				open = open && d.Addresses.Bits() > allow.Addresses.Bits()
				block.Except = append(block.Except, d.Addresses.String())
			}
		}
		block.Except = schema.SortSet(block.Except)
		port := policyPort{Protocol: strings.ToUpper(allow.Protocol.String())}
		switch high := cuts[i+1] - 1; {
		case high == low:
			port.Port = uint16(low)
		case low > 1 || high < math.MaxUint16:
			port.Port, port.EndPort = uint16(low), uint16(high)
		}
		if open {
			rules = append(rules, policyRule{To: []policyPeer{{IPBlock: block}}, Ports: []policyPort{port}})
		}
	}
	return rules
}
