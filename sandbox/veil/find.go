//go:build linux

package veil

import (
	"errors"
	"fmt"
	"path"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A folder's node keeps a descriptor, so that it stays the same folder wherever that is moved. There are too many files for that.
// A file's node has one for a moment after each lookup, which is when it is opened, and is otherwise found by its name.

var errCovered = fmt.Errorf("it is covered: %w", syscall.EROFS)

// use is given a path descriptor, or an open one, and its status.
type use func(fd int, status *syscall.Stat_t) error

// locate returns a path descriptor of what is at a relative path, following no link.
func (f *folder) locate(dir int, path string, status *syscall.Stat_t) (int, error) {
	fd, err := unix.Openat2(dir, path, &unix.OpenHow{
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

// blankAt returns what stands for an entry of this folder, if that is covered by its path.
func (n *node) blankAt(name string) *blank {
	if !n.folder.names[name] {
		return nil
	}
	return n.folder.blanks[path.Join(n.Path(n.folder.top), name)]
}

// entry returns a path descriptor of an entry of this folder, unless that is covered.
func (n *node) entry(name string, status *syscall.Stat_t) (int, error) {
	defer runtime.KeepAlive(n)
	for attempt := 0; n.blankAt(name) == nil; attempt++ {
		fd, err := n.folder.locate(n.dir, name, status)
		if err != nil {
			return -1, err
		}
		// One that has lost its name may have been covered, and be forgotten by now.
		covered := n.folder.server.covers.has(n.folder, status)
		if !covered && syscall.Fstat(fd, status) == nil && status.Nlink > 0 {
			return fd, nil
		}
		if unix.Close(fd); covered {
			break
		} else if attempt == 10 {
			return -1, syscall.ESTALE
		}
	}
	return -1, errCovered
}

// self finds the node's own file. If the host has replaced that, the kernel is told to look the name up again.
func (n *node) self(work use) error {
	defer runtime.KeepAlive(n)
	var status syscall.Stat_t
	n.mutex.Lock()
	fd := max(n.dir, n.pinned)
	for open := range n.open {
		fd = open.fd
		break
	}
	fd, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	n.mutex.Unlock()
	if name, parent := n.Parent(); err == nil {
		err = syscall.Fstat(fd, &status)
	} else if parent != nil && !n.IsDir() {
		fd, err = parent.Operations().(*node).entry(name, &status)
	}
	if fd >= 0 {
		defer unix.Close(fd)
	}
	switch {
	case errors.Is(err, syscall.ENOENT), errors.Is(err, syscall.EBADF), err == nil && n.folder.identity(&status) != n.StableAttr():
		return syscall.ESTALE
	case err != nil:
		return err
	}
	return work(fd, &status)
}

const (
	mostPins = 512
	pinLife  = 200 * time.Millisecond
)

// pins lists the nodes that have a descriptor for now.
type pins struct {
	mutex sync.Mutex
	nodes []*node
	idle  *time.Timer
}

// add gives the node a descriptor.
func (p *pins) add(n *node, fd int) {
	n.mutex.Lock()
	fd, n.pinned = n.pinned, fd
	n.mutex.Unlock()
	if fd >= 0 {
		unix.Close(fd)
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if n.pins, p.nodes = n.pins+1, append(p.nodes, n); len(p.nodes) > mostPins {
		p.dropOldest()
	}
	if p.idle == nil {
		p.idle = time.AfterFunc(pinLife, p.clear)
	}
	p.idle.Reset(pinLife)
}

func (p *pins) dropOldest() {
	n := p.nodes[0]
	if n.pins, p.nodes = n.pins-1, p.nodes[1:]; n.pins == 0 {
		n.mutex.Lock()
		defer n.mutex.Unlock()
		if n.pinned >= 0 {
			unix.Close(n.pinned)
		}
		n.pinned = -1
	}
}

func (p *pins) clear() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for len(p.nodes) > 0 {
		p.dropOldest()
	}
}
