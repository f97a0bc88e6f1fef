package schema

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/sandform/sandform/internal/netrule"
)

// Connectivity is a sandbox's network block.
type Connectivity struct {
	Allow   []Allowed         `json:"allow,omitempty" sf:"set,inplace,grant,by=allow" doc:"HOST:PORT[/udp] to reach, where HOST may be *.DOMAIN, an address or a range, and PORT a range or *. \"*\" is the public internet."`
	Deny    []Destination     `json:"deny,omitempty" sf:"set,inplace,guard,by=deny" doc:"The same, and it wins. With no port or protocol it is for all."`
	Hosts   map[string]string `json:"hosts,omitempty" sf:"inplace,by=pins" doc:"Pins names to addresses, which may be private."`
	Join    []string          `json:"join,omitempty" sf:"ref=network,set,inplace,grant" doc:"Networks whose members it reaches by block name."`
	Publish []Port            `json:"publish,omitempty" sf:"set,grant,by=ports" doc:"[ADDRESS:]HOST_PORT:PORT[/udp], inbound only. The default address is 127.0.0.1."`
}

// Allowed is a rule that grants, in netrule's spelling.
type Allowed string

func (a *Allowed) parse(text string) error {
	rule, err := netrule.ParseAllow(text)
	*a = Allowed(rule.Allow())
	return err
}

// Destination is a rule that may leave its port out.
type Destination string

func (d *Destination) parse(text string) error {
	rule, err := netrule.Parse(text)
	*d = Destination(rule.String())
	return err
}

// mostRules bounds each list, which the gateway goes through for every connection.
const mostRules = 5000

func (c *Connectivity) check(block *review) {
	for i, port := range c.Publish {
		for _, earlier := range c.Publish[:i] {
			if port != earlier && port.Collides(earlier) {
				block.complain("publish", "%s and %s need the same port of the host. Change one.", earlier, port)
			}
		}
	}
	for name, count := range map[string]int{"allow": len(c.Allow), "deny": len(c.Deny), "hosts": len(c.Hosts)} {
		if count > mostRules {
			block.complain(name, "It has %d entries, and the limit is %d. Use *.DOMAIN or ranges.", count, mostRules)
		}
	}
	written := c.Hosts
	c.Hosts = nil
	for _, key := range slices.Sorted(maps.Keys(written)) {
		name := netrule.CleanName(strings.TrimSpace(key))
		address, err := netip.ParseAddr(strings.Trim(strings.TrimSpace(written[key]), "[]"))
		switch address = address.Unmap(); {
		case !netrule.IsName(name) || name == "localhost":
			block.complain("hosts", "%q cannot be pinned. Write one host's name, with no port or *.", key)
		case err != nil || address.Zone() != "" || address.IsUnspecified() || address.IsMulticast():
			block.complain("hosts", `%q is not one host's address, such as "10.0.0.5".`, written[key])
		case c.Hosts[name] != "" && c.Hosts[name] != address.String():
			block.complain("hosts", "%s has two addresses. Remove one.", name)
		case c.Hosts == nil:
			c.Hosts = map[string]string{name: address.String()}
		default:
			c.Hosts[name] = address.String()
		}
	}
}

// Credential is a value that the sandbox can use at some hosts, and never sees.
type Credential struct {
	Name     string        `json:"name" sf:"label" doc:"The variable that holds its placeholder."`
	FromEnv  string        `json:"from_env,omitempty" doc:"An environment variable of apply."`
	FromFile HostPath      `json:"from_file,omitempty" doc:"A file, without its final line break."`
	Hosts    []Destination `json:"hosts" sf:"required,set,grant" doc:"Where it is sent: names, *.DOMAIN or addresses, each with a port or for all. allow must have them too."`
	Version  string        `json:"version,omitempty" sf:"computed,sensitive" doc:"A slow, salted digest that changes with the value."`
}

func (c Credential) String() string {
	hosts := make([]string, len(c.Hosts))
	for i, host := range c.Hosts {
		hosts[i] = string(host)
	}
	from := string(c.FromFile)
	if c.FromEnv != "" {
		from = "$" + c.FromEnv
	}
	return fmt.Sprintf("%s (from %s, for %s)", c.Name, from, strings.Join(hosts, ", "))
}

func (c *Credential) check(block *review) {
	checkSource(c.FromEnv, c.FromFile, block)
	if !madeOf(c.Name, "_") || len(c.Name) > 255 {
		block.complain("", "%q is a variable's name, so it must be letters, digits and _.", c.Name)
	}
	if len(c.Hosts) == 0 {
		block.complain("hosts", "Name at least one host that may be sent it.")
	}
	for _, host := range c.Hosts {
		if rule, _ := netrule.Parse(string(host)); rule.Name == netrule.Anywhere || rule.Protocol == netrule.UDP || rule.Name == "" && !rule.Addresses.IsSingleIP() {
			block.complain("hosts", "%q will not do for a credential. Write a name, *.DOMAIN or one address, over TCP.", host)
		}
	}
}

// checkCredentials warns of a credential's host that nothing allows, which is most likely mistyped.
func (l *loader) checkCredentials() {
	warned := map[Address]bool{}
	for _, r := range l.config.Resources {
		s := r.Spec.Sandbox
		if s == nil || warned[r.Address.Block()] || l.options.Run != nil && r != l.config.OneShot {
			continue
		}
		for _, credential := range s.Credentials {
			for _, host := range credential.Hosts {
				if !s.Network.mayAllow(host) {
					idle := Mistake(r.Where("credential", credential.String()), "Credential for nothing", "No allow rule is for %s. Add one, or correct the host.", host)
					idle.Severity, warned[r.Address.Block()] = hcl.DiagWarning, true
					l.Add(idle)
				}
			}
		}
	}
}

// mayAllow compares hosts, and not ports.
func (c Connectivity) mayAllow(destination Destination) bool {
	host, _ := netrule.Parse(string(destination))
	return c.Hosts[host.Name] != "" || slices.ContainsFunc(c.Allow, func(text Allowed) bool {
		rule, _ := netrule.ParseAllow(string(text))
		return rule.Name == netrule.Anywhere || rule.HasName(host.Name) || host.HasName(rule.Name) || rule.Addresses.Overlaps(host.Addresses)
	})
}

// HasWayOut reports whether the sandbox needs a gateway.
func (s *Sandbox) HasWayOut() bool {
	return len(s.Network.Allow)+len(s.Network.Deny)+len(s.Network.Hosts)+len(s.Credentials) > 0
}

// Sensitive lists the sandbox's secrets, and then its credentials as if they were secrets.
func (s *Sandbox) Sensitive() []Secret {
	all := slices.Clone(s.Secrets)
	for _, c := range s.Credentials {
		all = append(all, Secret{Name: c.Name, FromEnv: c.FromEnv, FromFile: c.FromFile, As: AsCredential, Version: c.Version})
	}
	return all
}

// SetVersions takes the versions from a list that Sensitive has returned.
func (s *Sandbox) SetVersions(sensitive []Secret) {
	count := len(s.Secrets)
	s.Secrets, s.Credentials = sensitive[:count:count], slices.Clone(s.Credentials)
	for i := range s.Credentials {
		s.Credentials[i].Version = sensitive[count+i].Version
	}
}
