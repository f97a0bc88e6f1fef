//go:build linux

package trap

import (
	"cmp"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// netlink is a socket that an unprivileged process has made. The kernel then goes by
// the sender's privilege alone, provided that each message is addressed to it outright.
type netlink struct {
	*os.File
	raw      syscall.RawConn
	sequence uint32
}

func openNetlink(link *Link, want byte) (*netlink, error) {
	fd, err := link.socket(want)
	if err != nil {
		return nil, err
	}
	n := &netlink{File: os.NewFile(uintptr(fd), "netlink")}
	n.raw, err = n.SyscallConn()
	return n, errors.Join(err, unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_CAP_ACK, 1),
		unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_NO_ENOBUFS, 1))
}

type message struct {
	kind, flags uint16
	body        []byte
}

func (m message) appendTo(packed []byte, sequence uint32) []byte {
	order := binary.NativeEndian
	packed = order.AppendUint32(packed, uint32(unix.NLMSG_HDRLEN+len(m.body)))
	packed = order.AppendUint16(order.AppendUint16(packed, m.kind), m.flags|unix.NLM_F_REQUEST)
	return append(order.AppendUint32(order.AppendUint32(packed, sequence), 0), m.body...)
}

func (n *netlink) send(packed []byte) (failure error) {
	err := n.raw.Control(func(fd uintptr) {
		failure = unix.Sendto(int(fd), packed, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK})
	})
	return cmp.Or(err, failure)
}

// call sends messages at once, and returns the first error. The last that has NLM_F_ACK ends the wait.
func (n *netlink) call(messages ...message) error {
	var packed []byte
	first, last := n.sequence+1, uint32(0)
	for _, m := range messages {
		n.sequence++
		if packed = m.appendTo(packed, n.sequence); m.flags&unix.NLM_F_ACK != 0 {
			last = n.sequence
		}
	}
	_ = n.raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUF, max(len(packed), 1<<17))
	})
	if err := cmp.Or(n.send(packed), n.SetReadDeadline(time.Now().Add(10*time.Second))); err != nil {
		return err
	}
	defer n.SetReadDeadline(time.Time{}) //nolint:errcheck // it has just worked
	for buffer := make([]byte, 8<<10); ; {
		size, err := n.Read(buffer)
		if err != nil {
			return err
		}
		answers, _ := syscall.ParseNetlinkMessage(buffer[:size])
		for _, answer := range answers {
			if answer.Header.Type != unix.NLMSG_ERROR || len(answer.Data) < 4 || answer.Header.Seq < first {
				continue
			}
			if code := int32(binary.NativeEndian.Uint32(answer.Data)); code != 0 {
				return syscall.Errno(-code)
			} else if answer.Header.Seq == last {
				return nil
			}
		}
	}
}

func attribute(kind uint16, parts ...[]byte) []byte {
	value := slices.Concat(parts...)
	header := binary.NativeEndian.AppendUint16(binary.NativeEndian.AppendUint16(nil, uint16(unix.SizeofNlAttr+len(value))), kind)
	return slices.Concat(header, value, make([]byte, -len(value)&3))
}

func nested(kind uint16, parts ...[]byte) []byte { return attribute(kind|unix.NLA_F_NESTED, parts...) }
func text(kind uint16, value string) []byte      { return attribute(kind, []byte(value+"\x00")) }

// number is in netfilter's order, which is the network's.
func number(kind uint16, value uint32) []byte {
	return attribute(kind, binary.BigEndian.AppendUint32(nil, value))
}

func native(value uint32) []byte { return binary.NativeEndian.AppendUint32(nil, value) }

// netfilter makes a message for one of its subsystems.
func netfilter(subsystem, kind, flags uint16, family byte, resource uint16, attributes ...[]byte) message {
	header := binary.BigEndian.AppendUint16([]byte{family, unix.NFNETLINK_V0}, resource)
	return message{subsystem<<8 | kind, flags, append(header, slices.Concat(attributes...)...)}
}
