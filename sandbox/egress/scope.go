package egress

import "net/netip"

// scope is how near an address is.
type scope string

const (
	public    scope = "public"
	private   scope = "private"
	linkLocal scope = "link-local"
	loopback  scope = "loopback"
	unusable  scope = "special"
)

func within(address netip.Addr, bits int, start ...byte) bool {
	first, _ := netip.AddrFromSlice(append(start, make([]byte, address.BitLen()/8-len(start))...))
	return netip.PrefixFrom(first, bits).Contains(address)
}

// scopeOf follows IANA's registries of special addresses. Those for documentation count as public.
func scopeOf(address netip.Addr) scope {
	address = address.Unmap().WithZone("")
	switch {
	case address.IsLoopback():
		return loopback
	case address.IsLinkLocalUnicast():
		return linkLocal
	case !address.IsGlobalUnicast(), address.Is4() && within(address, 8, 0):
		return unusable
	case address.IsPrivate():
		return private
	case address.Is4():
		// Carriers' NAT, protocol assignments, benchmarks, the reserved quarter, and Azure's host agent.
		if within(address, 10, 100, 64) || within(address, 24, 192, 0, 0) || within(address, 15, 198, 18) || within(address, 4, 240) ||
			within(address, 32, 168, 63, 129, 16) {
			return private
		}
	case embedded(address).IsValid():
		if scopeOf(embedded(address)) != public {
			return private
		}
	case !within(address, 3, 0x20), within(address, 32, 0x20, 1, 0, 0): // the last is Teredo
		return private
	}
	return public
}

// embedded returns the IPv4 address that a NAT64 or a 6to4 one leads to, if it is either.
func embedded(address netip.Addr) netip.Addr {
	switch bytes := address.As16(); {
	case address.Is6() && within(address, 96, 0, 0x64, 0xff, 0x9b):
		return netip.AddrFrom4([4]byte(bytes[12:]))
	case address.Is6() && within(address, 16, 0x20, 2):
		return netip.AddrFrom4([4]byte(bytes[2:]))
	}
	return netip.Addr{}
}
