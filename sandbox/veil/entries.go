//go:build linux

package veil

import (
	"context"
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// in gives work this folder, for a change to an entry that is not covered.
func (n *node) in(name string, work func(dir int) error) error {
	if fd, err := n.entry(name, new(syscall.Stat_t)); errors.Is(err, errCovered) {
		return syscall.EBUSY // as for a mount point
	} else if err == nil {
		unix.Close(fd)
	}
	return n.self(func(dir int, _ *syscall.Stat_t) error { return work(dir) })
}

// add makes an entry. The kernel has applied the sandbox's umask to mode, and this process's own is undone.
func (n *node) add(ctx context.Context, name string, mode uint32, out *fuse.EntryOut, create func(dir int) error) (made *fs.Inode, errno syscall.Errno) {
	errno = n.unprivileged(func() error {
		if err := n.in(name, create); err != nil {
			return err
		}
		var status syscall.Stat_t
		fd, err := n.entry(name, &status)
		if err != nil {
			return err
		}
		if missing := mode & 0o777 &^ status.Mode; missing != 0 && unix.Chmod(byDescriptor(fd), status.Mode&0o7777|missing) == nil {
			status.Mode |= missing
		}
		made = n.child(ctx, name, fd, &status, out).EmbeddedInode()
		return nil
	})
	return made, errno
}

func (n *node) Create(ctx context.Context, name string, flags, mode uint32, out *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	fd := -1
	made, errno := n.add(ctx, name, mode, out, func(dir int) (err error) {
		// What the host has put there since the lookup may be covered, so it is looked up again.
		if fd, err = unix.Openat(dir, name, hostFlags(flags)|unix.O_CREAT|unix.O_EXCL, mode); errors.Is(err, unix.EEXIST) && flags&unix.O_EXCL == 0 {
			return syscall.ESTALE
		}
		return err
	})
	if errno != 0 {
		unix.Close(fd)
		return nil, nil, 0, errno
	}
	return made, made.Operations().(*node).newFile(fd), openFlags(flags), 0
}

func (n *node) Mkdir(ctx context.Context, name string, mode uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.add(ctx, name, mode, out, func(dir int) error { return unix.Mkdirat(dir, name, mode) })
}

func (n *node) Mknod(ctx context.Context, name string, mode, device uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.add(ctx, name, mode, out, func(dir int) error { return unix.Mknodat(dir, name, mode, int(device)) })
}

func (n *node) Symlink(ctx context.Context, target, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.add(ctx, name, 0, out, func(dir int) error { return unix.Symlinkat(target, dir, name) })
}

func (n *node) Link(ctx context.Context, target fs.InodeEmbedder, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	existing, real := target.(*node)
	if !real {
		return nil, syscall.EXDEV
	}
	return n.add(ctx, name, 0, out, func(dir int) error {
		return existing.self(func(fd int, _ *syscall.Stat_t) error {
			return unix.Linkat(unix.AT_FDCWD, byDescriptor(fd), dir, name, unix.AT_SYMLINK_FOLLOW)
		})
	})
}

func (n *node) remove(name string, flags int) syscall.Errno {
	return n.unprivileged(func() error {
		return n.in(name, func(dir int) error { return unix.Unlinkat(dir, name, flags) })
	})
}

func (n *node) Unlink(_ context.Context, name string) syscall.Errno { return n.remove(name, 0) }
func (n *node) Rmdir(_ context.Context, name string) syscall.Errno {
	return n.remove(name, unix.AT_REMOVEDIR)
}

func (n *node) Rename(_ context.Context, name string, parent fs.InodeEmbedder, newName string, flags uint32) syscall.Errno {
	into, real := parent.(*node)
	if !real {
		return syscall.EROFS
	}
	return n.unprivileged(func() error {
		return n.in(name, func(from int) error {
			return into.in(newName, func(to int) error { return unix.Renameat2(from, name, to, newName, uint(flags)) })
		})
	})
}
