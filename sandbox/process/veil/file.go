//go:build linux

package veil

import (
	"context"
	"math"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// file is an open file. It leaves out ioctl, which would reach the host's file past a read-only mount.
type file struct {
	contents
	fd int
}

type contents interface {
	fs.FileReader
	fs.FileWriter
	fs.FileFsyncer
	fs.FileLseeker
	fs.FileAllocater
	fs.FileReleaser
}

func newFile(fd int) *file { return &file{fs.NewLoopbackFile(fd).(contents), fd} }

// locks takes a node's locks on the host, so that they hold against the host's programs too.
// A record lock belongs to a process, so each of the sandbox's gets a description of its own.
type locks struct {
	mutex  sync.Mutex
	owners map[uint64]ownLocks
}

type ownLocks struct {
	fd      int
	through *file
}

func (l *locks) control(open *file, owner uint64, command int, lock *syscall.Flock_t) error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	own, known := l.owners[owner]
	if lock.Type == unix.F_UNLCK && (!known || lock.Start == 0 && lock.Len == 0) {
		if delete(l.owners, owner); known {
			unix.Close(own.fd)
		}
		return nil
	}
	for _, access := range []int{unix.O_RDWR, unix.O_RDONLY, unix.O_WRONLY} { // the most that it may have
		if !known {
			fd, err := unix.Open(byDescriptor(open.fd), access|unix.O_CLOEXEC, 0)
			own, known = ownLocks{fd, open}, err == nil
		}
	}
	if !known {
		return syscall.ENOLCK
	}
	if l.owners == nil {
		l.owners = map[uint64]ownLocks{}
	}
	l.owners[owner] = own
	return syscall.FcntlFlock(uintptr(own.fd), command, lock)
}

func (n *node) Getlk(_ context.Context, handle fs.FileHandle, owner uint64, asked *fuse.FileLock, _ uint32, out *fuse.FileLock) syscall.Errno {
	var lock syscall.Flock_t
	asked.ToFlockT(&lock)
	errno := unprivileged(func() error { return n.locks.control(handle.(*file), owner, unix.F_OFD_GETLK, &lock) })
	lock.Pid = 0 // it is not of the sandbox's namespace
	out.FromFlockT(&lock)
	return errno
}

func (n *node) Setlk(_ context.Context, handle fs.FileHandle, owner uint64, asked *fuse.FileLock, flags uint32) syscall.Errno {
	open := handle.(*file)
	if flags&fuse.FUSE_LK_FLOCK != 0 {
		how := map[uint32]int{unix.F_RDLCK: unix.LOCK_SH, unix.F_WRLCK: unix.LOCK_EX, unix.F_UNLCK: unix.LOCK_UN}[asked.Typ]
		return fs.ToErrno(unix.Flock(open.fd, how|unix.LOCK_NB))
	}
	var lock syscall.Flock_t
	asked.ToFlockT(&lock)
	return unprivileged(func() error { return n.locks.control(open, owner, unix.F_OFD_SETLK, &lock) })
}

// Setlkw polls, since a wait in the kernel could not be called off when the sandbox's process is signalled.
func (n *node) Setlkw(ctx context.Context, handle fs.FileHandle, owner uint64, asked *fuse.FileLock, flags uint32) syscall.Errno {
	for {
		if errno := n.Setlk(ctx, handle, owner, asked, flags); errno != syscall.EAGAIN {
			return errno
		}
		select {
		case <-ctx.Done():
			return syscall.EINTR
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func (n *node) Release(ctx context.Context, handle fs.FileHandle) syscall.Errno {
	open := handle.(*file)
	n.locks.mutex.Lock()
	defer n.locks.mutex.Unlock()
	for owner, own := range n.locks.owners {
		if own.through == open {
			unix.Close(own.fd)
			delete(n.locks.owners, owner)
		}
	}
	return open.Release(ctx)
}

// unlocking frees a process's record locks when it closes the file, which FUSE leaves to the server.
type unlocking struct{ fuse.RawFileSystem }

func (u unlocking) Flush(cancel <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	_ = u.SetLk(cancel, &fuse.LkIn{InHeader: in.InHeader, Fh: in.Fh, Owner: in.LockOwner, Lk: fuse.FileLock{End: math.MaxInt64, Typ: unix.F_UNLCK}})
	return fuse.OK
}
