package convert

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/sandform/sandform/internal/netrule"
)

func (s *service) network() {
	var join []expr
	mode := s.at("network_mode")
	mode.dismissIf("none", "bridge", "default")
	leadsOut := mode != nil && mode.peek() != "none"
	var names []string
	for name := range s.at("networks").entries() {
		names = append(names, name)
	}
	if mode == nil && len(names) == 0 {
		names = []string{"default"}
	}
	var conditions []expr
	for _, name := range names {
		join = append(join, s.resource("network", name).reference())
		if internal := s.when(s.model.at("networks", name, "internal")); internal == "" {
			leadsOut = true
		} else if internal != "true" {
			conditions = append(conditions, internal)
		}
	}
	if leadsOut {
		s.allowInternet(s.block)
	} else if conditions != nil {
		s.allowInternet(s.block, conditions...)
	}
	b := s.block.only("network")
	b.set("hosts", mapOf(s.hosts()))
	b.setList("join", join)
	var ports []expr
	for _, port := range s.at("ports").list() {
		ports = append(ports, s.ports(port)...)
	}
	b.setList("publish", ports)
}

func (s *service) hosts() map[string]expr {
	n, written := s.at("extra_hosts"), map[string]string{}
	for key, value := range n.entries() {
		if at := strings.IndexAny(key, "=:"); value == nil && at >= 0 {
			written[key[:at]] = key[at+1:]
		} else if addresses := value.list(); len(addresses) > 0 {
			written[key] = addresses[0].text()
		}
	}
	hosts := map[string]expr{}
	for _, name := range slices.Sorted(maps.Keys(written)) {
		text, isPlain := plainText(written[name])
		address, err := netip.ParseAddr(strings.Trim(text, "[]"))
		if isPlain && (err != nil || address.IsUnspecified()) || !netrule.IsName(netrule.CleanName(name)) || name == "localhost" {
			s.note(s.block, "%s: %s is not carried over, as hosts pins a name to one host's address.", n.path, name)
		} else {
			hosts[name] = s.expr(written[name])
		}
	}
	return hosts
}

// ports spells one entry, which may be a range. With no address Compose publishes on all, and Sandform on loopback.
func (s *service) ports(port *node) (ports []expr) {
	address, outer, inner, protocol := port.at("host_ip").text(), port.at("published").text(), port.at("target").text(), port.at("protocol").text()
	for _, name := range []string{"mode", "name", "app_protocol"} {
		port.at(name).dismiss()
	}
	if port.isScalar() {
		sides := splitOutside(port.text(), '/')
		parts := append([]string{"", ""}, splitOutside(sides[0], ':')...)
		last := len(parts) - 1
		address, outer, inner, protocol = strings.Join(parts[2:max(2, last-1)], ":"), parts[last-1], parts[last], strings.Join(sides[1:], "/")
	}
	if address = cmp.Or(address, "0.0.0.0"); strings.Contains(address, ":") && !strings.ContainsAny(address[:1], "[$") {
		address = "[" + address + "]"
	}
	outers, inners := portRange(outer), portRange(inner)
	switch {
	case outer == "" || outer == "0" || len(outers) != len(inners):
		s.lose(port, "name one port of the host for it")
	case protocol == "sctp":
		s.lose(port, "only TCP and UDP can be published")
	case usualValue(s.replicas) != "1" && usualValue(s.replicas) != "0":
		s.lose(port, "each replica needs its own port of the host")
	default:
		for i := range outers {
			text := address + ":" + outers[i] + ":" + inners[i] + "/" + cmp.Or(protocol, "tcp")
			ports = append(ports, s.expr(strings.TrimSuffix(text, "/tcp")))
		}
	}
	return ports
}

// portRange lists the ports of FIRST-LAST. Any other text is one port.
func portRange(text string) (ports []string) {
	from, to, _ := strings.Cut(text, "-")
	first, firstErr := strconv.ParseUint(from, 10, 16)
	last, lastErr := strconv.ParseUint(to, 10, 16)
	if firstErr != nil || lastErr != nil || last < first {
		return []string{text}
	}
	for port := first; port <= last; port++ {
		ports = append(ports, strconv.FormatUint(port, 10))
	}
	return ports
}
