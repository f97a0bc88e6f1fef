//go:build linux

package trap

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandform/sandform/internal/netrule"
	"github.com/sandform/sandform/sandbox/helper/wire"
)

const (
	table = "sandform"
	// takenMark is on a packet that the gateway has taken, and gatewayMark on those that it sends itself.
	takenMark, gatewayMark = 1, 2
)

// Steer replaces the sandbox's netfilter rules at once. Besides all that it sends elsewhere,
// the gateway is asked about those parts of its loopback that the rules are for.
func (t *Trap) Steer(onLoopback []netrule.Rule) error {
	const create = unix.NLM_F_CREATE | unix.NLM_F_APPEND
	var batch []message
	add := func(kind, flags uint16, attributes ...[]byte) {
		batch = append(batch, netfilter(unix.NFNL_SUBSYS_NFTABLES, kind, flags, unix.NFPROTO_INET, 0, attributes...))
	}
	rule := func(chain string, steps ...[]byte) {
		add(unix.NFT_MSG_NEWRULE, create, text(unix.NFTA_RULE_TABLE, table), text(unix.NFTA_RULE_CHAIN, chain), nested(unix.NFTA_RULE_EXPRESSIONS, steps...))
	}
	add(unix.NFT_MSG_NEWTABLE, create, text(unix.NFTA_TABLE_NAME, table))
	// A packet that comes back from the queue goes on at the next chain, so asking has one to itself.
	for priority, chain := range []string{"ask", "take", "refuse"} {
		hook := uint32(unix.NF_INET_PRE_ROUTING)
		if chain == "refuse" {
			hook = unix.NF_INET_LOCAL_IN
		}
		add(unix.NFT_MSG_NEWCHAIN, create, text(unix.NFTA_CHAIN_TABLE, table), text(unix.NFTA_CHAIN_NAME, chain), text(unix.NFTA_CHAIN_TYPE, "filter"),
			nested(unix.NFTA_CHAIN_HOOK, number(unix.NFTA_HOOK_HOOKNUM, hook), number(unix.NFTA_HOOK_PRIORITY, uint32(priority))))
	}
	add(unix.NFT_MSG_DELRULE, 0, text(unix.NFTA_RULE_TABLE, table))

	// Most packets are in the middle of a TCP connection, and are done with first.
	const syn, ack = 0x02, 0x10
	for _, chain := range []string{"ask", "refuse"} {
		rule(chain, isProtocol(unix.IPPROTO_TCP), load(unix.NFT_PAYLOAD_TRANSPORT_HEADER, 13, 1),
			masked([]byte{syn | ack}), compare(unix.NFT_CMP_NEQ, []byte{syn}), accept())
	}
	rule("ask", hasMark(gatewayMark), accept())
	rule("refuse", meta(unix.NFT_META_MARK), compare(unix.NFT_CMP_NEQ, native(0)), accept())
	for _, listener := range t.Listeners {
		at := listener.Addr().(*net.TCPAddr).AddrPort()
		source := at.Addr().Unmap()
		outward := slices.Concat(isFamily(source), loadAddress(source, 0), compare(unix.NFT_CMP_EQ, source.AsSlice()),
			loadAddress(source, 1), compare(unix.NFT_CMP_NEQ, source.AsSlice()))
		rule("ask", outward, ask())
		rule("take", hasMark(takenMark), isFamily(source), isProtocol(unix.IPPROTO_TCP), divert(source, at.Port()))
		rule("refuse", outward, isProtocol(unix.IPPROTO_TCP), reject(unix.NFT_REJECT_TCP_RST))
		rule("refuse", outward, reject(unix.NFT_REJECT_ICMPX_UNREACH))
	}
	published := netip.AddrFrom4(wire.GatewayAddress())
	rule("ask", isFamily(published), loadAddress(published, 1), compare(unix.NFT_CMP_EQ, published.AsSlice()), accept())
	for _, allowed := range onLoopback {
		first, protocol := allowed.Addresses.Addr(), byte(unix.IPPROTO_TCP)
		if allowed.Protocol == netrule.UDP {
			protocol = unix.IPPROTO_UDP
		}
		rule("ask", isFamily(first), isProtocol(protocol), loadAddress(first, 1), masked(net.CIDRMask(allowed.Addresses.Bits(), first.BitLen())),
			compare(unix.NFT_CMP_EQ, first.AsSlice()), load(unix.NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2),
			compare(unix.NFT_CMP_GTE, port(allowed.Low)), compare(unix.NFT_CMP_LTE, port(allowed.High)), ask())
	}

	batch[len(batch)-1].flags |= unix.NLM_F_ACK
	bracket := func(kind uint16) []message {
		return []message{netfilter(0, kind, 0, unix.AF_UNSPEC, unix.NFNL_SUBSYS_NFTABLES)}
	}
	return withoutNetfilter(t.tables.call(slices.Concat(bracket(unix.NFNL_MSG_BATCH_BEGIN), batch, bracket(unix.NFNL_MSG_BATCH_END))...))
}

