package kube

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"

	"github.com/sandform/sandform/internal/netrule"
	_ "github.com/sandform/sandform/internal/seeded"
	"github.com/sandform/sandform/schema"
)

func TestNamesAreValidAndDistinct(t *testing.T) {
	names := rapid.StringMatching(`[aAb0._-]{1,4}(x{50,70}[ab])?`)
	rapid.Check(t, func(t *rapid.T) {
		one, other := names.Draw(t, "one"), names.Draw(t, "other")
		if faults := validation.IsDNS1035Label(dnsName(one) + "-" + nonce()); faults != nil {
			t.Fatal(faults)
		}
		if one != other && dnsName(one) == dnsName(other) {
			t.Fatalf("both are %s", dnsName(one))
		}
	})
}

func TestSizesAreSpelledAsTheServerSpellsThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.Int64Range(1, 5000).Draw(t, "count") * rapid.SampledFrom([]int64{1, 1e3, 1e6, 1e9, 1 << 10, 1 << 20, 1 << 30}).Draw(t, "unit")
		written := quantityOf(schema.Bytes(size)).String()
		if read := resource.MustParse(written); read.String() != written || read.Value() != size {
			t.Fatalf("%d is written %s, and comes back as %s", size, written, &read)
		}
	})
}

func TestRulesThatOpenTheAPIServer(t *testing.T) {
	for _, test := range []struct {
		allow  schema.Allowed
		server string
		want   bool
	}{
		{"*", "10.0.0.1:6443", false}, {"*", "34.1.2.3:443", true}, {"*:80", "34.1.2.3:443", false},
		{"10.0.0.0/8:*", "10.0.0.1:6443", true}, {"10.0.0.0/8:*", "10.9.0.1:6443", false}, {"10.0.0.1:6443/udp", "10.0.0.1:6443", false},
		{"10.0.0.0/8:443", "master.internal:443", true}, {"*", "master.internal:443", false},
	} {
		if mayReach(schema.Connectivity{Allow: []schema.Allowed{test.allow}, Deny: []schema.Destination{"10.9.0.0/16"}}, test.server) != test.want {
			t.Errorf("%+v does not hold", test)
		}
	}
}

// permits reads egress rules as the NetworkPolicy API defines them.
func permits(t *rapid.T, rules []policyRule, address netip.Addr, port uint16, protocol string) (permitted bool) {
	for _, rule := range rules {
		block, ports := rule.To[0].IPBlock, rule.Ports[0]
		if block == nil {
			continue
		}
		whole := netip.MustParsePrefix(block.CIDR)
		open := whole.Contains(address) && ports.Protocol == protocol && (ports.Port == 0 || ports.Port <= port && port <= max(ports.Port, ports.EndPort))
		for _, text := range block.Except {
			except := netip.MustParsePrefix(text)
			if !whole.Contains(except.Addr()) || except.Bits() <= whole.Bits() {
				t.Fatalf("the server would refuse %s except %s", whole, except)
			}
			open = open && !except.Contains(address)
		}
		permitted = permitted || open
	}
	return permitted
}

func TestPoliciesAllowWhatTheRulesDo(t *testing.T) {
	rules := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom([]string{"*", "0.0.0.0/0", "10.0.0.0/8", "10.1.0.0/16", "10.1.2.3", "8.8.8.8", "169.254.0.0/16", "[2600::/16]"}).Draw(t, "host") +
			rapid.SampledFrom([]string{":*", ":53", ":80", ":50-80", ":80-90", ":65535"}).Draw(t, "ports") +
			rapid.SampledFrom([]string{"", "/tcp", "/udp"}).Draw(t, "protocol")
	}), 0, 4)
	rapid.Check(t, func(t *rapid.T) {
		var network schema.Connectivity
		for _, rule := range rules.Draw(t, "allow") {
			network.Allow = append(network.Allow, schema.Allowed(rule))
		}
		for _, rule := range rules.Draw(t, "deny") {
			network.Deny = append(network.Deny, schema.Destination(rule))
		}
		policy, allow, deny := egressRules(network), parseRules(network.Allow, netrule.ParseAllow), parseRules(network.Deny, netrule.Parse)
		for _, host := range strings.Fields("10.1.2.3 10.1.9.9 10.9.9.9 8.8.8.8 1.1.1.1 169.254.7.7 192.168.0.1 [2600::1] [fd00::1]") {
			for _, port := range []uint16{1, 49, 50, 53, 54, 80, 81, 90, 91, 65535} {
				for _, protocol := range []string{"TCP", "UDP"} {
					target, _ := netrule.Parse(fmt.Sprintf("%s:%d/%s", host, port, protocol))
					want := target.Granted(allow) && !target.Matched(deny)
					if got := permits(t, policy, target.Addresses.Addr(), port, protocol); got != want {
						t.Fatalf("%s is permitted: %v", target, got)
					}
				}
			}
		}
	})
}

