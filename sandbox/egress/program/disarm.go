//go:build linux && (amd64 || arm64)

package main

import (
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// disarm keeps NET_ADMIN from reconfiguring the host's network, which this container shares. It is needed
// only on sockets that the sandbox has made, so netlink sockets, ioctl, iptables' options and BPF are refused.
func disarm() error {
	const (
		number, architecture, first, second, third = 0, 4, 16, 24, 32
		firstTablesOption                          = 64
		x32                                        = 0x40000000
	)
	own := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	// Jumps are given as the index of where they lead, where 0 is the next instruction.
	test := func(how uint16, value uint32, then, otherwise uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | how | unix.BPF_K, K: value, Jt: then, Jf: otherwise}
	}
	const sockets, options, allow, refuse = 8, 12, 17, 18
	filter := []unix.SockFilter{
		load(architecture), test(unix.BPF_JEQ, own, 0, refuse),
		load(number), test(unix.BPF_JSET, x32, refuse, 0),
		test(unix.BPF_JEQ, unix.SYS_IOCTL, refuse, 0), test(unix.BPF_JEQ, unix.SYS_BPF, refuse, 0),
		test(unix.BPF_JEQ, unix.SYS_SOCKET, sockets, 0), test(unix.BPF_JEQ, unix.SYS_SETSOCKOPT, options, allow),
		sockets: load(first), test(unix.BPF_JEQ, unix.AF_UNIX, allow, 0),
		test(unix.BPF_JEQ, unix.AF_INET, allow, 0), test(unix.BPF_JEQ, unix.AF_INET6, allow, refuse),
		options: load(second), test(unix.BPF_JEQ, unix.SOL_SOCKET, allow, 0),
		load(third), test(unix.BPF_JEQ, unix.IPV6_TRANSPARENT, allow, 0), test(unix.BPF_JGE, firstTablesOption, refuse, allow),
		allow:  {Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
		refuse: {Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
	}
	for i := range filter {
		for _, jump := range []*uint8{&filter[i].Jt, &filter[i].Jf} {
			if *jump != 0 {
				*jump -= uint8(i + 1)
			}
		}
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if thread, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC,
		uintptr(unsafe.Pointer(&program))); errno != 0 || thread != 0 {
		return fmt.Errorf("confining the gateway: %w", errno)
	}
	return nil
}
