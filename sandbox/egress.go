package sandbox

import (
	"fmt"

	"github.com/sandform/sandform/sandbox/egress"
	"github.com/sandform/sandform/schema"
)

func texts[To, From ~string](from []From) (to []To) {
	for _, text := range from {
		to = append(to, To(text))
	}
	return to
}

// RulesOf returns what a sandbox's gateway is told, and can be told again while it runs.
func RulesOf(network schema.Connectivity) egress.Rules {
	return egress.Rules{Allow: texts[string](network.Allow), Deny: texts[string](network.Deny), Hosts: network.Hosts}
}

// SetRules is the inverse of RulesOf.
func SetRules(network *schema.Connectivity, rules egress.Rules) {
	network.Allow, network.Deny, network.Hosts = texts[schema.Allowed](rules.Allow), texts[schema.Destination](rules.Deny), rules.Hosts
}

// NewGatewaySetup returns what a new sandbox's gateway keeps for good.
func (r Request) NewGatewaySetup() (egress.Setup, error) {
	var credentials []egress.Credential
	for _, c := range r.Spec.Sandbox.Credentials {
		value, known := r.Secrets[c.Name]
		if !known {
			return egress.Setup{}, fmt.Errorf("starting it again needs the value of the credential %s, which is not kept on disk", c.Name)
		}
		credentials = append(credentials, egress.Credential{Name: c.Name, Value: value, Hosts: texts[string](c.Hosts)})
	}
	s := r.Spec.Sandbox
	return egress.NewSetup(credentials, s.Runtime == schema.RuntimeProcess && s.Image == "" && s.Filesystem.System)
}