// Each of these is one step of a rule, or a few. They work on register 1.

func step(name string, attributes ...[]byte) []byte {
	return nested(unix.NFTA_LIST_ELEM, text(unix.NFTA_EXPR_NAME, name), nested(unix.NFTA_EXPR_DATA, attributes...))
}

func data(kind uint16, value []byte) []byte {
	return nested(kind, attribute(unix.NFTA_DATA_VALUE, value))
}

func port(value uint16) []byte { return binary.BigEndian.AppendUint16(nil, value) }

func meta(key uint32) []byte {
	return step("meta", number(unix.NFTA_META_KEY, key), number(unix.NFTA_META_DREG, unix.NFT_REG_1))
}

func load(header, offset, length uint32) []byte {
	return step("payload", number(unix.NFTA_PAYLOAD_DREG, unix.NFT_REG_1), number(unix.NFTA_PAYLOAD_BASE, header),
		number(unix.NFTA_PAYLOAD_OFFSET, offset), number(unix.NFTA_PAYLOAD_LEN, length))
}

// loadAddress loads the source, which is 0, or the destination, of a packet of the same family as like.
func loadAddress(like netip.Addr, which uint32) []byte {
	if like.Is4() {
		return load(unix.NFT_PAYLOAD_NETWORK_HEADER, 12+4*which, 4)
	}
	return load(unix.NFT_PAYLOAD_NETWORK_HEADER, 8+16*which, 16)
}

func masked(mask []byte) []byte {
	return step("bitwise", number(unix.NFTA_BITWISE_SREG, unix.NFT_REG_1), number(unix.NFTA_BITWISE_DREG, unix.NFT_REG_1),
		number(unix.NFTA_BITWISE_LEN, uint32(len(mask))), data(unix.NFTA_BITWISE_MASK, mask), data(unix.NFTA_BITWISE_XOR, make([]byte, len(mask))))
}

func compare(operator uint32, value []byte) []byte {
	return step("cmp", number(unix.NFTA_CMP_SREG, unix.NFT_REG_1), number(unix.NFTA_CMP_OP, operator), data(unix.NFTA_CMP_DATA, value))
}

func familyOf(address netip.Addr) byte {
	if address.Is4() {
		return unix.NFPROTO_IPV4
	}
	return unix.NFPROTO_IPV6
}

func is(key uint32, value ...byte) []byte {
	return append(meta(key), compare(unix.NFT_CMP_EQ, value)...)
}
func isFamily(like netip.Addr) []byte { return is(unix.NFT_META_NFPROTO, familyOf(like)) }
func isProtocol(protocol byte) []byte { return is(unix.NFT_META_L4PROTO, protocol) }
func hasMark(mark uint32) []byte      { return is(unix.NFT_META_MARK, native(mark)...) }

func set(register uint32, value []byte) []byte {
	return step("immediate", number(unix.NFTA_IMMEDIATE_DREG, register), nested(unix.NFTA_IMMEDIATE_DATA, value))
}

func accept() []byte {
	return set(unix.NFT_REG_VERDICT, nested(unix.NFTA_DATA_VERDICT, number(unix.NFTA_VERDICT_CODE, verdictAccept)))
}

// ask uses iptables' target, which more kernels have than nftables' own. With no gateway the packet goes on, to be refused.
func ask() []byte {
	const revision, queues, bypass = 3, 1, 1
	order := binary.NativeEndian
	options := order.AppendUint16(order.AppendUint16(order.AppendUint16([]byte{0, 0}, queues), bypass), 0)
	return step("target", text(unix.NFTA_TARGET_NAME, "NFQUEUE"), number(unix.NFTA_TARGET_REV, revision), attribute(unix.NFTA_TARGET_INFO, options))
}

// divert hands a connection to a listener, and leaves its addresses as they are.
func divert(address netip.Addr, to uint16) []byte {
	const familyField, addressField, portField = 1, 2, 3
	return slices.Concat(set(unix.NFT_REG_1, attribute(unix.NFTA_DATA_VALUE, address.AsSlice())),
		set(unix.NFT_REG_2, attribute(unix.NFTA_DATA_VALUE, port(to))),
		step("tproxy", number(familyField, uint32(familyOf(address))), number(addressField, unix.NFT_REG_1), number(portField, unix.NFT_REG_2)))
}

func reject(how uint32) []byte {
	return step("reject", number(unix.NFTA_REJECT_TYPE, how), attribute(unix.NFTA_REJECT_ICMP_CODE, []byte{unix.NFT_REJECT_ICMPX_PORT_UNREACH}))
}
