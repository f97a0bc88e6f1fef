//go:build linux && (amd64 || arm64)

package child

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Landlock repeats what the mounts say, and adds what they cannot: no writing to /proc, no reopening
// a host file through an inherited descriptor, no signal or connection to anything outside.

// The first versions of Landlock's ABI with each feature.
const (
	LeastLandlock   = 2 // renaming between folders; Linux 5.19
	truncateABI     = 3
	ioctlABI        = 5
	ScopedLandlock  = 6 // signals; Linux 6.12
	SocketsLandlock = 9 // Unix sockets in read-only grants
)

const (
	readRights   = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR
	deviceRights = unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE | unix.LANDLOCK_ACCESS_FS_IOCTL_DEV
	fileRights   = deviceRights | readRights&^unix.LANDLOCK_ACCESS_FS_READ_DIR | unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
	knownRights  = unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX<<1 - 1
	allRights    = knownRights &^ (unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK)
)

// LandlockABI returns the kernel's version of Landlock, or why it has none.
func LandlockABI() (int, error) {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	switch {
	case errno == unix.EOPNOTSUPP:
		return 0, errors.New("this kernel has Landlock turned off; add landlock to lsm= on its command line")
	case errno != 0 || version < LeastLandlock:
		return 0, errors.New("this kernel has no Landlock, or a container hides it; the process runtime needs Linux 5.19 or later")
	}
	return int(version), nil
}

func handledRights() uint64 {
	abi, _ := LandlockABI()
	rights := uint64(knownRights)
	for right, since := range map[uint64]int{
		unix.LANDLOCK_ACCESS_FS_TRUNCATE: truncateABI, unix.LANDLOCK_ACCESS_FS_IOCTL_DEV: ioctlABI, unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX: SocketsLandlock,
	} {
		if abi < since {
			rights &^= right
		}
	}
	return rights
}

func newRuleset(mounts []writable) (int, error) {
	abi, err := LandlockABI()
	if err != nil {
		return -1, err
	}
	attributes := unix.LandlockRulesetAttr{Handled_access_fs: handledRights()}
	if abi >= ScopedLandlock {
		attributes.Scoped = unix.LANDLOCK_SCOPE_SIGNAL | unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET
	}
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attributes)), unsafe.Sizeof(attributes), 0)
	if errno != 0 {
		return -1, errno
	}
	root, err := unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
	for _, m := range append(mounts, writable{root, readRights}) {
		err = errors.Join(err, allow(int(fd), m.fd, m.rights&attributes.Handled_access_fs), unix.Close(m.fd))
	}
	return int(fd), err
}

func allow(ruleset, fd int, rights uint64) error {
	var status unix.Stat_t
	if err := unix.Fstat(fd, &status); err != nil {
		return err
	}
	if status.Mode&unix.S_IFMT != unix.S_IFDIR {
		rights &= fileRights
	}
	if rights == 0 {
		return nil
	}
	rule := unix.LandlockPathBeneathAttr{Allowed_access: rights, Parent_fd: int32(fd)}
	if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, uintptr(ruleset), unix.LANDLOCK_RULE_PATH_BENEATH,
		uintptr(unsafe.Pointer(&rule)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

// allowStream lets /dev/stdout and its kin be opened again, for no more than the stream itself allows.
func allowStream(ruleset, fd int) {
	var status unix.Stat_t
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err != nil || flags&unix.O_PATH != 0 || unix.Fstat(fd, &status) != nil || status.Mode&unix.S_IFMT == unix.S_IFDIR {
		return
	}
	rights := map[int]uint64{
		unix.O_RDONLY: unix.LANDLOCK_ACCESS_FS_READ_FILE, unix.O_WRONLY: deviceRights, unix.O_RDWR: deviceRights | unix.LANDLOCK_ACCESS_FS_READ_FILE,
	}[flags&unix.O_ACCMODE]
	_ = allow(ruleset, fd, rights&handledRights()) // a pipe takes no rule, and needs none
}

// confineThread takes every capability from the calling thread, for good, and puts it under the
// ruleset. What the thread starts inherits that. The caller must have locked it, and never unlock it.
func confineThread(ruleset int) error {
	for capability := uintptr(0); ; capability++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break
		} else if err != nil {
			return fmt.Errorf("dropping capabilities: %w", err)
		}
	}
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0]); err != nil {
		return fmt.Errorf("dropping capabilities: %w", err)
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(ruleset), 0, 0); errno != 0 {
		return fmt.Errorf("entering Landlock: %w", errno)
	}
	return nil
}
