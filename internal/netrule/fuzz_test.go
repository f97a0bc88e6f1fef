package netrule

import "testing"

func FuzzRule(f *testing.F) {
	for _, seed := range [][2]string{
		{"a.test:443", "*.test:1-1000"}, {"10.0.0.0/24:53/udp", "10.0.0.0/8"}, {"[2001:db8::/32]:8-9", "*"},
		{"[::ffff:192.0.2.1]:1", "192.0.2.1"}, {"*.a.test.:*", "*.A.test"}, {"localhost:80", "fd00::/8"},
	} {
		f.Add(seed[0], seed[1], uint16(443))
	}
	f.Fuzz(func(t *testing.T, allowed, denied string, port uint16) {
		allow, allowErr := ParseAllow(allowed)
		if allowErr == nil {
			if again, err := ParseAllow(allow.Allow()); err != nil || again != allow {
				t.Fatalf("%+v is spelled %q, which gives %+v and %v", allow, allow.Allow(), again, err)
			}
			if (allow.Name != "") == allow.Addresses.IsValid() || !allow.Granted([]Rule{allow}) {
				t.Fatalf("%+v has no one host, or does not grant itself", allow)
			}
		}
		deny, err := Parse(denied)
		if err != nil {
			return
		}
		if again, err := Parse(deny.String()); err != nil || again != deny {
			t.Fatalf("%+v is spelled %q, which gives %+v and %v", deny, deny, again, err)
		}
		if allowErr != nil || !allow.Matched([]Rule{deny}) {
			return
		}
		for _, protocol := range []Protocol{TCP, UDP} {
			if allow.HasPort(port, protocol) && !deny.HasPort(port, protocol) {
				t.Fatalf("%s is said to cover %s, and lacks %d/%s", deny, allow.Allow(), port, protocol)
			}
		}
		for _, name := range []string{allow.Name, "a" + allow.Name[min(1, len(allow.Name)):]} {
			if allow.HasName(name) && !deny.HasName(name) {
				t.Fatalf("%s is said to cover %s, and lacks %s", deny, allow.Allow(), name)
			}
		}
	})
}
