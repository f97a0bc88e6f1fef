//go:build linux

package veil

import (
	"cmp"
	"context"
	"path"
	"strings"
	"sync"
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

// node is a file or a folder of the host's.
type node struct {
	fs.Inode
	folder *folder
	pins   int // how often it is among the server's pins, under their mutex
	locks  locks

	mutex  sync.Mutex
	pinned int // a path descriptor, or -1
	open   map[*file]bool
}

// on is self for a request.
func (n *node) on(work use) syscall.Errno {
	return n.unprivileged(func() error { return n.self(work) })
}

func (n *node) describe(status *syscall.Stat_t, into *fuse.Attr) {
	into.FromStat(status)
	into.Ino, into.Owner = n.StableAttr().Ino, n.folder.server.owner
}

// child returns the node of what a path descriptor is of, and takes that over.
func (n *node) child(ctx context.Context, name string, fd int, status *syscall.Stat_t, out *fuse.EntryOut) *node {
	var found *node
	if known := n.GetChild(name); known != nil && known.StableAttr() == n.folder.identity(status) {
		found, _ = known.Operations().(*node)
	}
	isNew := found == nil
	if isNew {
		found = &node{folder: n.folder, pinned: -1}
		n.NewInode(ctx, found, n.folder.identity(status))
	}
	found.describe(status, &out.Attr)
	if out.SetAttrTimeout(attributesLife); !found.IsDir() {
		n.folder.server.filePins.add(found, fd)
	} else if out.SetEntryTimeout(folderLife); isNew {
		n.folder.server.folderPins.add(found, fd)
	} else {
		unix.Close(fd)
	}
	return found
}

func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (found *fs.Inode, errno syscall.Errno) {
	if n.unlisted() && !n.folder.leadsToMount(path.Join(n.Path(n.folder.top), name)) {
		return nil, syscall.ENOENT
	}
	empty := n.blankAt(name)
	if empty == nil {
		errno = n.unprivileged(func() error {
			var status syscall.Stat_t
			fd, err := n.entry(name, &status)
			if err == nil {
				found = n.child(ctx, name, fd, &status, out).EmbeddedInode()
			}
			return err
		})
		if errno != syscall.EROFS {
			return found, errno
		}
		empty = &blank{owner: n.folder.server.owner}
		n.NewInode(ctx, empty, blankIdentity(false))
	}
	out.Attr = empty.attributes()
	return empty.EmbeddedInode(), 0
}

// unlisted reports whether this is a folder in a listed one, which shows as empty.
func (n *node) unlisted() bool { return n.folder.ListOnly && n.EmbeddedInode() != n.folder.top }

func (f *folder) leadsToMount(inside string) bool {
	for covered := range f.Covered {
		if strings.HasPrefix(covered+"/", inside+"/") {
			return true
		}
	}
	return false
}

// opened is on, for the open file if there is one.
func (n *node) opened(handle fs.FileHandle, work use) syscall.Errno {
	open, isOpen := handle.(*file)
	if !isOpen {
		return n.on(work)
	}
	return n.unprivileged(func() error {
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
	return n.on(func(fd int, _ *syscall.Stat_t) error {
		return unix.Faccessat2(fd, "", mask, unix.AT_EMPTY_PATH|unix.AT_EACCESS)
	})
}

func (n *node) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	var system syscall.Statfs_t
	err := syscall.Fstatfs(n.folder.Descriptor, &system)
	out.FromStatfsT(&system)
	return fs.ToErrno(err)
}

func (n *node) Readlink(context.Context) (target []byte, errno syscall.Errno) {
	errno = n.on(func(fd int, _ *syscall.Stat_t) error {
		target = make([]byte, unix.PathMax)
		size, err := unix.Readlinkat(fd, "", target)
		target = target[:max(size, 0)]
		return err
	})
	return target, errno
}

func (n *node) OpendirHandle(context.Context, uint32) (stream fs.FileHandle, flags uint32, errno syscall.Errno) {
	if n.unlisted() {
		return noEntries{}, 0, 0
	}
	errno = n.on(func(dir int, _ *syscall.Stat_t) error {
		fd, err := unix.Open(byDescriptor(dir), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err == nil {
			entries, _ := fs.NewLoopbackDirStreamFd(fd)
			stream = listing{entries.(listable)}
		}
		return err
	})
	return stream, 0, errno
}

type noEntries struct{}

func (noEntries) Readdirent(context.Context) (*fuse.DirEntry, syscall.Errno) { return nil, 0 }
func (noEntries) Seekdir(context.Context, uint64) syscall.Errno              { return 0 }

// listing leaves out ioctl, which would reach the host's folder past a read-only mount.
type listing struct{ listable }

type listable interface {
	fs.FileReaddirenter
	fs.FileSeekdirer
	fs.FileFsyncdirer
	fs.FileReleasedirer
}

func (n *node) Open(_ context.Context, flags uint32) (handle fs.FileHandle, fuseFlags uint32, errno syscall.Errno) {
	errno = n.on(func(found int, status *syscall.Stat_t) error {
		if n.folder.ListOnly {
			return syscall.EACCES
		} else if n.folder.server.covers.has(n.folder, status) { // it has been put in a hidden file's place since the lookup
			return syscall.ESTALE
		}
		fd, err := unix.Open(byDescriptor(found), hostFlags(flags), 0)
		if err == nil {
			handle = n.newFile(fd)
		}
		return err
	})
	return handle, openFlags(flags), errno
}

func openFlags(flags uint32) uint32 {
	switch {
	case flags&unix.O_ACCMODE == unix.O_RDONLY: // it saves a request; a lock taken through it goes with its last descriptor
		return fuse.FOPEN_NOFLUSH
	case flags&unix.O_APPEND != 0: // through the cache, a write would be split at a page's end
		return fuse.FOPEN_DIRECT_IO
	}
	return 0
}

// hostFlags leaves appending to each write, which the sandbox can turn on and off.
func hostFlags(flags uint32) int {
	return int(flags)&(unix.O_ACCMODE|unix.O_TRUNC|unix.O_SYNC) | unix.O_CLOEXEC
}
