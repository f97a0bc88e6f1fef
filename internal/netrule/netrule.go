// Package netrule is the grammar of network rules. The language checks them with it, and the
// gateway, which is built without the language, matches with it. It imports nothing of ours.
package netrule

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strconv"
	"strings"
)

// Protocol is a set of transport protocols.
type Protocol int

// The protocols.
const (
	TCP Protocol = 1 << iota
	UDP
	Both = TCP | UDP
)

func (p Protocol) String() string { return [...]string{TCP: "tcp", UDP: "udp", Both: ""}[p] }

// Anywhere is the host that stands for every name and every public address.
const Anywhere = "*"

// Rule is some ports of some hosts. Exactly one of Name and Addresses is set.
type Rule struct {
	Name      string // a name, *.DOMAIN or Anywhere
	Addresses netip.Prefix
	Low, High uint16
	Protocol  Protocol
}

// ParseAllow reads a rule that grants, which needs a port and is for TCP unless it says otherwise.
func ParseAllow(text string) (Rule, error) {
	if strings.TrimSpace(text) == Anywhere {
		return Parse(text)
	}
	rule, hasPort, err := parse(text, TCP)
	if err == nil && !hasPort {
		rule.Low, rule.High = 443, 443
		err = fmt.Errorf("%q has no port; write %q, or * for every port", text, rule.Allow())
	}
	if first := rule.Addresses.Addr(); err == nil && (first.IsMulticast() || first.IsUnspecified() && rule.Addresses.IsSingleIP()) {
		err = fmt.Errorf(`%q is no one host's address; the public internet is "*"`, text)
	}
	return rule, err
}

// Parse reads a rule that is for every port and both protocols unless it says otherwise.
func Parse(text string) (Rule, error) {
	rule, _, err := parse(text, Both)
	return rule, err
}

func parse(text string, protocol Protocol) (rule Rule, hasPort bool, err error) {
	rest := strings.ToLower(strings.TrimSpace(text))
	rule = Rule{Low: 1, High: math.MaxUint16, Protocol: protocol}
	if strings.Contains(rest, "://") {
		return rule, false, fmt.Errorf(`%q is a URL; write its host and port, such as "example.com:443"`, text)
	}
	if strings.ContainsAny(rest, ", ") {
		return rule, false, fmt.Errorf("%q has a comma or a space; give each rule by itself", text)
	}
	for _, named := range []Protocol{TCP, UDP} {
		if before, found := strings.CutSuffix(rest, "/"+named.String()); found {
			rest, rule.Protocol = before, named
			break
		}
	}
	host, ports := rest, ""
	if inside, after, closed := strings.Cut(rest, "]"); closed && rest[0] == '[' && (after == "" || after[0] == ':') {
		host, ports, hasPort = inside[1:], strings.TrimPrefix(after, ":"), after != ""
	} else if strings.Count(rest, ":") == 1 {
		host, ports, hasPort = strings.Cut(rest, ":")
	} else if strings.Contains(rest, ":") && (protocol == TCP || !isAddress(rest)) { // its last part could be a port
		return rule, false, fmt.Errorf(`%q is not a host and a port; put an IPv6 address in brackets, as in "[2001:db8::1]:443"`, text)
	}
	if err = rule.setHost(host); err == nil && hasPort && ports != "*" {
		err = rule.setPorts(ports)
	}
	if err != nil {
		err = fmt.Errorf("%q is not a network rule: %w", text, err)
	}
	return rule, hasPort, err
}

func isAddress(text string) bool {
	address, _, _ := strings.Cut(text, "/")
	_, err := netip.ParseAddr(address)
	return err == nil
}

func (r *Rule) setHost(host string) (err error) {
	if host = strings.TrimSuffix(host, "."); host == "localhost" { // a sandbox never asks for that name
		host = "127.0.0.1"
	}
	switch address, _ := netip.ParseAddr(host); {
	case address.IsValid() && address.Zone() == "":
		r.Addresses = netip.PrefixFrom(address.Unmap(), address.Unmap().BitLen())
	case isAddress(host):
		if r.Addresses, err = netip.ParsePrefix(host); err != nil || r.Addresses.Addr().Is4In6() {
			return errors.New(`write a range of addresses such as "10.1.0.0/16", with no zone`)
		}
		if r.Addresses != r.Addresses.Masked() {
			return fmt.Errorf("that range starts at %s; write that, or the one address", r.Addresses.Masked())
		}
	case host == Anywhere || IsName(strings.TrimPrefix(host, "*.")):
		r.Name = host
	default:
		return errors.New("a host is a name of ASCII letters, digits, - and _ (xn-- for any other), *.DOMAIN, an address or a range, with no path")
	}
	return nil
}

func (r *Rule) setPorts(ports string) error {
	first, last, isRange := strings.Cut(ports, "-")
	if !isRange {
		last = first
	}
	low, lowErr := strconv.ParseUint(first, 10, 16)
	high, highErr := strconv.ParseUint(last, 10, 16)
	if lowErr != nil || highErr != nil || low == 0 || low > high {
		return errors.New("a port is a number from 1 to 65535, a range such as 8000-8100, or *; /udp may follow")
	}
	r.Low, r.High = uint16(low), uint16(high)
	return nil
}

// IsName reports whether text is a host name in lower case. One that ends in a number would be read as an address.
func IsName(text string) bool {
	for label := range strings.SplitSeq(text, ".") {
		if label == "" || len(label) > 63 || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return false
		}
	}
	return len(text) <= 253 && strings.Trim(text[strings.LastIndexByte(text, '.')+1:], "0123456789") != ""
}

// CleanName puts a name in the form in which rules have it.
func CleanName(name string) string {
	return strings.TrimSuffix(strings.Map(func(r rune) rune { // not ToLower, which makes ASCII of some other letters
		if r >= 'A' && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, name), ".")
}

// Allow spells the rule for ParseAllow.
func (r Rule) Allow() string { return r.spell(TCP) }

// String spells the rule for Parse.
func (r Rule) String() string { return r.spell(Both) }

func (r Rule) spell(unsaid Protocol) string {
	text := r.Name
	if r.Addresses.IsSingleIP() {
		text = r.Addresses.Addr().String()
	} else if r.Addresses.IsValid() {
		text = r.Addresses.String()
	}
	if r.Addresses.Addr().Is6() {
		text = "[" + text + "]"
	}
	switch everyPort := r.Low == 1 && r.High == math.MaxUint16; {
	case everyPort && unsaid == TCP && r.Protocol != Both:
		text += ":*"
	case r.Low == r.High:
		text += fmt.Sprint(":", r.Low)
	case !everyPort:
		text += fmt.Sprint(":", r.Low, "-", r.High)
	}
	if r.Protocol != unsaid && r.Protocol != Both {
		text += "/" + r.Protocol.String()
	}
	return text
}

// HasName reports whether the rule is for a name. *.DOMAIN is for every name below DOMAIN.
func (r Rule) HasName(name string) bool {
	suffix, wild := strings.CutPrefix(r.Name, "*")
	return name != "" && (name == r.Name || wild && strings.HasSuffix(name, suffix))
}

// HasPort reports whether the rule is for a port of one protocol.
func (r Rule) HasPort(port uint16, protocol Protocol) bool {
	return r.Low <= port && port <= r.High && r.Protocol&protocol != 0
}
