//go:build linux

package veil

import (
	"encoding/binary"
	"errors"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// place is a path in a served folder.
type place struct {
	folder *folder
	path   string
}

// trail follows files from covered paths through the host's renames, since one may be gone from there before it can be held.
type trail struct {
	moving  map[uint32]place // by the cookie of a rename, the covered path that its file came from
	arrived map[place]place  // and the same by where the file is now
	stirred bool             // something at a covered path has changed
}

// catchUp takes in all that the host has done so far. The caller has the mutex.
func (c *covers) catchUp() {
	const betweenHalves = 20 * time.Millisecond // the two events of a rename are not queued at once
	size, _ := unix.Read(c.inotify, c.buffer[:])
	if size <= 0 {
		return
	}
	t := trail{moving: map[uint32]place{}, arrived: map[place]place{}}
	for size > 0 {
		c.follow(&t, c.buffer[:size])
		for at, from := range t.arrived {
			c.hold(at, from)
		}
		if t.stirred {
			t.stirred = false
			c.refresh()
		}
		if size, _ = unix.Read(c.inotify, c.buffer[:]); size <= 0 && len(t.moving) > 0 {
			time.Sleep(betweenHalves)
			size, _ = unix.Read(c.inotify, c.buffer[:])
		}
	}
	for _, from := range t.moving {
		c.escape(from.movedOut())
	}
}

func (c *covers) follow(t *trail, events []byte) {
	for order := binary.NativeEndian; len(events) >= unix.SizeofInotifyEvent; {
		watch, mask, cookie := int(int32(order.Uint32(events))), order.Uint32(events[4:]), order.Uint32(events[8:])
		end := unix.SizeofInotifyEvent + order.Uint32(events[12:])
		name := strings.TrimRight(string(events[unix.SizeofInotifyEvent:end]), "\x00")
		if events = events[end:]; mask&unix.IN_Q_OVERFLOW != 0 {
			c.escape(errors.New("the host changed the folder of a hidden file faster than could be followed, so the sandbox was ended"))
		}
		t.stirred = t.stirred || name == "" // something watched has moved
		origin, isArrival := t.moving[cookie]
		if isArrival = isArrival && mask&unix.IN_MOVED_TO != 0; isArrival {
			delete(t.moving, cookie)
		}
		for _, dir := range c.watched[watch] {
			at := place{dir.folder, filepath.Join(dir.path, name)}
			from, isFollowed := t.arrived[at]
			delete(t.arrived, at)
			if _, covered := at.folder.Covered[at.path]; covered {
				from, isFollowed, t.stirred = at, true, true
			}
			if isArrival && origin.folder == at.folder {
				t.arrived[at] = origin
			} else if isFollowed && mask&unix.IN_MOVED_FROM != 0 {
				t.moving[cookie] = from
			}
		}
	}
}
