package wire

import "syscall"

// SocketFor returns the arguments of the socket that a gateway's request is for.
func SocketFor(want byte) (family, kind, protocol int) {
	switch want {
	case WantUDP:
		return syscall.AF_INET, syscall.SOCK_DGRAM, syscall.IPPROTO_UDP
	case WantTCP6:
		return syscall.AF_INET6, syscall.SOCK_STREAM, syscall.IPPROTO_TCP
	case WantUDP6:
		return syscall.AF_INET6, syscall.SOCK_DGRAM, syscall.IPPROTO_UDP
	case WantRoutes:
		return syscall.AF_NETLINK, syscall.SOCK_RAW, syscall.NETLINK_ROUTE
	case WantNetfilter:
		return syscall.AF_NETLINK, syscall.SOCK_RAW, syscall.NETLINK_NETFILTER
	}
	return syscall.AF_INET, syscall.SOCK_STREAM, syscall.IPPROTO_TCP
}

// NewSocket makes that socket.
func NewSocket(want byte) (int, error) {
	family, kind, protocol := SocketFor(want)
	return syscall.Socket(family, kind|syscall.SOCK_CLOEXEC, protocol)
}
