//go:build linux

package veil

import (
	"cmp"
	"context"
	"errors"
	"path"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	// A file's name is looked up every time, so that the host's edits show at once. A folder's is kept for this long.
	folderLife = 50 * time.Millisecond
	// attributesLife spares the second request that would follow each lookup.
	attributesLife = time.Millisecond
)

// node is a file or a folder of the host's, which is found by its path for each request.
type node struct {
	fs.Inode
	folder *folder
	locks  locks
}

func (n *node) path(name string) string { return path.Join(".", n.Path(n.folder.top), name) }

// at gives work a path descriptor of the node's entry of that name, or of the node itself.
func (n *node) at(name string, work func(fd int, status *syscall.Stat_t) error) error {
	var status syscall.Stat_t
	at := n.path(name)
	if n.folder.blanks[at] != nil {
		return errCovered
	}
	fd, err := n.folder.locate(at, &status)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := n.folder.server.covers.check(n.folder, fd, &status); err != nil {
		return err
	}
	return work(fd, &status)
}

// self is at for the node. If the host has replaced it, the kernel is told to look the name up again.
func (n *node) self(work func(fd int, status *syscall.Stat_t) error) syscall.Errno {
	return unprivileged(func() error {
		err := n.at("", func(fd int, status *syscall.Stat_t) error {
			if n.folder.identity(status) != n.StableAttr() {
				return syscall.ESTALE
			}
			return work(fd, status)
		})
		if errors.Is(err, syscall.ENOENT) {
			return syscall.ESTALE
		}
		return err
	})
}

// in gives work the node as the folder of an entry that is to change.
func (n *node) in(name string, work func(dir int) error) error {
	if err := n.at(name, func(int, *syscall.Stat_t) error { return nil }); errors.Is(err, errCovered) {
		return syscall.EBUSY // as for a mount point
	}
	return n.at("", func(dir int, _ *syscall.Stat_t) error { return work(dir) })
}

func (n *node) describe(status *syscall.Stat_t, into *fuse.Attr) {
	into.FromStat(status)
	into.Ino, into.Owner = n.StableAttr().Ino, n.folder.server.owner
}

func (n *node) child(ctx context.Context, status *syscall.Stat_t, out *fuse.EntryOut) *fs.Inode {
	found := &node{folder: n.folder}
	inode := n.NewInode(ctx, found, n.folder.identity(status))
	found.describe(status, &out.Attr)
	if out.SetAttrTimeout(attributesLife); inode.IsDir() {
		out.SetEntryTimeout(folderLife)
	}
	return inode
}

func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (found *fs.Inode, errno syscall.Errno) {
	if found = n.folder.blanks[n.path(name)]; found == nil {
		errno = unprivileged(func() error {
			return n.at(name, func(_ int, status *syscall.Stat_t) error {
				found = n.child(ctx, status, out)
				return nil
			})
		})
		if errno != syscall.EROFS {
			return found, errno
		}
		found = n.NewInode(ctx, &blank{owner: n.folder.server.owner}, blankIdentity(false))
	}
	out.Attr = found.Operations().(*blank).attributes()
	return found, 0
}

// opened gives work the open file if there is one, as it may have no name left.
func (n *node) opened(handle fs.FileHandle, work func(fd int, status *syscall.Stat_t) error) syscall.Errno {
	open, isOpen := handle.(*file)
	if !isOpen {
		return n.self(work)
	}
	return unprivileged(func() error {
		var status syscall.Stat_t
		if err := syscall.Fstat(open.fd, &status); err != nil {
			return err
		}
		return work(open.fd, &status)
	})
}

func (n *node) Getattr(_ context.Context, handle fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	out.SetTimeout(attributesLife)
	return n.opened(handle, func(_ int, status *syscall.Stat_t) error {
		n.describe(status, &out.Attr)
		return nil
	})
}

