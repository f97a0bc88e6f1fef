//go:build linux

package veil

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log"
	"path/filepath"
	"runtime"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// Folder is a host folder to serve.
type Folder struct {
	Name       string // for people
	Descriptor int    // the server's to close
	Covered    Covered
	ListOnly   bool // no file in it can be opened, and its folders seem empty
}

// Server shows each of its folders under its index.
type Server struct {
	fs.Inode
	// ShedsCapabilities is for a server that has some, and must not use them for the sandbox.
	ShedsCapabilities bool

	filePins, folderPins pins

	keepers atomic.Int32 // besides the one that opened it
	owner   fuse.Owner
	folders []*folder
	covers  *covers
}

// folder is a Folder being served.
type folder struct {
	Folder
	server *Server
	index  uint64
	device uint64
	top    *fs.Inode
	blanks map[string]*blank // for each covered path
	names  map[string]bool   // the last part of each
}

// Open prepares to serve folders, whose files all show as the user's. escaped is called when the
// host moves a covered file out of its folder, since another grant may show it there.
func Open(folders []Folder, uid, gid int, escaped func(reason error)) (_ *Server, err error) {
	s := &Server{
		owner:    fuse.Owner{Uid: uint32(uid), Gid: uint32(gid)},
		filePins: pins{most: mostFilePins, life: filePinLife}, folderPins: pins{most: mostFolderPins},
	}
	for i, asked := range folders {
		var status syscall.Stat_t
		err = cmp.Or(err, syscall.Fstat(asked.Descriptor, &status))
		f := &folder{Folder: asked, server: s, index: uint64(i), device: status.Dev, blanks: map[string]*blank{}, names: map[string]bool{}}
		for path := range f.Covered {
			f.names[filepath.Base(path)] = true
		}
		s.folders = append(s.folders, f)
	}
	if err == nil {
		s.covers, err = watchCovers(s.folders, escaped)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Serve takes over a mounted FUSE device, and returns when the last of its mounts is gone.
func (s *Server) Serve(device int) error {
	quiet := log.New(io.Discard, "", 0) // standard error is the sandbox's
	options := &fs.Options{NullPermissions: true, Logger: quiet, MountOptions: fuse.MountOptions{
		Logger: quiet, EnableLocks: true, DisableXAttrs: true, DisableReadDirPlus: true, DisableSplice: true,
	}}
	server, err := fuse.NewServer(adapted{fs.NewNodeFS(s, options)}, "/dev/fd/"+strconv.Itoa(device), &options.MountOptions)
	if err == nil {
		server.Serve()
	}
	return err
}

// Keep has the server go on watching until one more Close.
func (s *Server) Keep() { s.keepers.Add(1) }

// Close frees the folders.
func (s *Server) Close() {
	if s.keepers.Add(-1) >= 0 {
		return
	}
	s.folderPins.clear()
	if s.covers != nil {
		s.covers.close()
	}
	for _, f := range s.folders {
		unix.Close(f.Descriptor)
	}
}

// OnAdd implements fs.NodeOnAdder.
func (s *Server) OnAdd(ctx context.Context) {
	for i, f := range s.folders {
		var status syscall.Stat_t
		_ = syscall.Fstat(f.Descriptor, &status) // Open has done it once
		f.top = s.NewPersistentInode(ctx, &node{folder: f, pinned: f.Descriptor}, f.identity(&status))
		s.AddChild(strconv.Itoa(i), f.top, false)
		for path, isFolder := range f.Covered {
			f.blanks[path] = &blank{owner: s.owner}
			s.NewPersistentInode(ctx, f.blanks[path], blankIdentity(isFolder))
		}
	}
}

// identity keeps the host's inode number, unless the file is on another mount, where that could be taken.
func (f *folder) identity(status *syscall.Stat_t) fs.StableAttr {
	return fs.StableAttr{Mode: status.Mode & syscall.S_IFMT, Ino: status.Ino ^ (status.Dev^f.device)<<40, Gen: f.index + 1}
}

func byDescriptor(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// unprivileged runs work with no more rights than the sandbox would have had on the folder itself.
func (n *node) unprivileged(work func() error) syscall.Errno {
	if n.folder.server.ShedsCapabilities {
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
