//go:build linux

package veil

import (
	"errors"
	"fmt"
	"path"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The latest folders' nodes keep a descriptor, so that each stays the same folder wherever that is moved. A file's node has
// one for a moment after each lookup, which is when it is opened. A node that has none is found by its name.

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
	dir, err := n.descriptor()
	if err != nil {
		return -1, err
	}
	defer unix.Close(dir)
	for attempt := 0; n.blankAt(name) == nil; attempt++ {
		fd, err := n.folder.locate(dir, name, status)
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

// descriptor returns a new one of the node's own file. If the host has replaced that, the kernel is told to look the name up again.
func (n *node) descriptor() (int, error) {
	n.mutex.Lock()
	fd := n.pinned
	for open := range n.open {
		fd = open.fd
		break
	}
	fd, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	n.mutex.Unlock()
	if !errors.Is(err, syscall.EBADF) {
		return fd, err
	}
	name, parent := n.Parent()
	if parent == nil {
		return -1, syscall.ESTALE
	}
	var status syscall.Stat_t
	switch fd, err = parent.Operations().(*node).entry(name, &status); {
	case errors.Is(err, syscall.ENOENT):
		return -1, syscall.ESTALE
	case err != nil:
		return -1, err
	case n.folder.identity(&status) != n.StableAttr():
		unix.Close(fd)
		return -1, syscall.ESTALE
	}
	if n.IsDir() {
		if kept, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0); err == nil {
			n.folder.server.folderPins.add(n, kept)
		}
	}
	return fd, nil
}

// self gives work the node's own file.
func (n *node) self(work use) error {
	fd, err := n.descriptor()
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var status syscall.Stat_t
	if err := syscall.Fstat(fd, &status); err != nil {
		return err
	}
	return work(fd, &status)
}

const (
	mostFilePins   = 512
	mostFolderPins = 2048
	filePinLife    = 200 * time.Millisecond
)

// pins lists the nodes that have a descriptor for now.
type pins struct {
	most int
	life time.Duration // for which they outlast the latest, or 0 for ever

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
	if n.pins, p.nodes = n.pins+1, append(p.nodes, n); len(p.nodes) > p.most {
		p.dropOldest()
	}
	if p.idle != nil {
		p.idle.Reset(p.life)
	} else if p.life > 0 {
		p.idle = time.AfterFunc(p.life, p.clear)
	}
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
