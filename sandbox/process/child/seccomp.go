//go:build linux && (amd64 || arm64)

package child

import (
	"errors"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	permit  = unix.SECCOMP_RET_ALLOW
	deny    = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
	unknown = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS) // libraries then try an older call

	newNamespaces = unix.CLONE_NEWNS | unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
		unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP
)

// filter is a seccomp program.
type filter []unix.SockFilter

func load(offset uint32) filter {
	return filter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}}
}
func answer(with uint32) filter { return filter{{Code: unix.BPF_RET | unix.BPF_K, K: with}} }

// argument loads the low half of a call's argument, which is all that the kernel reads of those that are tested here.
func argument(index uint32) filter { return load(16 + 8*index) }

// when runs then, which must answer, if the loaded value passes the test.
func when(test uint16, value uint32, then ...filter) filter {
	body := slices.Concat(then...)
	return append(filter{{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jf: uint8(len(body))}}, body...)
}

func oneOf(values []uint32, then, otherwise uint32) (f filter) {
	for _, value := range values {
		f = append(f, when(unix.BPF_JEQ, value, answer(then))...)
	}
	return append(f, answer(otherwise)...)
}

func without(index, bits uint32) filter {
	return slices.Concat(argument(index), when(unix.BPF_JSET, bits, answer(deny)), answer(permit))
}

// newFilter allows the calls on the list, and a few more with safe arguments.
func newFilter(forbiddenModes uint32, scopedSignals bool) filter {
	const numberOffset, architectureOffset = 0, 4
	f := slices.Concat(load(architectureOffset),
		filter{{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: architecture, Jt: 1}}, answer(unix.SECCOMP_RET_KILL_PROCESS), load(numberOffset))
	on := func(call uint32, then ...filter) { f = append(f, when(unix.BPF_JEQ, call, then...)...) }

	on(unix.SYS_CLONE, without(0, newNamespaces))
	on(unix.SYS_UNSHARE, without(0, newNamespaces|unix.CLONE_NEWTIME))
	// These would type into, or take over, a terminal that is shared with the caller.
	on(unix.SYS_IOCTL, argument(1), oneOf([]uint32{unix.TIOCSTI, unix.TIOCLINUX, unix.TIOCSETD, unix.TIOCCONS}, deny, permit))
	on(unix.SYS_SOCKET, argument(0), when(unix.BPF_JEQ, unix.AF_NETLINK, argument(2), oneOf([]uint32{unix.NETLINK_ROUTE}, permit, deny)),
		oneOf([]uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6}, permit, deny))
	on(unix.SYS_SOCKETPAIR, argument(0), oneOf([]uint32{unix.AF_UNIX}, permit, deny))
	// Process group 0 may be the caller's, with members outside the sandbox.
	on(unix.SYS_SETPRIORITY, argument(0), when(unix.BPF_JEQ, unix.PRIO_PGRP, argument(1), oneOf([]uint32{0}, deny, permit)), answer(permit))
	if !scopedSignals {
		on(unix.SYS_KILL, argument(0), oneOf([]uint32{0}, deny, permit))
	}
	if forbiddenModes != 0 {
		for _, call := range slices.Concat(commonModeCalls, olderModeCalls) {
			on(call.number, without(call.mode, forbiddenModes))
		}
		for _, call := range append(slices.Clip(olderOpenCalls), modeCall{unix.SYS_OPENAT, 3}) {
			const creating = unix.O_CREAT | unix.O_TMPFILE&^unix.O_DIRECTORY // otherwise the mode may be any leftover
			on(call.number, argument(call.mode-1), when(unix.BPF_JSET, creating, without(call.mode, forbiddenModes)), answer(permit))
		}
	}
	// A filter cannot see the arguments of the first two, nor what the third goes on to do.
	for _, call := range []uint32{unix.SYS_CLONE3, unix.SYS_OPENAT2, unix.SYS_IO_URING_SETUP} {
		on(call, answer(unknown))
	}

	return append(f, search(spansOf(slices.Concat(commonCalls, olderCalls)))...)
}

// span is the answer for the call numbers from first up to the next span's.
type span struct{ first, answer uint32 }

func spansOf(allowed []uint32) []span {
	slices.Sort(allowed)
	spans := []span{{0, deny}}
	for _, call := range allowed {
		after := span{call + 1, deny}
		if call >= unix.SYS_FCHMODAT2 { // what is newer is not judged yet
			after.answer = unknown
		}
		if last := &spans[len(spans)-1]; last.first == call && len(spans) > 1 {
			*last = after
		} else {
			spans = append(spans, span{call, permit}, after)
		}
	}
	return spans
}

// search finds a call's span by halves. The kernel runs the filter on every number as it loads it, so this is quicker to load.
func search(spans []span) filter {
	if len(spans) == 1 {
		return answer(spans[0].answer)
	}
	half := len(spans) / 2
	return append(when(unix.BPF_JGE, spans[half].first, search(spans[half:])), search(spans[:half])...)
}

// restrictCalls puts the calling thread under the filter, with no new privileges.
func restrictCalls(forbiddenModes uint32) error {
	abi, _ := LandlockABI()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	return newFilter(forbiddenModes, abi >= ScopedLandlock).install(0)
}

// shareRestrictions puts every other thread under the calling one's filter. They keep
// their capabilities, which only a thread itself can drop, but can no longer use them.
func shareRestrictions() error { return answer(permit).install(unix.SECCOMP_FILTER_FLAG_TSYNC) }

func (f filter) install(flags uintptr) error {
	program := unix.SockFprog{Len: uint16(len(f)), Filter: &f[0]}
	thread, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return errno
	}
	if thread != 0 {
		return errors.New("a thread could not be given the filter")
	}
	return nil
}

// modeCall is a call that gives a file its mode, which is the argument at that index.
type modeCall struct{ number, mode uint32 }
