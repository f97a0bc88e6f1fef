package egress

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sandform/sandform/internal/netrule"
	_ "github.com/sandform/sandform/internal/seeded"
)

// Nothing here connects: these are the decisions alone.

func policyOf(t rapid.TB, rules Rules) *policy {
	p, err := rules.parse()
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestNoNameAndNoWildcardLeadsToANearAddress(t *testing.T) {
	p := policyOf(t, Rules{Allow: []string{"*", "a.test:443"}})
	named := target{name: "a.test", port: 443, protocol: netrule.TCP}
	for open, addresses := range map[bool]string{
		true: "1.1.1.1 172.32.0.1 100.128.0.1 2606:4700::1 64:ff9b::101:101 2002:101:101::1",
		false: `127.0.0.1 127.9.9.9 ::1 0.0.0.0 0.1.2.3 :: 10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 fe80::1 fd00:ec2::254 fec0::1
			100.100.100.200 168.63.129.16 192.0.0.192 198.18.0.1 224.0.0.1 ff02::1 255.255.255.255 240.0.0.1 ::ffff:10.0.0.1 ::10.0.0.1
			64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1::1 2001::1`,
	} {
		for text := range strings.FieldsSeq(addresses) {
			address := netip.MustParseAddr(text)
			if byName, direct := p.judgeAt(named, address), p.judge(named.at(address)); (byName == nil) != open || (direct == nil) != open {
				t.Errorf("%s: by name %v, and directly %v", text, byName, direct)
			}
		}
	}
}

func TestWhatOpensANearAddress(t *testing.T) {
	for _, c := range []struct {
		allow, deny, pinned, address string
		open                         bool
	}{
		{allow: "10.0.0.0/8:443", address: "10.0.0.1", open: true},
		{allow: "10.0.0.0/8:80", address: "10.0.0.1"},
		{allow: "10.0.0.0/8:443/udp", address: "10.0.0.1"},
		{allow: "10.0.0.0/8:443", deny: "10.0.0.1", address: "10.0.0.1"},
		{allow: "0.0.0.0/0:*", address: "169.254.169.254"},
		{allow: "0.0.0.0/0:*", address: "127.0.0.1"},
		{allow: "[::/0]:*", address: "::1"},
		{allow: "[::/0]:*", address: "fe80::1"},
		{allow: "169.254.0.0/16:443", address: "169.254.169.254", open: true},
		{pinned: "10.0.0.1", address: "10.0.0.1", open: true},
		{pinned: "10.0.0.1", address: "10.0.0.2"},
		{pinned: "10.0.0.1", deny: "10.0.0.0/8", address: "10.0.0.1"},
		{deny: "1.1.1.0/24", address: "1.1.1.1"},
		{deny: "1.1.1.0/24", address: "64:ff9b::101:101"},
	} {
		rules := Rules{Allow: append(strings.Fields(c.allow), "a.test:443"), Deny: strings.Fields(c.deny)}
		if c.pinned != "" {
			rules.Hosts = map[string]string{"a.test": c.pinned}
		}
		if err := policyOf(t, rules).judgeAt(target{name: "a.test", port: 443, protocol: netrule.TCP}, netip.MustParseAddr(c.address)); (err == nil) != c.open {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestWildcardsStopAtLabels(t *testing.T) {
	p := policyOf(t, Rules{Allow: []string{"*.a.test:1"}})
	for name, open := range map[string]bool{
		"b.a.test": true, "c.b.a.test": true, "a.test": false, "ba.test": false, "b.a.test.evil": false, "b\n.a.test": false,
	} {
		if err := p.judgeLookup(name); (err == nil) != open {
			t.Errorf("%q: %v", name, err)
		}
	}
}

func TestRulesAgree(t *testing.T) {
	const lastPort = 6
	rule := rapid.Custom(func(t *rapid.T) string {
		host := rapid.SampledFrom([]string{"a.test", "b.a.test", "*.a.test", "*.test", "*", "10.0.0.0/8", "10.0.0.1"}).Draw(t, "host")
		low := rapid.IntRange(1, lastPort).Draw(t, "low")
		return fmt.Sprint(host, ":", low, "-", rapid.IntRange(low, lastPort).Draw(t, "high"),
			rapid.SampledFrom([]string{"", "/udp", "/tcp"}).Draw(t, "protocol"))
	})
	rapid.Check(t, func(t *rapid.T) {
		rules := Rules{Allow: rapid.SliceOfN(rule, 0, 4).Draw(t, "allow"), Deny: rapid.SliceOfN(rule, 0, 3).Draw(t, "deny")}
		if rapid.Bool().Draw(t, "pinned") {
			rules.Hosts = map[string]string{"a.test": "10.0.0.1"}
		}
		p, name, reachable := policyOf(t, rules), rapid.SampledFrom([]string{"a.test", "b.a.test"}).Draw(t, "name"), false
		for port := range uint16(2 * lastPort) {
			asked := target{name: name, port: port/2 + 1, protocol: netrule.Protocol(port%2 + 1)}
			refused, _ := p.judge(asked).(*refusal) //nolint:errorlint // it is never wrapped here
			if reachable = reachable || refused == nil; refused != nil && refused.remedy != "" {
				mended := rules
				if mended.Allow = append([]string{refused.remedy}, rules.Allow...); policyOf(t, mended).judge(asked) != nil {
					t.Fatalf("%q does not allow %v", refused.remedy, asked)
				}
			}
		}
		if err := p.judgeLookup(name); (err == nil) != reachable {
			t.Fatalf("the lookup gives %v, though reachable is %v", err, reachable)
		}
	})
}

func TestTheLogIsBoundedAndKeepsWhatCameFirst(t *testing.T) {
	path := t.TempDir() + "/log"
	log := OpenLog("")
	for i := range 3 * mostEntries {
		log.note(fmt.Sprint(i), "", &refusal{})
		log.note("0", "", &refusal{})
	}
	log.path = path
	log.Save()
	counts := map[string]int{}
	for _, entry := range OpenLog(path).Entries() {
		counts[entry.Target] = entry.Count
	}
	if len(counts) != mostEntries+1 || counts["0"] != 3*mostEntries+1 || counts["(others)"] != 2*mostEntries {
		t.Errorf("%d entries, %d of the first, and %d others", len(counts), counts["0"], counts["(others)"])
	}
}
