//go:build linux && (amd64 || arm64)

package child

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// decide runs a filter as the kernel would, on a call whose arguments are all zero.
func decide(t *testing.T, f filter, arch, call uint32) uint32 {
	var loaded uint32
	for at := 0; ; at++ {
		switch op := f[at]; op.Code {
		case unix.BPF_RET | unix.BPF_K:
			return op.K
		case unix.BPF_LD | unix.BPF_W | unix.BPF_ABS:
			loaded = map[uint32]uint32{0: call, 4: arch}[op.K]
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
	allowed := slices.Concat(commonCalls, olderCalls, []uint32{unix.SYS_CLONE, unix.SYS_UNSHARE, unix.SYS_IOCTL})
	for call := range uint32(1024) {
		if got := decide(t, f, architecture, call); (got == permit) != slices.Contains(allowed, call) {
			t.Errorf("call %d gets %#x", call, got)
		}
		if decide(t, f, architecture, call|x32) == permit || decide(t, f, unix.AUDIT_ARCH_I386, call) != unix.SECCOMP_RET_KILL_PROCESS {
			t.Errorf("call %d of another architecture gets through", call)
		}
	}
}
