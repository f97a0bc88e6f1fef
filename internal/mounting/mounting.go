//go:build linux

// Package mounting makes file systems that are attached nowhere yet, a veil's among them. A process sandbox's
// first process uses it, and must start before the FUSE library does, so it imports only package unix.
package mounting

import (
	"cmp"
	"strconv"

	"golang.org/x/sys/unix"
)

// New makes a file system. options alternate names and values; a flag has no value.
func New(fileSystem string, attributes int, options ...string) (int, error) {
	context, err := unix.Fsopen(fileSystem, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(context)
	for i := 0; i < len(options) && err == nil; i += 2 {
		if options[i+1] == "" {
			err = unix.FsconfigSetFlag(context, options[i])
		} else {
			err = unix.FsconfigSetString(context, options[i], options[i+1])
		}
	}
	if err == nil {
		err = unix.FsconfigCreate(context)
	}
	if err != nil {
		return -1, err
	}
	return unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, attributes)
}

// Veil returns a FUSE device for package veil to serve, and its mount. It must be called in the user namespace of the mount.
func Veil(uid, gid int, options ...string) (device, served int, err error) {
	if device, err = unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0); err != nil {
		return -1, -1, err
	}
	served, err = New("fuse", unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV,
		append(options, "fd", strconv.Itoa(device), "rootmode", "40000", "user_id", strconv.Itoa(uid), "group_id", strconv.Itoa(gid))...)
	return device, served, err
}

// Split uses up a veil's mount, and returns one for each of its folders. It is being served, and /dev is covered meanwhile.
func Split(served, count int) (folders []int, err error) {
	defer unix.Close(served)
	if err := unix.MoveMount(served, "", unix.AT_FDCWD, "/dev", unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil { // only what is attached can be copied
		return nil, err
	}
	for i := range count {
		fd, failure := unix.OpenTree(served, strconv.Itoa(i), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		folders, err = append(folders, fd), cmp.Or(err, failure)
	}
	return folders, cmp.Or(err, unix.Unmount("/dev", unix.MNT_DETACH))
}

// Restrict sets attributes of a mount.
func Restrict(fd int, attributes uint64, flags uint) error {
	return unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|flags, &unix.MountAttr{Attr_set: attributes})
}