func TestComparisonTellsDefaultsFromChanges(t *testing.T) {
	written := json.RawMessage(`{"a": 1, "list": [{"name": "x"}], "gone": true}`)
	found := json.RawMessage(`{"a": 2, "list": [{"name": "x", "dnsPolicy": "ClusterFirst", "new": {"deep": true}}, {"name": "y", "key": "private"}],
		"schedulerName": "other", "selector": {}, "nodeName": "n"}`)
	want := map[string]string{"a": "2", "gone": absent, "list[0].new.deep": "true", "list[1]": "y", "schedulerName": "other", "selector": "{}"}
	if diff := cmp.Diff(want, compareSpec(written, found, podsOwn)); diff != "" {
		t.Error(diff)
	}
}

// The other architecture's is run too where QEMU is installed.
func TestJoiner(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it is a Linux program")
	}
	for arch, emulator := range map[string]string{"amd64": "qemu-x86_64", "arm64": "qemu-aarch64"} {
		dir := t.TempDir()
		start := []string{filepath.Join(dir, "join"), "whole"}
		if _, err := exec.LookPath(emulator); arch != runtime.GOARCH && err != nil {
			continue
		} else if arch != runtime.GOARCH {
			start = slices.Insert(start, 0, emulator)
		}
		program, err := joiner(arch)
		large := bytes.Repeat([]byte("0123456"), partSize/3)
		for name, data := range map[string][]byte{"join": program, "large": large, "empty": nil, "small": []byte("end")} {
			err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), data, 0o700))
		}
		if err != nil {
			t.Fatal(err)
		}
		join := func(parts ...string) int {
			command := exec.Command(start[0], slices.Concat(start[1:], parts)...)
			command.Dir = dir
			_ = command.Run()
			return command.ProcessState.ExitCode()
		}
		const noSuchFile = 2
		if code := join("large", "large", "missing"); code != noSuchFile {
			t.Errorf("%s: a missing part gives %d", arch, code)
		}
		code := join("large", "empty", "small")
		if whole, _ := os.ReadFile(filepath.Join(dir, "whole")); code != 0 || !bytes.Equal(whole, append(large, "end"...)) {
			t.Errorf("%s: it exited with %d and wrote %d bytes", arch, code, len(whole))
		}
	}
}

func TestDNSTakesARule(t *testing.T) {
	for _, test := range []struct{ allow, deny, want string }{
		{"10.0.0.0/8:*", "", ""},
		{"kube-dns.kube-system:53", "10.0.0.0/8", "UDP TCP"},
		{"*:443", "*:80", "UDP TCP"},
		{"*", "*:53/udp", "TCP"},
		{"*", "*:53", ""},
		{"*", "kube-dns.kube-system", ""},
	} {
		network := schema.Connectivity{Allow: []schema.Allowed{schema.Allowed(test.allow)}}
		if test.deny != "" {
			network.Deny = []schema.Destination{schema.Destination(test.deny)}
		}
		var open []string
		for _, rule := range egressRules(network) {
			if rule.To[0].IPBlock != nil {
				continue
			} else if len(rule.Ports) == 0 {
				open = append(open, "everything")
			}
			for _, port := range rule.Ports {
				open = append(open, port.Protocol)
			}
		}
		if got := strings.Join(open, " "); got != test.want {
			t.Errorf("%+v opens %q", test, got)
		}
	}
}
