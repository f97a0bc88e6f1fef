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
	escaped func(path string)
	events  *os.File
	watcher sync.WaitGroup

	mutex sync.RWMutex
	held  map[inode]held
}

// inode is a file as one folder shows it.
type inode struct {
	folder         *folder
	device, number uint64
}

// held keeps an inode's number from being given to another file.
type held struct {
	fd   int
	path string
}

func watchCovers(folders []*folder, escaped func(string)) (*covers, error) {
	events, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("watching what is hidden: %w; raise fs.inotify.max_user_instances", err)
	}
	c := &covers{folders: folders, escaped: escaped, events: os.NewFile(uintptr(events), "inotify"), held: map[inode]held{}}
	names := map[string]bool{}
	for _, f := range folders {
		for path := range f.Covered {
			names[filepath.Base(path)] = true
			_, err := unix.InotifyAddWatch(events, byDescriptor(f.fd)+"/"+filepath.Dir(path), unix.IN_CREATE|unix.IN_MOVE)
			if err != nil && !os.IsNotExist(err) {
				return c, fmt.Errorf("watching %s: %w", filepath.Join(f.Source, path), err)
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
			if concerns(buffer[:size], names) {
				c.refresh()
			}
		}
	})
	return c, nil
}

func concerns(events []byte, names map[string]bool) bool {
	for len(events) >= unix.SizeofInotifyEvent {
		end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[12:])
		if name := strings.TrimRight(string(events[unix.SizeofInotifyEvent:end]), "\x00"); name == "" || names[name] { // none, if some were lost
			return true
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
			fd, err := f.locate(path, &status)
			if err != nil {
				continue
			}
			if _, known := c.held[inode{f, status.Dev, status.Ino}]; known {
				unix.Close(fd)
			} else {
				c.held[inode{f, status.Dev, status.Ino}] = held{fd, path}
			}
		}
	}
	for id, h := range c.held {
		now, _ := os.Readlink(byDescriptor(h.fd))
		top, _ := os.Readlink(byDescriptor(id.folder.fd))
		if !strings.HasPrefix(now, top+"/") {
			c.escaped(filepath.Join(id.folder.Source, h.path))
		} else if syscall.Fstat(h.fd, &status) == nil && status.Nlink == 0 {
			unix.Close(h.fd)
			delete(c.held, id)
		}
	}
}

// check returns errCovered for a covered file. fd must have been opened before the call.
func (c *covers) check(f *folder, fd int, status *syscall.Stat_t) error {
	c.mutex.RLock()
	_, covered := c.held[inode{f, status.Dev, status.Ino}]
	c.mutex.RUnlock()
	if covered {
		return errCovered
	}
	if syscall.Fstat(fd, status) != nil || status.Nlink == 0 { // it may have been covered, and is forgotten
		return syscall.ESTALE
	}
	return nil
}

var errCovered = fmt.Errorf("it is covered: %w", syscall.EROFS)

func (c *covers) close() {
	c.events.Close()
	c.watcher.Wait()
	for _, h := range c.held {
		unix.Close(h.fd)
	}
}
