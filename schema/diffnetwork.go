package schema

import (
	"net/netip"
	"slices"

	"github.com/sandform/sandform/internal/netrule"
)

// parseRules leaves out what is no rule, which then covers nothing and is covered by nothing.
func parseRules[Text ~string](texts []Text, parse func(string) (netrule.Rule, error)) (rules []netrule.Rule) {
	for _, text := range texts {
		if rule, err := parse(string(text)); err == nil {
			rules = append(rules, rule)
		}
	}
	return rules
}

func allowExcess(x, y *Sandbox) excess {
	allowed, denied := parseRules(y.Network.Allow, netrule.ParseAllow), parseRules(x.Network.Deny, netrule.Parse)
	return func(entry string) bool {
		rule, err := netrule.ParseAllow(entry)
		return slices.Contains(x.Network.Allow, Allowed(entry)) && (err != nil || !rule.Granted(allowed) && !rule.Matched(denied))
	}
}

// denyExcess counts a dropped rule even while nothing allows its hosts, as it would have stopped a later grant.
func denyExcess(x, y *Sandbox) excess {
	denied := parseRules(x.Network.Deny, netrule.Parse)
	return func(entry string) bool {
		rule, err := netrule.Parse(entry)
		return slices.Contains(y.Network.Deny, Destination(entry)) && (err != nil || !rule.Matched(denied))
	}
}

// pinExcess is true where the name leads somewhere: an allowed name goes elsewhere with a pin, and without it.
func pinExcess(x, _ *Sandbox) excess {
	allowed := parseRules(x.Network.Allow, netrule.ParseAllow)
	return func(name string) bool {
		pinned, _ := netip.ParseAddr(x.Network.Hosts[name])
		return slices.ContainsFunc(allowed, func(rule netrule.Rule) bool { return rule.HasName(name) || rule.Addresses.Contains(pinned) })
	}
}

func credentialExcess(x, y *Sandbox) excess {
	return func(entry string) bool {
		spelled := func(c Credential) bool { return c.String() == entry }
		if at := slices.IndexFunc(x.Credentials, spelled); at >= 0 {
			return !slices.ContainsFunc(y.Credentials, x.Credentials[at].within)
		}
		// No pass_env takes a credential's variables, so dropping one may hand the sandbox its value.
		dropped := y.Credentials[slices.IndexFunc(y.Credentials, spelled)]
		return x.isPassed(dropped.Name) || dropped.FromEnv != "" && x.isPassed(dropped.FromEnv)
	}
}

func (s *Sandbox) isPassed(name string) bool {
	return slices.ContainsFunc(s.PassEnv, func(pattern string) bool { return nameCovers(pattern, name) }) &&
		!slices.ContainsFunc(s.Credentials, func(c Credential) bool { return name == c.Name || name == c.FromEnv })
}

func (c Credential) within(outer Credential) bool {
	hosts := parseRules(outer.Hosts, netrule.Parse)
	return c.Name == outer.Name && c.FromEnv == outer.FromEnv && c.FromFile == outer.FromFile && !slices.ContainsFunc(c.Hosts, func(host Destination) bool {
		rule, err := netrule.Parse(string(host))
		return err != nil || !rule.Matched(hosts)
	})
}

// covers is true of the same ports on every address.
func (p Port) covers(inner Port) bool {
	host, inside, _ := p.Split()
	_, innerInside, _ := inner.Split()
	return host.Addr().IsUnspecified() && p.Collides(inner) && inside == innerInside
}
