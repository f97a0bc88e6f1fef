//go:build linux

package trap

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandform/sandform/internal/netrule"
)

// From linux/netfilter/nfnetlink_queue.h and linux/netfilter.h.
const (
	queuePacket, queueVerdict, queueConfigure        = 0, 1, 2
	packetHeader, verdictHeader, markField, payload  = 1, 2, 3, 10
	configureCommand, configureCopy, configureLength = 1, 2, 3
	commandBind, copyPacket                          = 1, 2
	verdictDrop, verdictAccept                       = 0, 1
)

const (
	// headersLength is as much of a packet as has the ports.
	headersLength = 64
	// mostHeld is the packets that may wait for the gateway. Further ones are dropped.
	mostHeld = 4096
)

func (t *Trap) bindQueue() error {
	// Without privilege on the host, the buffer can be only as large as it allows.
	_ = t.queue.raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, 4<<20) })
	return t.queue.call(netfilter(unix.NFNL_SUBSYS_QUEUE, queueConfigure, unix.NLM_F_ACK, unix.AF_UNSPEC, 0,
		attribute(configureCommand, []byte{commandBind, 0, 0, 0}), attribute(configureCopy, []byte{0, 0, 0, headersLength, copyPacket}),
		number(configureLength, mostHeld)))
}

// Packet is one that the kernel holds until exactly one of its methods is called.
type Packet struct {
	Ends
	Protocol netrule.Protocol

	queue *netlink
	id    []byte
}

// Take has the packet delivered to the gateway.
func (p Packet) Take() { p.answer(verdictAccept, takenMark) }

// Refuse has it refused, unless it is for the sandbox's own loopback, where it goes on as without a trap.
func (p Packet) Refuse() { p.answer(verdictAccept, 0) }

// Drop forgets it.
func (p Packet) Drop() { p.answer(verdictDrop, 0) }

func (p Packet) answer(verdict byte, mark uint32) {
	_ = p.queue.send(netfilter(unix.NFNL_SUBSYS_QUEUE, queueVerdict, 0, unix.AF_UNSPEC, 0, // with the queue closed, the packet has gone
		attribute(verdictHeader, []byte{0, 0, 0, verdict}, p.id), number(markField, mark)).appendTo(nil, 0))
}

// Ask calls judge with each packet, until the trap is closed.
func (t *Trap) Ask(judge func(Packet)) {
	for buffer := make([]byte, 8<<10); ; {
		size, err := t.queue.Read(buffer)
		if errors.Is(err, unix.ENOBUFS) || errors.Is(err, os.ErrDeadlineExceeded) {
			continue
		} else if err != nil {
			return
		}
		messages, _ := syscall.ParseNetlinkMessage(buffer[:(size+3)&^3])
		for _, m := range messages {
			if m.Header.Type != unix.NFNL_SUBSYS_QUEUE<<8|queuePacket || len(m.Data) < 4 {
				continue
			}
			if packet := parsePacket(m.Data[4:], t.queue); packet.Protocol != 0 {
				judge(packet)
			} else {
				packet.Refuse()
			}
		}
	}
}

func parsePacket(attributes []byte, queue *netlink) Packet {
	packet := Packet{queue: queue}
	for len(attributes) >= unix.SizeofNlAttr {
		length, kind := int(binary.NativeEndian.Uint16(attributes)), binary.NativeEndian.Uint16(attributes[2:])
		if length < unix.SizeofNlAttr || length > len(attributes) {
			break
		}
		if value := attributes[unix.SizeofNlAttr:length]; kind == packetHeader && len(value) >= 4 {
			packet.id = append([]byte(nil), value[:4]...)
		} else if kind == payload {
			packet.Ends, packet.Protocol = parseHeaders(value)
		}
		attributes = attributes[min((length+3)&^3, len(attributes)):]
	}
	return packet
}

// parseHeaders returns no protocol for anything but plain TCP and UDP.
func parseHeaders(packet []byte) (Ends, netrule.Protocol) {
	var addresses, ports []byte
	var protocol byte
	switch {
	case len(packet) >= 20 && packet[0]>>4 == 4:
		protocol, addresses, ports = packet[9], packet[12:20], packet[min(int(packet[0]&0xf)*4, len(packet)):]
	case len(packet) >= 40 && packet[0]>>4 == 6:
		protocol, addresses, ports = packet[6], packet[8:40], packet[40:]
	}
	if len(ports) < 4 || protocol != unix.IPPROTO_TCP && protocol != unix.IPPROTO_UDP {
		return Ends{}, 0
	}
	from, _ := netip.AddrFromSlice(addresses[:len(addresses)/2])
	to, _ := netip.AddrFromSlice(addresses[len(addresses)/2:])
	if to.Is4In6() { // only a raw socket sends that
		return Ends{}, 0
	}
	ends := Ends{netip.AddrPortFrom(from, binary.BigEndian.Uint16(ports)), netip.AddrPortFrom(to, binary.BigEndian.Uint16(ports[2:]))}
	if protocol == unix.IPPROTO_UDP {
		return ends, netrule.UDP
	}
	return ends, netrule.TCP
}
