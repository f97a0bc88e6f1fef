package egress

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/sandform/sandform/internal/netrule"
)

// Rules are a sandbox's, as the language spells them.
type Rules struct {
	Allow []string          `json:"allow,omitempty"`
	Deny  []string          `json:"deny,omitempty"`
	Hosts map[string]string `json:"hosts,omitempty"`
}

// policy is Rules, parsed. Its methods decide, and reach nothing.
type policy struct {
	allow, deny []netrule.Rule
	hosts       map[string]netip.Addr
}

func (r Rules) parse() (*policy, error) {
	allow, allowErr := parseAll(r.Allow, netrule.ParseAllow)
	deny, denyErr := parseAll(r.Deny, netrule.Parse)
	p, err := &policy{allow, deny, map[string]netip.Addr{}}, errors.Join(allowErr, denyErr)
	for name, text := range r.Hosts {
		address, failure := netip.ParseAddr(text)
		p.hosts[name], err = address.Unmap(), errors.Join(err, failure)
	}
	return p, err
}

func parseAll(texts []string, parse func(string) (netrule.Rule, error)) (rules []netrule.Rule, err error) {
	for _, text := range texts {
		rule, failure := parse(text)
		rules, err = append(rules, rule), errors.Join(err, failure)
	}
	return rules, err
}

// target is where the sandbox asks to go: a name or an address, and a port.
type target struct {
	name     string
	address  netip.Addr
	port     uint16
	protocol netrule.Protocol
}

func (t target) host() string {
	if t.name != "" {
		return t.name
	}
	return t.address.String()
}

// rule returns the narrowest rule that is for the target.
func (t target) rule() netrule.Rule {
	return netrule.Rule{Name: t.name, Addresses: netip.PrefixFrom(t.address, t.address.BitLen()), Low: t.port, High: t.port, Protocol: t.protocol}
}

// at returns the same port of an address.
func (t target) at(address netip.Addr) target {
	return target{address: address, port: t.port, protocol: t.protocol}
}

// refusal is why the rules keep the sandbox from something.
type refusal struct {
	reason string
	remedy string // a rule that would allow it, if one can
}

func (r *refusal) Error() string { return r.reason }

const noRule = "no rule allows it"

// denial returns the refusal of the deny rule that is for the target, or nil.
func (p *policy) denial(t target) error {
	for _, rule := range p.deny {
		isFor := rule.HasName(t.name) || rule.Addresses.Contains(t.address) || rule.Addresses.Contains(embedded(t.address)) || rule.Name == netrule.Anywhere
		if isFor && rule.HasPort(t.port, t.protocol) {
			return &refusal{reason: fmt.Sprintf("deny has %q", rule)}
		}
	}
	return nil
}

// judge decides on what the sandbox asks for. A name must then be judged at its address.
func (p *policy) judge(t target) error {
	if t.name == "" && scopeOf(t.address) == unusable {
		return &refusal{reason: "that is not one host's address"}
	}
	if err := p.denial(t); err != nil {
		return err
	}
	if !slices.ContainsFunc(p.allow, func(rule netrule.Rule) bool {
		return rule.HasPort(t.port, t.protocol) && (rule.HasName(t.name) || t.name == "" && opens(rule, t.address))
	}) && !p.opensPinned(t) {
		return &refusal{noRule, t.rule().Allow()}
	}
	return nil
}

// opensPinned lets a name in hosts be used wherever its address may be.
func (p *policy) opensPinned(t target) bool {
	pinned, isPinned := p.hosts[t.name]
	return isPinned && p.judge(t.at(pinned)) == nil
}

// opens leaves this machine and its link out of a range that is not wholly theirs.
func opens(rule netrule.Rule, address netip.Addr) bool {
	switch scope := scopeOf(address); {
	case rule.Name == netrule.Anywhere:
		return scope == public
	case scope == loopback || scope == linkLocal:
		return rule.Addresses.Contains(address) && scopeOf(rule.Addresses.Addr()) == scope && rule.Addresses.Bits() >= 8
	}
	return rule.Addresses.Contains(address)
}

// judgeAt decides on a target at the address that it has led to.
func (p *policy) judgeAt(t target, address netip.Addr) error {
	if err := p.judge(t); err != nil || t.name == "" {
		return err
	}
	pinned, isPinned := p.hosts[t.name]
	switch scope := scopeOf(address); {
	case isPinned && pinned != address:
		return &refusal{reason: "hosts has another address for it"}
	case scope == public || isPinned && scope != unusable:
		return p.denial(t.at(address))
	}
	err := p.judge(t.at(address))
	if refused, _ := errors.AsType[*refusal](err); refused != nil {
		return &refusal{fmt.Sprintf("it leads to the %s address %s, and %s", scopeOf(address), address, refused.reason), refused.remedy}
	}
	return nil
}

// judgeLookup decides whether a name may be looked up: it may if any port of it could be reached.
func (p *policy) judgeLookup(name string) error {
	if !netrule.IsName(name) {
		return &refusal{reason: "that is not a host's name"}
	}
	// The first port that is open is the first of an allow rule's, or the one after a deny rule's last.
	ports := []uint16{}
	pinned := p.hosts[name]
	for _, rule := range p.allow {
		if rule.HasName(name) || rule.Addresses.Contains(pinned) {
			ports = append(ports, rule.Low)
		}
	}
	for _, rule := range p.deny {
		if rule.HasName(name) || rule.Addresses.Contains(pinned) {
			ports = append(ports, rule.High+1)
		}
	}
	for _, port := range ports {
		if p.judge(target{name: name, port: port, protocol: netrule.TCP}) == nil || p.judge(target{name: name, port: port, protocol: netrule.UDP}) == nil {
			return nil
		}
	}
	return p.judge(target{name: name, port: httpsPort, protocol: netrule.TCP}) // a lookup does not say which port is wanted
}

const (
	dnsPort   = 53
	httpsPort = 443
)

// judgeServerName decides on the name that a connection says that it is for.
func (p *policy) judgeServerName(t target, name string) error {
	if name = netrule.CleanName(name); t.name == "" {
		return p.denial(target{name: name, port: t.port, protocol: t.protocol})
	} else if name != t.name {
		return &refusal{reason: fmt.Sprintf("it asked that host for %.253q", name)}
	}
	return nil
}

// readsServerNames reports whether judgeServerName could refuse any.
func (p *policy) readsServerNames(t target) bool {
	return t.name != "" || slices.ContainsFunc(p.deny, func(rule netrule.Rule) bool { return rule.Name != "" })
}

// passesLookups reports whether a rule names a DNS server, whose answers the sandbox then gets.
func (p *policy) passesLookups(t target) bool {
	return slices.ContainsFunc(p.allow, func(rule netrule.Rule) bool {
		return rule.Low == dnsPort && rule.High == dnsPort && rule.Protocol&t.protocol != 0 && rule.Name != netrule.Anywhere &&
			(rule.HasName(t.name) || opens(rule, t.address))
	})
}

// onLoopback returns the rules that give part of the sandbox's loopback over to the host's.
func (p *policy) onLoopback() []netrule.Rule {
	return slices.DeleteFunc(slices.Clone(p.allow), func(rule netrule.Rule) bool { return !rule.Addresses.Addr().IsLoopback() })
}
