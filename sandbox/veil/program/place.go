//go:build linux

package main

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandform/sandform/audit/procfs"
	"github.com/sandform/sandform/internal/mounting"
	"github.com/sandform/sandform/sandbox/veil"
)

// place mounts a veil over each folder of a mount namespace that has hidden files, and returns their server and those folders.
func place(namespace int, hidden, listed []string, uid, gid int, escaped func(error)) (*veil.Server, []string, error) {
	proc, err := os.OpenRoot("/proc")
	if err != nil {
		return nil, nil, err
	}
	var folders []veil.Folder
	nested := map[string]int{} // copies of the mounts that the veils will cover
	if err := inside(namespace, func() (err error) {
		folders, err = gather(proc, hidden, listed, nested)
		return err
	}); err != nil {
		return nil, nil, err
	}
	server, err := veil.Open(folders, uid, gid, escaped)
	if err != nil {
		return nil, nil, err
	}
	device, served, err := mounting.Veil(uid, gid, "allow_other", "") // this process is another user until the mounts are made
	if err != nil {
		return nil, nil, err
	}
	go server.Serve(device) //nolint:errcheck // the mounts fail if it does
	var names []string
	for _, f := range folders {
		names = append(names, f.Name)
	}
	return server, names, inside(namespace, func() error {
		veils, err := mounting.Split(served, len(folders))
		for i, fd := range veils {
			var system unix.Statfs_t
			if nested[names[i]] = fd; unix.Fstatfs(folders[i].Descriptor, &system) != nil || system.Flags&unix.ST_RDONLY != 0 {
				err = cmp.Or(err, mounting.Restrict(fd, unix.MOUNT_ATTR_RDONLY, 0))
			}
		}
		if err != nil {
			return err
		}
		for _, target := range slices.Sorted(maps.Keys(nested)) { // parents first
			if err := unix.MoveMount(nested[target], "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
				return fmt.Errorf("mounting %s: %w", target, err)
			}
		}
		return nil
	})
}

// inside runs work on a thread that has entered a mount namespace.
func inside(namespace int, work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // and never unlocked, so that the thread ends here
		err := cmp.Or(unix.Unshare(unix.CLONE_FS), unix.Setns(namespace, unix.CLONE_NEWNS))
		if err == nil {
			err = work()
		}
		done <- err
	}()
	return <-done
}

// The main thread cannot end, so it must not be the one that enters.
func init() { runtime.LockOSThread() }

func gather(proc *os.Root, hidden, listed []string, nested map[string]int) (folders []veil.Folder, err error) {
	points, err := procfs.MountPoints(proc, unix.Gettid())
	if err != nil {
		return nil, err
	}
	mounts := map[string]bool{}
	for _, point := range points {
		if info, err := os.Stat(point); err == nil {
			mounts[point] = info.IsDir()
		}
	}
	var files []string
	for _, file := range hidden {
		dir, err := filepath.EvalSymlinks(filepath.Dir(file)) // the image may have links on the way
		if err != nil {
			return nil, fmt.Errorf("the folder of %s is gone; apply again", file)
		}
		files = append(files, filepath.Join(dir, filepath.Base(file)))
	}
	for i, folder := range listed {
		if listed[i], err = filepath.EvalSymlinks(folder); err != nil {
			return nil, err
		}
	}
	veils := veil.Arrange(files, listed, mounts)
	for top, covered := range veils {
		fd, err := unix.Open(top, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		folders = append(folders, veil.Folder{Name: top, Descriptor: fd, Covered: covered, ListOnly: slices.Contains(listed, top)})
		for path := range covered {
			if target := filepath.Join(top, path); err == nil && veils[target] == nil && slices.Contains(points, target) {
				nested[target], err = unix.OpenTree(unix.AT_FDCWD, target, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", top, err)
		}
	}
	return folders, nil
}
