package netrule

import (
	"math"
	"net/netip"
	"strings"
)

// Withheld returns, as deny rules, what an allow rule for addresses or for * seems to cover and does not grant.
func Withheld(allow Rule) (deny []Rule) {
	ranges := ""
	if allow.Name == Anywhere {
		ranges = notPublic
	} else if !allow.opensNear() {
		ranges = "127.0.0.0/8 169.254.0.0/16 ::1/128 fe80::/10"
	}
	for text := range strings.FieldsSeq(ranges) {
		deny = append(deny, Rule{Addresses: netip.MustParsePrefix(text), Low: 1, High: math.MaxUint16, Protocol: Both})
	}
	if !allow.namesResolver() {
		deny = append(deny, Rule{Name: Anywhere, Low: 53, High: 53, Protocol: Both})
	}
	return deny
}
