//go:build linux

package veil

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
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
	watcher sync.WaitGroup

	mutex sync.RWMutex
	held  map[inode]held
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
	fd     int
	folder *folder
	path   string
}

func watchCovers(folders []*folder, escaped func(error)) (*covers, error) {
	events, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("watching what is hidden: %w; raise fs.inotify.max_user_instances", err)
	}
	c := &covers{folders: folders, escaped: escaped, inotify: events, events: os.NewFile(uintptr(events), "inotify"), held: map[inode]held{}}
	for _, f := range folders {
		for path := range f.Covered {
			for dir := path; dir != "."; {
				dir = filepath.Dir(dir)
				_, err := unix.InotifyAddWatch(events, byDescriptor(f.Descriptor)+"/"+dir, unix.IN_CREATE|unix.IN_MOVE|unix.IN_MOVE_SELF)
				if err != nil && !os.IsNotExist(err) {
					return c, fmt.Errorf("watching %s: %w", filepath.Join(f.Name, path), err)
				}
			}
		}
	}
	c.refresh()
	c.watcher.Go(func() {
		for buffer := make([]byte, 16<<10); ; {
			size, err := c.events.Read(buffer)
			if err != nil {
				return
			}
			if c.concern(buffer[:size]) {
				c.refresh()
			}
		}
	})
	return c, nil
}

// concern reports whether any event names a covered entry, or none: then something watched has moved, or events were lost.
func (c *covers) concern(events []byte) bool {
	for len(events) >= unix.SizeofInotifyEvent {
		end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[12:])
		name := strings.TrimRight(string(events[unix.SizeofInotifyEvent:end]), "\x00")
		for _, f := range c.folders {
			if name == "" || f.names[name] {
				return true
			}
		}
		events = events[end:]
	}
	return false
}

func (c *covers) refresh() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	var status syscall.Stat_t
	for _, f := range c.folders {
		for path := range f.Covered {
			fd, err := f.locate(f.Descriptor, path, &status)
			if err != nil {
				continue
			}
			if _, known := c.held[inodeOf(f, &status)]; known {
				unix.Close(fd)
				continue
			}
			c.held[inodeOf(f, &status)] = held{fd, f, path}
			_, _ = unix.InotifyAddWatch(c.inotify, byDescriptor(fd), unix.IN_MOVE_SELF|unix.IN_MASK_ADD) // it fails for one that could not be read anyway
		}
	}
	for id, h := range c.held {
		now, _ := os.Readlink(byDescriptor(h.fd))
		top, _ := os.Readlink(byDescriptor(h.folder.Descriptor))
		if syscall.Fstat(h.fd, &status) == nil && status.Nlink == 0 {
			unix.Close(h.fd)
			delete(c.held, id)
		} else if filepath.Dir(now) != filepath.Join(top, filepath.Dir(h.path)) {
			c.escaped(fmt.Errorf("%q was moved out of its folder on the host, so the sandbox was ended", filepath.Join(h.folder.Name, h.path)))
		}
	}
}

func (c *covers) has(f *folder, status *syscall.Stat_t) bool {
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	_, covered := c.held[inodeOf(f, status)]
	return covered
}

func (c *covers) close() {
	c.events.Close()
	c.watcher.Wait()
	for _, h := range c.held {
		unix.Close(h.fd)
	}
}
