//go:build linux

package veil

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// covers knows each file that is or was at a covered path, so that it stays covered
// under any other name: an editor's backup, a hard link, or another case of its letters.
type covers struct {
	folders []*folder
	escaped func(reason error)
	inotify int
	events  *os.File
	watched map[int][]place
	watcher sync.WaitGroup

	mutex  sync.Mutex
	held   map[inode]held
	lost   error // the first reason that escaped was given
	buffer [16 << 10]byte
}

// inode is a file, or a folder as one veil shows it: another may be serving that very folder.
type inode struct {
	device, number uint64
	in             *folder
}

func inodeOf(f *folder, status *syscall.Stat_t) inode {
	if status.Mode&syscall.S_IFMT != syscall.S_IFDIR {
		f = nil
	}
	return inode{status.Dev, status.Ino, f}
}

// held keeps an inode's number from being given to another file.
type held struct {
	fd    int
	place // where it was covered
}

func (p place) String() string { return filepath.Join(p.folder.Name, p.path) }

func (p place) movedOut() error {
	return fmt.Errorf("%q was moved out of its folder on the host, so the sandbox was ended", p)
}

func watchCovers(folders []*folder, escaped func(error)) (*covers, error) {
	events, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("watching what is hidden: %w; raise fs.inotify.max_user_instances", err)
	}
	c := &covers{
		folders: folders, escaped: escaped, inotify: events, events: os.NewFile(uintptr(events), "inotify"),
		watched: map[int][]place{}, held: map[inode]held{},
	}
	for _, f := range folders {
		for path := range f.Covered {
			for dir := path; dir != "."; {
				dir = filepath.Dir(dir)
				watch, err := unix.InotifyAddWatch(events, byDescriptor(f.Descriptor)+"/"+dir, unix.IN_CREATE|unix.IN_MOVE|unix.IN_MOVE_SELF)
				if err != nil && !os.IsNotExist(err) {
					return c, fmt.Errorf("watching %s: %w", place{f, path}, err)
				} else if !slices.Contains(c.watched[watch], place{f, dir}) && err == nil {
					c.watched[watch] = append(c.watched[watch], place{f, dir})
				}
			}
		}
	}
	c.refresh()
	readable, err := c.events.SyscallConn()
	if err != nil {
		return c, err
	}
	c.watcher.Go(func() {
		_ = readable.Read(func(uintptr) bool { // until it is closed
			c.mutex.Lock()
			defer c.mutex.Unlock()
			c.catchUp()
			return false
		})
	})
	return c, nil
}

func (c *covers) escape(reason error) {
	c.lost = cmp.Or(c.lost, reason)
	c.escaped(reason)
}

// hold covers what is at a place, which came there from a covered one.
func (c *covers) hold(at, from place) {
	var status syscall.Stat_t
	fd, err := at.folder.locate(at.folder.Descriptor, at.path, &status)
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM) {
		c.escape(fmt.Errorf("%q could not be kept hidden, so the sandbox was ended: %w", from, err))
	}
	if err != nil {
		return
	}
	if _, known := c.held[inodeOf(at.folder, &status)]; known {
		unix.Close(fd)
		return
	}
	c.held[inodeOf(at.folder, &status)] = held{fd, from}
	_, _ = unix.InotifyAddWatch(c.inotify, byDescriptor(fd), unix.IN_MOVE_SELF|unix.IN_MASK_ADD) // it fails for one that could not be read anyway
}

// paths returns where a held file is, and where it was covered.
func (h held) paths() (now, covered string) {
	now, _ = os.Readlink(byDescriptor(h.fd))
	top, _ := os.Readlink(byDescriptor(h.folder.Descriptor))
	return now, filepath.Join(top, h.path)
}

func (c *covers) refresh() {
	for _, f := range c.folders {
		for path := range f.Covered {
			c.hold(place{f, path}, place{f, path})
		}
	}
	var status syscall.Stat_t
	for id, h := range c.held {
		switch now, covered := h.paths(); {
		case syscall.Fstat(h.fd, &status) == nil && status.Nlink == 0:
			unix.Close(h.fd)
			delete(c.held, id)
		case filepath.Dir(now) != filepath.Dir(covered):
			c.escape(h.movedOut())
		case id.in != nil && now != covered:
			c.escape(fmt.Errorf("the folder %q was renamed on the host, so the sandbox was ended", h.place))
		}
	}
}

func (c *covers) has(f *folder, status *syscall.Stat_t) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.catchUp()
	_, covered := c.held[inodeOf(f, status)]
	return covered
}

// Astray says what a new start of the sandbox would show, since the host has moved it from a covered path.
func (s *Server) Astray() error {
	c := s.covers
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.catchUp()
	c.refresh()
	const until = "it does not restart until sandform apply"
	if c.lost != nil {
		return fmt.Errorf("%w; %s", c.lost, until)
	}
	for _, h := range c.held {
		// One that has only been unlinked there lives on in a hard link, which is the host's own doing.
		if now, covered := h.paths(); now != covered && now != covered+" (deleted)" {
			if _, stillCovered := h.folder.Covered[filepath.Join(filepath.Dir(h.path), filepath.Base(now))]; !stillCovered {
				return fmt.Errorf("%q is now %q on the host, where the sandbox would see it; %s", h.place, filepath.Base(now), until)
			}
		}
	}
	return nil
}

func (c *covers) close() {
	c.events.Close()
	c.watcher.Wait()
	for _, h := range c.held {
		unix.Close(h.fd)
	}
}
