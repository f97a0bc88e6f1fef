package netrule

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/sandform/sandform/internal/seeded"
)

func TestSpellings(t *testing.T) {
	for written, want := range map[string]string{
		"Example.COM.:0443/TCP": "example.com:443", "*.example.com:1-65535": "*.example.com:*", "localhost:80": "127.0.0.1:80",
		"10.0.0.0/8:53/udp": "10.0.0.0/8:53/udp", "10.0.0.1/32:7-7": "10.0.0.1:7", "[2001:DB8::/32]:8-9": "[2001:db8::/32]:8-9",
		"[::ffff:192.0.2.1]:1": "192.0.2.1:1", "*": "*", "*:*": "*:*",
		"example.com": `write "example.com:443"`, "https://example.com": "is a URL", "2001:db8::1:443": "in brackets", "a.test:0": "from 1 to 65535",
		"a.test:9-8": "from 1 to 65535", "a.test:": "from 1 to 65535", "10.0.0.1/8:1": "starts at 10.0.0.0/8", "a.*.test:1": "a host is", "1.2.3:1": "a host is",
		"bücher.test:1": "xn--", "a.test:1,b.test:1": "by itself", "0.0.0.0:80": "no one host's", "[fe80::1%eth0]:1": "no zone", "": "a host is",
	} {
		rule, err := ParseAllow(written)
		if err == nil && rule.Allow() != want || err != nil && (!strings.Contains(err.Error(), want) || !strings.Contains(want, " ") && want != "xn--") {
			t.Errorf("%q gives %q and %v, not %q", written, rule.Allow(), err, want)
		}
	}
}

func TestASpellingReadsBackAsTheSameRule(t *testing.T) {
	hosts := rapid.SampledFrom([]string{"a.test", "*.A.test.", "*", "192.0.2.1", "192.0.2.0/24", "[::1]", "::1", "[fd00::/8]", "fd00::/8", "[", "]", "localhost"})
	rapid.Check(t, func(t *rapid.T) {
		text := hosts.Draw(t, "host") + rapid.StringMatching(`(:(\*|[0-9]{1,5}(-[0-9]{1,5})?))?(/udp|/tcp)?`).Draw(t, "rest")
		if rule, err := ParseAllow(text); err == nil {
			if again, err := ParseAllow(rule.Allow()); err != nil || again != rule {
				t.Fatalf("%q is spelled %q, which gives %v and %v", text, rule.Allow(), again, err)
			}
		}
		if rule, err := Parse(text); err == nil {
			if again, err := Parse(rule.String()); err != nil || again != rule {
				t.Fatalf("%q is spelled %q, which gives %v and %v", text, rule, again, err)
			}
		}
	})
}
