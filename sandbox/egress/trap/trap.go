//go:build linux

package trap

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandform/sandform/sandbox/helper/wire"
)

// unpaced is the congestion control that every kernel has. Pacing, as BBR does, only costs time between two ends on one machine.
const unpaced = "reno"

// Unpace is for a TCP socket whose other end is on this machine.
func Unpace(fd int) error {
	return unix.SetsockoptString(fd, unix.SOL_TCP, unix.TCP_CONGESTION, unpaced)
}

// Trap is a namespace that has been set up.
type Trap struct {
	// Listeners get the TCP connections that are taken: IPv4's, and then IPv6's if the sandbox has it.
	Listeners []*net.TCPListener

	link          *Link
	tables, queue *netlink
}

// Ends are the two of a flow.
type Ends struct{ From, To netip.AddrPort }

// EndsOf returns those of a connection from one of the listeners.
func EndsOf(client *net.TCPConn) Ends {
	plain := func(address net.Addr) netip.AddrPort {
		end := address.(*net.TCPAddr).AddrPort()
		return netip.AddrPortFrom(end.Addr().Unmap().WithZone(""), end.Port())
	}
	return Ends{plain(client.RemoteAddr()), plain(client.LocalAddr())}
}

// Set prepares a sandbox's namespace, which may have been prepared before. Steer completes it.
// The trap must be closed even with an error.
func Set(link *Link) (t *Trap, err error) {
	t = &Trap{link: link}
	routes, err := openNetlink(link, wire.WantRoutes)
	if err != nil {
		return t, err
	}
	defer routes.Close()
	enlargePackets(routes)
	for _, source := range []netip.Addr{netip.MustParseAddr(wire.Source4), netip.MustParseAddr(wire.Source6)} {
		var listener *net.TCPListener
		if err = route(routes, source); err == nil {
			listener, err = t.listen(source)
		}
		if err != nil && source.Is4() {
			return t, fmt.Errorf("routing the sandbox's connections to its gateway: %w", err)
		} else if err == nil {
			t.Listeners = append(t.Listeners, listener)
		}
	}
	if t.tables, err = openNetlink(link, wire.WantNetfilter); err == nil {
		if t.queue, err = openNetlink(link, wire.WantNetfilter); err == nil {
			err = t.bindQueue()
		}
	}
	return t, withoutNetfilter(err)
}

func withoutNetfilter(err error) error {
	if err == nil || errors.Is(err, ErrEnded) {
		return err
	}
	return fmt.Errorf("a way out needs the kernel's nf_tables, nft_compat, nft_tproxy, nft_reject_inet, xt_NFQUEUE and nfnetlink_queue; load them (%w)", err)
}

// HasIPv6 reports whether the sandbox can send to IPv6 addresses.
func (t *Trap) HasIPv6() bool { return len(t.Listeners) > 1 }

// Close leaves the sandbox with every connection refused.
func (t *Trap) Close() {
	for _, listener := range t.Listeners {
		listener.Close()
	}
	for _, n := range []*netlink{t.tables, t.queue} {
		if n != nil {
			n.Close()
		}
	}
}

const loopbackIndex = 1

// enlargePackets lifts the limit of 64 KiB on what IPv4 passes through the loopback at once, as the
// gateway's cost is mostly for each packet. Linux allows that from 6.3, and without it is only slower.
func enlargePackets(routes *netlink) {
	const largest = 8 * 65535
	_ = routes.call(message{unix.RTM_SETLINK, unix.NLM_F_ACK, slices.Concat(
		native(0), native(loopbackIndex), native(0), native(0), attribute(unix.IFLA_GSO_IPV4_MAX_SIZE, native(largest)),
	)})
}

// route gives the sandbox its source address, and makes every other address local. It takes
// two halves, which beat a default route, and lose to that of a network that the sandbox has joined.
func route(routes *netlink, source netip.Addr) error {
	const replace = unix.NLM_F_CREATE | unix.NLM_F_REPLACE | unix.NLM_F_ACK
	family, address := byte(unix.AF_INET), source.AsSlice()
	if source.Is6() {
		family = unix.AF_INET6
	}
	messages := []message{{unix.RTM_NEWADDR, replace, slices.Concat(
		[]byte{family, byte(source.BitLen()), unix.IFA_F_NODAD, unix.RT_SCOPE_UNIVERSE}, native(loopbackIndex), attribute(unix.IFA_LOCAL, address),
	)}}
	for _, first := range []byte{0, 0x80} {
		messages = append(messages, message{unix.RTM_NEWROUTE, replace, slices.Concat(
			[]byte{family, 1, 0, 0, unix.RT_TABLE_MAIN, unix.RTPROT_STATIC, unix.RT_SCOPE_HOST, unix.RTN_LOCAL}, native(0),
			attribute(unix.RTA_DST, []byte{first}, make([]byte, len(address)-1)),
			attribute(unix.RTA_OIF, native(loopbackIndex)), attribute(unix.RTA_PREFSRC, address),
			nested(unix.RTA_METRICS, text(unix.RTAX_CC_ALGO, unpaced)),
		)})
	}
	return routes.call(messages...)
}

// bound returns a socket that has an address in the sandbox, whoever's that is.
func (t *Trap) bound(address netip.AddrPort, want4, want6 byte) (*os.File, error) {
	want, level, transparent := want4, unix.SOL_IP, unix.IP_TRANSPARENT
	if address.Addr().Is6() {
		want, level, transparent = want6, unix.SOL_IPV6, unix.IPV6_TRANSPARENT
	}
	fd, err := t.link.socket(want)
	if err != nil {
		return nil, err
	}
	socket := os.NewFile(uintptr(fd), "sandbox")
	if err := cmp.Or(unix.SetsockoptInt(fd, level, transparent, 1), unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, gatewayMark), unix.Bind(fd, socketAddress(address))); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return socket, nil
}

func socketAddress(address netip.AddrPort) unix.Sockaddr {
	if address.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}
	}
	return &unix.SockaddrInet6{Addr: address.Addr().As16(), Port: int(address.Port())}
}

func use(socket *os.File, call func(fd int) error) (failure error) {
	raw, err := socket.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { failure = call(int(fd)) })
	}
	return cmp.Or(err, failure)
}

func (t *Trap) listen(source netip.Addr) (*net.TCPListener, error) {
	socket, err := t.bound(netip.AddrPortFrom(source, 0), wire.WantTCP, wire.WantTCP6)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	if err := use(socket, func(fd int) error {
		return cmp.Or(Unpace(fd), unix.Listen(fd, unix.SOMAXCONN))
	}); err != nil {
		return nil, err
	}
	listener, err := net.FileListener(socket)
	if err != nil {
		return nil, err
	}
	return listener.(*net.TCPListener), nil
}

// Converse returns a socket that gets a UDP flow's packets once they are taken, and answers as their destination.
func (t *Trap) Converse(ends Ends) (net.Conn, error) {
	socket, err := t.bound(ends.To, wire.WantUDP, wire.WantUDP6)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	if err := use(socket, func(fd int) error { return unix.Connect(fd, socketAddress(ends.From)) }); err != nil {
		return nil, err
	}
	return net.FileConn(socket)
}

// Overhear returns a UDP socket at an address of a sandbox that has no trap.
func Overhear(link *Link, address netip.AddrPort) (net.PacketConn, error) {
	socket, err := (&Trap{link: link}).bound(address, wire.WantUDP, wire.WantUDP6)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	return net.FilePacketConn(socket)
}
