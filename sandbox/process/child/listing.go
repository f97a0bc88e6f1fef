//go:build linux && (amd64 || arm64)

package child

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Listing has the entries of a host folder stand in a folder in memory, with their metadata and without their contents.
type Listing struct{ Source, Target string }

// mostListed bounds the time and the memory that one takes.
const mostListed = 100_000

// standIn is one entry of a listing.
type standIn struct {
	name, link string
	status     unix.Stat_t
}

func (l Listing) read() ([]standIn, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, l.Source, &unix.OpenHow{Flags: unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil, err
	}
	folder := os.NewFile(uintptr(fd), l.Source)
	defer folder.Close()
	names, _ := folder.Readdirnames(mostListed + 1) // an empty one gives io.EOF
	if len(names) > mostListed {
		return nil, fmt.Errorf("it has more than %d entries", mostListed)
	}
	entries := make([]standIn, 0, len(names))
	for _, name := range names {
		entry := standIn{name: name}
		if unix.Fstatat(fd, name, &entry.status, unix.AT_SYMLINK_NOFOLLOW) != nil { // it has just gone
			continue
		}
		if entry.status.Mode&unix.S_IFMT == unix.S_IFLNK {
			if entry.link, err = os.Readlink(ByDescriptor(fd) + "/" + name); err != nil {
				continue
			}
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

// fill comes after the mounts, which have the first claim on a name.
func (l Listing) fill(entries []standIn) error {
	dir, err := unix.Open(l.Target, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	for _, entry := range entries {
		err := entry.makeIn(dir)
		if err == nil {
			err = unix.UtimesNanoAt(dir, entry.name, []unix.Timespec{entry.status.Atim, entry.status.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
		}
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

func (s standIn) makeIn(dir int) error {
	switch s.status.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		return unix.Mkdirat(dir, s.name, 0o755)
	case unix.S_IFLNK:
		return unix.Symlinkat(s.link, dir, s.name)
	}
	// It is a hole of the file's size, which takes no memory. Nobody may read it, or it would seem to hold zeros.
	fd, err := unix.Openat(dir, s.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, s.status.Mode&0o111)
	if err != nil {
		return err
	}
	return errors.Join(unix.Ftruncate(fd, s.status.Size), unix.Close(fd))
}
