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
	fs.FileFsyncer
	fs.FileLseeker
	fs.FileAllocater
	fs.FileReleaser
}

func (n *node) newFile(fd int) *file {
	opened := &file{fs.NewLoopbackFile(fd).(contents), fd}
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if n.open == nil {
		n.open = map[*file]bool{}
	}
	n.open[opened] = true
	return opened
}

// atEnd is the offset of a write that appends, wherever the host's own writes have left the end.
const atEnd = math.MaxInt64

func (f *file) Write(_ context.Context, data []byte, offset int64) (uint32, syscall.Errno) {
	flags := 0
	if offset == atEnd {
		offset, flags = 0, unix.RWF_APPEND
	}
	written, err := unix.Pwritev2(f.fd, [][]byte{data}, offset, flags)
	return uint32(max(written, 0)), fs.ToErrno(err)
}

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

func (o ownLocks) free() {
	_ = syscall.FcntlFlock(uintptr(o.fd), unix.F_OFD_SETLK, &syscall.Flock_t{Type: unix.F_UNLCK}) // closing is not enough for a copy
	unix.Close(o.fd)
}

func (l *locks) control(open *file, owner uint64, command int, lock *syscall.Flock_t) error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	own, known := l.owners[owner]
	if lock.Type == unix.F_UNLCK && (!known || lock.Start == 0 && lock.Len == 0) {
		if delete(l.owners, owner); known {
			own.free()
		}
		return nil
	}
	if !known {
		fd, err := unix.Open(byDescriptor(open.fd), unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err != nil { // then it shares its locks with any other process that has this very opening
			fd, err = unix.FcntlInt(uintptr(open.fd), unix.F_DUPFD_CLOEXEC, 0)
		}
		if own = (ownLocks{fd, open}); err != nil {
			return syscall.ENOLCK
		}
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
	errno := n.unprivileged(func() error { return n.locks.control(handle.(*file), owner, unix.F_OFD_GETLK, &lock) })
	lock.Pid = 0 // it is not of the sandbox's namespace
	out.FromFlockT(&lock)
	return errno
}

// Setlk tries for a moment, since the kernel does not wait for the holder's file to be released when that is closed.
func (n *node) Setlk(_ context.Context, handle fs.FileHandle, owner uint64, asked *fuse.FileLock, flags uint32) syscall.Errno {
	errno := n.lock(handle, owner, asked, flags)
	for wait := 200 * time.Microsecond; errno == syscall.EAGAIN && wait < 10*time.Millisecond; wait *= 2 {
		time.Sleep(wait)
		errno = n.lock(handle, owner, asked, flags)
	}
	return errno
}

func (n *node) lock(handle fs.FileHandle, owner uint64, asked *fuse.FileLock, flags uint32) syscall.Errno {
	open := handle.(*file)
	if flags&fuse.FUSE_LK_FLOCK != 0 {
		how := map[uint32]int{unix.F_RDLCK: unix.LOCK_SH, unix.F_WRLCK: unix.LOCK_EX, unix.F_UNLCK: unix.LOCK_UN}[asked.Typ]
		return fs.ToErrno(unix.Flock(open.fd, how|unix.LOCK_NB))
	}
	var lock syscall.Flock_t
	asked.ToFlockT(&lock)
	return n.unprivileged(func() error { return n.locks.control(open, owner, unix.F_OFD_SETLK, &lock) })
}

// Setlkw polls, since a wait in the kernel could not be called off when the sandbox's process is signalled.
func (n *node) Setlkw(ctx context.Context, handle fs.FileHandle, owner uint64, asked *fuse.FileLock, flags uint32) syscall.Errno {
	for {
		if errno := n.lock(handle, owner, asked, flags); errno != syscall.EAGAIN {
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
	n.mutex.Lock()
	delete(n.open, open)
	n.mutex.Unlock()
	n.locks.mutex.Lock()
	defer n.locks.mutex.Unlock()
	for owner, own := range n.locks.owners {
		if own.through == open {
			own.free()
			delete(n.locks.owners, owner)
		}
	}
	return open.Release(ctx)
}

// adapted acts on the parts of requests that the library does not pass on to a node.
type adapted struct{ fuse.RawFileSystem }

func (u adapted) Writev(cancel <-chan struct{}, in *fuse.WriteIn, data [][]byte) (uint32, fuse.Status) {
	if in.Flags&unix.O_APPEND != 0 && in.WriteFlags&fuse.WRITE_CACHE == 0 {
		in.Offset = atEnd
	}
	return u.RawFileSystem.Writev(cancel, in, data)
}

// Flush frees a process's record locks when it closes the file, which FUSE leaves to the server.
func (u adapted) Flush(cancel <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	_ = u.SetLk(cancel, &fuse.LkIn{InHeader: in.InHeader, Fh: in.Fh, Owner: in.LockOwner, Lk: fuse.FileLock{End: math.MaxInt64, Typ: unix.F_UNLCK}})
	return fuse.OK
}
