package netrule

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
)

// Matched reports whether others, between them, match all that the rule matches. It is for rules such as deny's, where * is every host.
func (r Rule) Matched(others []Rule) bool {
	return r.portsIn(others, func(other Rule) bool { return other.Name == Anywhere || other.hasHosts(r) })
}

// Granted reports whether the allow rules others, between them, grant all that this one does.
func (r Rule) Granted(others []Rule) bool {
	return r.portsIn(others, func(other Rule) bool {
		switch {
		case r.namesResolver() && !other.namesResolver(), r.opensNear() && !other.opensNear():
			return false
		case other.Name == Anywhere && r.Name == "":
			return isPublic(r.Addresses)
		}
		return other.hasHosts(r)
	})
}

func (r Rule) hasHosts(inner Rule) bool {
	if inner.Name != "" {
		return r.HasName(inner.Name) // a wildcard's star passes for a label
	}
	return r.Addresses.Contains(inner.Addresses.Addr()) && r.Addresses.Bits() <= inner.Addresses.Bits()
}

// namesResolver is true of the only rules through which the gateway passes DNS.
func (r Rule) namesResolver() bool { return r.Low == 53 && r.High == 53 && r.Name != Anywhere }

// opensNear is true of the only rules that reach this machine or its link.
func (r Rule) opensNear() bool {
	first := r.Addresses.Addr()
	return (first.IsLoopback() || first.IsLinkLocalUnicast()) && r.Addresses.Bits() >= 8
}

const notPublic = `0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16/32 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24
	192.168.0.0/16 198.18.0.0/15 224.0.0.0/3 ::/3 2001::/32 2002::/16 4000::/2 8000::/1`

// isPublic reports whether a whole range is surely of the public internet.
func isPublic(addresses netip.Prefix) bool {
	return !slices.ContainsFunc(strings.Fields(notPublic), func(text string) bool { return netip.MustParsePrefix(text).Overlaps(addresses) })
}

// portsIn reports whether the rules that count leave none of this one's ports out.
func (r Rule) portsIn(rules []Rule, counts func(Rule) bool) bool {
	var counted []Rule
	for _, other := range rules {
		if other.Low <= r.High && r.Low <= other.High && counts(other) {
			counted = append(counted, other)
		}
	}
	slices.SortFunc(counted, func(a, b Rule) int { return cmp.Compare(a.Low, b.Low) })
	for _, protocol := range []Protocol{TCP, UDP} {
		next := int(r.Low)
		for _, other := range counted {
			if other.Protocol&protocol != 0 && int(other.Low) <= next {
				next = max(next, int(other.High)+1)
			}
		}
		if r.Protocol&protocol != 0 && next <= int(r.High) {
			return false
		}
	}
	return true
}