func (n *node) Setattr(_ context.Context, handle fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	owner := n.folder.server.owner
	if in.Valid&fuse.FATTR_UID != 0 && in.Uid != owner.Uid || in.Valid&fuse.FATTR_GID != 0 && in.Gid != owner.Gid {
		return syscall.EPERM
	}
	return n.opened(handle, func(fd int, status *syscall.Stat_t) (err error) {
		if mode, set := in.GetMode(); set {
			err = unix.Chmod(byDescriptor(fd), mode)
		}
		if size, set := in.GetSize(); set && in.Valid&fuse.FATTR_FH != 0 {
			err = cmp.Or(err, unix.Ftruncate(fd, int64(size)))
		} else if set {
			err = cmp.Or(err, unix.Truncate(byDescriptor(fd), int64(size)))
		}
		if in.Valid&(fuse.FATTR_ATIME|fuse.FATTR_MTIME) != 0 {
			err = cmp.Or(err, unix.UtimesNano(byDescriptor(fd), []unix.Timespec{
				moment(in.Valid, fuse.FATTR_ATIME, fuse.FATTR_ATIME_NOW, in.Atime, in.Atimensec),
				moment(in.Valid, fuse.FATTR_MTIME, fuse.FATTR_MTIME_NOW, in.Mtime, in.Mtimensec),
			}))
		}
		err = cmp.Or(err, syscall.Fstat(fd, status))
		n.describe(status, &out.Attr)
		return err
	})
}

func moment(valid, given, now uint32, seconds uint64, nanoseconds uint32) unix.Timespec {
	switch {
	case valid&given == 0:
		return unix.Timespec{Nsec: unix.UTIME_OMIT}
	case valid&now != 0:
		return unix.Timespec{Nsec: unix.UTIME_NOW}
	}
	return unix.Timespec{Sec: int64(seconds), Nsec: int64(nanoseconds)}
}

func (n *node) Access(_ context.Context, mask uint32) syscall.Errno {
	return n.self(func(fd int, _ *syscall.Stat_t) error {
		return unix.Faccessat2(fd, "", mask, unix.AT_EMPTY_PATH|unix.AT_EACCESS)
	})
}

func (n *node) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	var system syscall.Statfs_t
	err := syscall.Fstatfs(n.folder.fd, &system)
	out.FromStatfsT(&system)
	return fs.ToErrno(err)
}

func (n *node) Readlink(context.Context) (target []byte, errno syscall.Errno) {
	errno = n.self(func(fd int, _ *syscall.Stat_t) error {
		target = make([]byte, unix.PathMax)
		size, err := unix.Readlinkat(fd, "", target)
		target = target[:max(size, 0)]
		return err
	})
	return target, errno
}

func (n *node) OpendirHandle(context.Context, uint32) (stream fs.FileHandle, flags uint32, errno syscall.Errno) {
	errno = n.self(func(dir int, _ *syscall.Stat_t) error {
		fd, err := unix.Open(byDescriptor(dir), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err == nil {
			entries, _ := fs.NewLoopbackDirStreamFd(fd)
			stream = listing{entries.(listable)}
		}
		return err
	})
	return stream, 0, errno
}

// listing leaves out ioctl, which would reach the host's folder past a read-only mount.
type listing struct{ listable }

type listable interface {
	fs.FileReaddirenter
	fs.FileSeekdirer
	fs.FileFsyncdirer
	fs.FileReleasedirer
}

func (n *node) Open(_ context.Context, flags uint32) (handle fs.FileHandle, fuseFlags uint32, errno syscall.Errno) {
	errno = n.self(func(found int, _ *syscall.Stat_t) error {
		fd, err := unix.Open(byDescriptor(found), hostFlags(flags), 0)
		if err == nil {
			handle = newFile(fd)
		}
		return err
	})
	if flags&unix.O_ACCMODE == unix.O_RDONLY { // it saves a request; a lock taken through it goes with its last descriptor
		fuseFlags = fuse.FOPEN_NOFLUSH
	}
	return handle, fuseFlags, errno
}

// hostFlags keeps appending only for a file that cannot be mapped, as pages are written back by offset.
func hostFlags(flags uint32) int {
	kept := int(flags) & (unix.O_ACCMODE | unix.O_TRUNC | unix.O_SYNC)
	if flags&unix.O_ACCMODE == unix.O_WRONLY {
		kept |= int(flags) & unix.O_APPEND
	}
	return kept | unix.O_CLOEXEC
}
