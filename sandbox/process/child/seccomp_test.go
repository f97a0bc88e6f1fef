//go:build linux && (amd64 || arm64)

package child

import (
	"encoding/binary"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// decide runs a filter as the kernel would, on a call whose other arguments are zero.
func decide(t *testing.T, f filter, arch, call uint32, args ...uint64) uint32 {
	data, _ := binary.Append(nil, binary.LittleEndian, slices.Concat([]uint64{uint64(arch)<<32 | uint64(call), 0}, args, make([]uint64, 6)))
	var loaded uint32
	for at := 0; ; at++ {
		switch op := f[at]; op.Code {
		case unix.BPF_RET | unix.BPF_K:
			return op.K
		case unix.BPF_LD | unix.BPF_W | unix.BPF_ABS:
			loaded = binary.LittleEndian.Uint32(data[op.K:])
		default:
			passes, known := map[uint16]bool{unix.BPF_JEQ: loaded == op.K, unix.BPF_JGE: loaded >= op.K, unix.BPF_JSET: loaded&op.K != 0}[op.Code&^unix.BPF_JMP]
			if !known {
				t.Fatalf("unknown instruction %+v", op)
			}
			if passes {
				at += int(op.Jt)
			} else {
				at += int(op.Jf)
			}
		}
	}
}

func TestOnlyTheListIsAllowed(t *testing.T) {
	const x32 = 0x40000000
	f := newFilter(unix.S_ISUID, true)
	allowed := slices.Concat(commonCalls, olderCalls, []uint32{unix.SYS_CLONE, unix.SYS_UNSHARE, unix.SYS_IOCTL, unix.SYS_SETPRIORITY})
	for call := range uint32(1024) {
		if got := decide(t, f, architecture, call); (got == permit) != slices.Contains(allowed, call) {
			t.Errorf("call %d gets %#x", call, got)
		}
		if decide(t, f, architecture, call|x32) == permit || decide(t, f, unix.AUDIT_ARCH_I386, call) != unix.SECCOMP_RET_KILL_PROCESS {
			t.Errorf("call %d of another architecture gets through", call)
		}
	}
}

func TestArgumentsAreJudgedAsTheKernelReadsThem(t *testing.T) {
	const high = 1 << 32 // which the kernel drops from each of these
	f := newFilter(unix.S_ISUID, false)
	for name, test := range map[string]struct {
		want, call uint32
		args       []uint64
	}{
		"typing":             {deny, unix.SYS_IOCTL, []uint64{0, high | unix.TIOCSTI}},
		"a terminal's size":  {permit, unix.SYS_IOCTL, []uint64{0, unix.TIOCGWINSZ}},
		"a packet socket":    {deny, unix.SYS_SOCKET, []uint64{high | unix.AF_PACKET}},
		"routing":            {permit, unix.SYS_SOCKET, []uint64{unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE}},
		"netfilter":          {deny, unix.SYS_SOCKET, []uint64{unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_NETFILTER}},
		"a namespace":        {deny, unix.SYS_CLONE, []uint64{unix.CLONE_NEWUSER}},
		"killing the group":  {deny, unix.SYS_KILL, []uint64{high}},
		"renicing the group": {deny, unix.SYS_SETPRIORITY, []uint64{unix.PRIO_PGRP, high}},
		"renicing its own":   {permit, unix.SYS_SETPRIORITY, []uint64{unix.PRIO_PGRP, 2}},
		"setuid and unnamed": {deny, unix.SYS_OPENAT, []uint64{0, 0, unix.O_TMPFILE, 0o4755}},
		"a leftover mode":    {permit, unix.SYS_OPENAT, []uint64{0, 0, unix.O_DIRECTORY, 0o4755}},
		"clone3":             {unknown, unix.SYS_CLONE3, nil},
		"io_uring":           {unknown, unix.SYS_IO_URING_SETUP, nil},
	} {
		if got := decide(t, f, architecture, test.call, test.args...); got != test.want {
			t.Errorf("%s gets %#x", name, got)
		}
	}
}
