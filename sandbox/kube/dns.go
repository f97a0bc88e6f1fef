package kube

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sandform/sandform/internal/netrule"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// The cluster's DNS passes on the queries that it cannot answer, so it is a way out, and takes a rule like any other.
const (
	dnsHost = "kube-dns.kube-system"
	dnsPort = 53
)

func namesDNS(rule netrule.Rule) bool {
	return rule.Name == dnsHost && rule.HasPort(dnsPort, netrule.Both)
}

// dnsRules opens the cluster's DNS to a sandbox that names it, or that may reach any name.
func dnsRules(network schema.Connectivity) []policyRule {
	if !slices.ContainsFunc(parseRules(network.Allow, netrule.ParseAllow), func(r netrule.Rule) bool { return r.Name == netrule.Anywhere || namesDNS(r) }) {
		return nil
	}
	rule := policyRule{To: []policyPeer{{NamespaceSelector: matching("kubernetes.io/metadata.name", "kube-system"), PodSelector: matching("k8s-app", "kube-dns")}}}
	for _, protocol := range []netrule.Protocol{netrule.UDP, netrule.TCP} {
		if !deniesDNS(network, protocol) {
			rule.Ports = append(rule.Ports, policyPort{Protocol: strings.ToUpper(protocol.String()), Port: dnsPort})
		}
	}
	if rule.Ports == nil { // which would mean every port
		return nil
	}
	return []policyRule{rule}
}

func deniesDNS(network schema.Connectivity, protocol netrule.Protocol) bool {
	return netrule.Rule{Name: dnsHost, Low: dnsPort, High: dnsPort, Protocol: protocol}.Matched(parseRules(network.Deny, netrule.Parse))
}

// checkNames refuses a network whose members could not find each other, unless one of them says that it is meant so.
func (c *cluster) checkNames(proposals []sandbox.Proposal, changing func(schema.Address) bool) (objections []sandbox.Objection) {
	members, settled := map[string]int{}, map[string]bool{}
	count := func(s *schema.Sandbox) {
		for _, network := range s.Network.Join {
			members[network]++
			settled[network] = settled[network] || dnsRules(s.Network) != nil || deniesDNS(s.Network, netrule.Both)
		}
	}
	proposals = slices.DeleteFunc(slices.Clone(proposals), func(p sandbox.Proposal) bool { return p.Spec.Sandbox == nil })
	for _, p := range proposals {
		count(p.Spec.Sandbox)
	}
	for address, s := range c.members {
		if !changing(address) {
			count(s)
		}
	}
	for _, p := range proposals {
		for _, network := range p.Spec.Sandbox.Network.Join {
			if members[network] > 1 && !settled[network] {
				settled[network] = true
				objections = append(objections, sandbox.Objection{Address: p.Address, Field: "network.join", Reason: fmt.Sprintf(
					`The members of %s find each other through the cluster's DNS, whose queries can carry data out. `+
						`Add "%s:%d" to the allow of those that call others, or to deny if none needs names.`, network, dnsHost, dnsPort)})
			}
		}
	}
	return objections
}
