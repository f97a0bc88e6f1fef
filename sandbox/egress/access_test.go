package egress

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sandform/sandform/internal/netrule"
	"github.com/sandform/sandform/schema"
)

// These hold the access diff to the gateway's decisions. Nothing here connects.

const (
	probedNames     = "a.test b.a.test c.b.a.test b.test other.example"
	probedAddresses = "192.0.2.1 192.0.2.200 198.51.100.1 10.0.0.1 10.9.0.1 127.0.0.1 169.254.0.9 ::1 fe80::1 2001:db8::1 64:ff9b::c000:201 fd00::1"
	ruleHosts       = `a.test b.a.test *.a.test *.b.a.test *.test * 192.0.2.1 192.0.2.0/25 192.0.2.0/24 192.0.0.0/16 10.0.0.1 10.0.0.0/16 10.0.0.0/8
		0.0.0.0/0 127.0.0.1 127.0.0.0/8 126.0.0.0/7 169.254.0.0/16 168.0.0.0/6 [::/0] [::1] [fe80::/10] [2001:db8::/32] [64:ff9b::/96]`
)

// permitted lists all that the gateway would let through, of a small world.
func permitted(t *rapid.T, network schema.Connectivity) map[string]bool {
	rules := Rules{Hosts: network.Hosts}
	for _, rule := range network.Allow {
		rules.Allow = append(rules.Allow, string(rule))
	}
	for _, rule := range network.Deny {
		rules.Deny = append(rules.Deny, string(rule))
	}
	p, open := policyOf(t, rules), map[string]bool{}
	try := func(f *flow) {
		if f.judge(p) == nil {
			open[fmt.Sprint(f.target, f.reached, f.serverName)] = true
		}
	}
	for name := range strings.FieldsSeq(probedNames) {
		if p.judgeLookup(name) == nil {
			open["look up "+name] = true
		}
	}
	for port := uint16(dnsPort - 2); port <= dnsPort+2; port++ {
		for _, protocol := range []netrule.Protocol{netrule.TCP, netrule.UDP} {
			for text := range strings.FieldsSeq(probedAddresses) {
				address := netip.MustParseAddr(text)
				try(&flow{target: target{address: address, port: port, protocol: protocol}})
				for name := range strings.FieldsSeq(probedNames) {
					try(&flow{target: target{name: name, port: port, protocol: protocol}, reached: []netip.Addr{address}})
					try(&flow{target: target{address: address, port: port, protocol: protocol}, serverName: name})
				}
			}
		}
	}
	return open
}

func changeNetwork(t *rapid.T, n schema.Connectivity, hosts []string) schema.Connectivity {
	rule := func() string {
		ports := rapid.SampledFrom([]string{"*", "53", "52", "52-53", "53-54", "54", "52-54"}).Draw(t, "ports")
		return rapid.SampledFrom(hosts).Draw(t, "host") + ":" + ports + rapid.SampledFrom([]string{"", "", "/udp", "/tcp"}).Draw(t, "protocol")
	}
	switch action := rapid.IntRange(0, 7).Draw(t, "action"); {
	case action == 0 && len(n.Allow) > 0:
		n.Allow = n.Allow[1:]
	case action == 1 && len(n.Deny) > 0:
		n.Deny = n.Deny[1:]
	case action == 2:
		n.Deny = append([]schema.Destination{schema.Destination(rule())}, n.Deny...)
	case action == 3:
		n.Hosts = rapid.MapOfN(rapid.SampledFrom([]string{"a.test", "b.test"}),
			rapid.SampledFrom([]string{"10.0.0.1", "192.0.2.1", "127.0.0.1"}), 0, 1).Draw(t, "pins")
	case action == 4:
		n.Allow = append([]schema.Allowed{"*"}, n.Allow...)
	default:
		n.Allow = append([]schema.Allowed{schema.Allowed(rule())}, n.Allow...)
	}
	return n
}

func TestWhatPermitsMoreIsCalledWidening(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		hosts := rapid.SliceOfN(rapid.SampledFrom(strings.Fields(ruleHosts)), 2, 5).Draw(t, "hosts")
		states := []schema.Connectivity{{}}
		for range 8 {
			states = append(states, changeNetwork(t, states[len(states)-1], hosts))
		}
		open := make([]map[string]bool, len(states))
		for i := range states {
			states[i].Allow, states[i].Deny = schema.SortSet(states[i].Allow), schema.SortSet(states[i].Deny)
			open[i] = permitted(t, states[i])
		}
		for i, before := range states {
			for j, after := range states {
				access := schema.Same
				for _, d := range schema.Diff(schema.Spec{Sandbox: &schema.Sandbox{Network: before}}, schema.Spec{Sandbox: &schema.Sandbox{Network: after}}) {
					access = access.And(d.Access)
				}
				for what := range open[j] {
					if access != schema.Widens && !open[i][what] {
						t.Fatalf("%+v to %+v is called %q, but newly permits %s", before, after, access, what)
					}
				}
			}
		}
	})
}

func TestAStarCoversJustThePublicAddresses(t *testing.T) {
	star, _ := netrule.ParseAllow("*")
	check := func(address netip.Addr, exact bool) {
		covered := target{address: address, port: 1, protocol: netrule.TCP}.rule().Granted([]netrule.Rule{star})
		if isPublic := scopeOf(address) == public; covered != isPublic && (covered || exact) {
			t.Fatalf("%s is %s, and covered is %v", address, scopeOf(address), covered)
		}
	}
	for i := range 1 << 16 {
		check(netip.AddrFrom4([4]byte{byte(i >> 8), byte(i), 0, 1}), true)
		check(netip.AddrFrom16([16]byte{byte(i >> 8), byte(i), 15: 1}), false)
	}
	check(netip.MustParseAddr("168.63.129.16"), true)
}
