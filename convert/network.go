package convert

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/sandform/sandform/internal/netrule"
)

// inbound is the ports of a DENY for what comes in.
type inbound struct {
	line
	ports netrule.Rule
}

// has takes PORT/PROTOCOL.
func (i inbound) has(port string) bool {
	rule, _ := netrule.Parse("*:" + port)
	return i.ports.HasPort(rule.Low, rule.Protocol)
}

// net converts ACTION|PROTOCOLS|HOSTS|PORTS|DIRECTION.
func (c *converter) net(l line) error {
	fields := strings.Split(strings.ToLower(strings.ReplaceAll(withDefaults(l.value), " ", "")), "|")
	if len(fields) != 5 || !slices.Contains([]string{"allow", "deny"}, fields[0]) || !slices.Contains([]string{"in", "out", "*"}, fields[4]) {
		return errors.New("write net=ALLOW or DENY|PROTOCOL|HOSTS|PORTS|IN or OUT, where each variable has a default")
	}
	protocols := strings.Split(fields[1], ",")
	if fields[1] == "*" || fields[1] == "any" {
		protocols = []string{"tcp", "udp"}
	}
	var rules []netrule.Rule
	for host := range strings.SplitSeq(fields[2], ",") {
		for ports := range strings.SplitSeq(fields[3], ",") {
			for _, protocol := range protocols {
				if protocol != "tcp" && protocol != "udp" {
					return errors.New("the protocol is tcp, udp or *")
				} else if ports == "0" { // any free port, which nobody outside could know
					continue
				}
				rule, err := netrule.Parse(hostRule(host) + ":" + ports + "/" + protocol)
				if err != nil {
					return err
				}
				rules = append(rules, rule)
			}
		}
	}
	for _, rule := range rules {
		if fields[4] != "in" && (fields[0] == "deny" || !l.included()) {
			c.outward(l, rule, fields[0] == "allow")
		}
		if fields[4] != "out" {
			c.inward(l, rule, fields[0] == "allow")
		}
		l.comments = nil
	}
	c.notes = slices.Compact(c.notes)
	return nil
}

func hostRule(host string) string {
	if prefix, err := netip.ParsePrefix(host); err == nil {
		host = prefix.Masked().String()
	} else if host == "ip6-localhost" || host == "ip6-loopback" {
		host = "::1"
	}
	if strings.Contains(host, ":") {
		return "[" + host + "]"
	}
	return host
}

func (c *converter) outward(l line, rule netrule.Rule, allows bool) {
	_, unusable := netrule.ParseAllow(rule.Allow())
	switch {
	case !allows:
		if c.add("deny", l, "", quote(rule.String())); netrule.IsName(rule.Name) {
			c.notes = append(c.notes, fmt.Sprintf("%s: it now denies the name; deny its addresses too if a rule allows them", l))
		}
	case unusable != nil:
		c.keep(l, "that is no one host's address")
	case rule.Addresses.Bits() == 0 && rule.Addresses.Addr().Is4(): // a range alone would let no name resolve
		c.add("allow", l, "", quote(rule.Allow()))
		rule.Name, rule.Addresses = netrule.Anywhere, netip.Prefix{}
		c.add("allow", l, "", quote(rule.Allow()))
		rule.Name, rule.Addresses = "", netip.MustParsePrefix("::/0")
		c.add("deny", line{}, "", quote(rule.String()))
	default:
		c.add("allow", l, "", quote(rule.Allow()))
	}
}

func (c *converter) inward(l line, rule netrule.Rule, allows bool) {
	address := rule.Addresses.Addr()
	switch {
	case !allows:
		c.closed = append(c.closed, inbound{l, rule})
	case rule.Low != rule.High || rule.Low < 1024:
		c.keep(l, "a sandbox may listen anywhere inside; publish the ports that the host should reach")
	case address.IsLoopback() || address.IsUnspecified() || rule.Name == netrule.Anywhere:
		host := "127.0.0.1"
		if address.Is6() {
			host = "[::1]"
		}
		c.add("publish", l, fmt.Sprint(rule.Low, "/", rule.Protocol), quote(fmt.Sprintf("%s:%d:%[2]d/%s", host, rule.Low, rule.Protocol)))
	default:
		c.keep(l, "publish it yourself, on the address that you mean")
	}
}
