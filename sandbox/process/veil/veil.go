//go:build linux

package veil

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// Folder is a host folder to serve.
type Folder struct {
	Source string // no link in it is followed
	// Covered maps relative paths, which show as empty, to whether each is a folder.
	Covered map[string]bool
}

// Server shows each of its folders under its index.
type Server struct {
	fs.Inode
	owner   fuse.Owner
	folders []*folder
	covers  *covers
}

// folder is a Folder being served.
type folder struct {
	Folder
	server *Server
	index  uint64
	fd     int
	device uint64
	top    *fs.Inode
	blanks map[string]*fs.Inode // for each covered path
}

// Open prepares to serve folders, whose files all show as the user's. escaped is called when the
// host moves a covered file out of its folder, since another grant may show it there.
func Open(folders []Folder, uid, gid int, escaped func(path string)) (_ *Server, err error) {
	s := &Server{owner: fuse.Owner{Uid: uint32(uid), Gid: uint32(gid)}}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	for i, asked := range folders {
		f := &folder{Folder: asked, server: s, index: uint64(i), blanks: map[string]*fs.Inode{}}
		how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
		if f.fd, err = unix.Openat2(unix.AT_FDCWD, f.Source, how); err != nil {
			return nil, fmt.Errorf("granting %s: %w", f.Source, err)
		}
		var status syscall.Stat_t
		err = syscall.Fstat(f.fd, &status)
		if f.device, s.folders = status.Dev, append(s.folders, f); err != nil {
			return nil, err
		}
	}
	s.covers, err = watchCovers(s.folders, escaped)
	return s, err
}

// Serve takes over a mounted FUSE device, and returns when the last of its mounts is gone.
func (s *Server) Serve(device int) error {
	quiet := log.New(io.Discard, "", 0) // standard error is the sandbox's
	options := &fs.Options{NullPermissions: true, Logger: quiet, MountOptions: fuse.MountOptions{
		Logger: quiet, EnableLocks: true, DisableXAttrs: true, DisableReadDirPlus: true, DisableSplice: true,
	}}
	server, err := fuse.NewServer(unlocking{fs.NewNodeFS(s, options)}, "/dev/fd/"+strconv.Itoa(device), &options.MountOptions)
	if err == nil {
		server.Serve()
	}
	return err
}

// Close frees the folders.
func (s *Server) Close() {
	if s.covers != nil {
		s.covers.close()
	}
	for _, f := range s.folders {
		unix.Close(f.fd)
	}
}

// OnAdd implements fs.NodeOnAdder.
func (s *Server) OnAdd(ctx context.Context) {
	for i, f := range s.folders {
		var status syscall.Stat_t
		_ = syscall.Fstat(f.fd, &status) // Open has done it once
		f.top = s.NewPersistentInode(ctx, &node{folder: f}, f.identity(&status))
		s.AddChild(strconv.Itoa(i), f.top, false)
		for path, isFolder := range f.Covered {
			f.blanks[path] = s.NewPersistentInode(ctx, &blank{owner: s.owner}, blankIdentity(isFolder))
		}
	}
}

// identity keeps the host's inode number, unless the file is on another mount, where that could be taken.
func (f *folder) identity(status *syscall.Stat_t) fs.StableAttr {
	return fs.StableAttr{Mode: status.Mode & syscall.S_IFMT, Ino: status.Ino ^ (status.Dev^f.device)<<40, Gen: f.index + 1}
}

// locate returns a path descriptor of what is at a relative path, following no link.
func (f *folder) locate(path string, status *syscall.Stat_t) (int, error) {
	fd, err := unix.Openat2(f.fd, path, &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_BENEATH,
	})
	if err != nil {
		return -1, err
	}
	var system unix.Statfs_t
	// A /proc under the folder would tell of this process.
	if err = syscall.Fstat(fd, status); err == nil && status.Dev != f.device && (unix.Fstatfs(fd, &system) != nil || system.Type == unix.PROC_SUPER_MAGIC) {
		err = unix.EACCES
	}
	if err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

func byDescriptor(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

var isRoot = os.Geteuid() == 0

// unprivileged runs work with no more rights than the sandbox would have had on the folder itself.
func unprivileged(work func() error) syscall.Errno {
	if isRoot {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		header, had := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
		err := unix.Capget(header, &had[0])
		none := had
		none[0].Effective, none[1].Effective = 0, 0
		if err != nil || unix.Capset(header, &none[0]) != nil {
			return syscall.EPERM
		}
		defer unix.Capset(header, &had[0]) //nolint:errcheck // they are still permitted
	}
	err := work()
	if errno, ok := errors.AsType[syscall.Errno](err); ok || err == nil {
		return errno
	}
	return syscall.EIO
}

// blank stands for what is covered. It never changes, so the kernel keeps what is mounted on it.
type blank struct {
	fs.Inode
	owner fuse.Owner
}

func blankIdentity(isFolder bool) fs.StableAttr {
	if isFolder {
		return fs.StableAttr{Mode: syscall.S_IFDIR}
	}
	return fs.StableAttr{Mode: syscall.S_IFREG}
}

func (b *blank) attributes() fuse.Attr {
	if b.IsDir() {
		return fuse.Attr{Mode: 0o555, Nlink: 2, Owner: b.owner}
	}
	return fuse.Attr{Mode: 0o444, Nlink: 1, Owner: b.owner}
}

func (b *blank) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	out.Attr = b.attributes()
	out.SetTimeout(time.Hour)
	return 0
}

func (*blank) Open(_ context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	if flags&syscall.O_ACCMODE != syscall.O_RDONLY {
		return nil, 0, syscall.EROFS
	}
	return nil, 0, 0
}

func (*blank) Read(context.Context, fs.FileHandle, []byte, int64) (fuse.ReadResult, syscall.Errno) {
	return fuse.ReadResultData(nil), 0
}
