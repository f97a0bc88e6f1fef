//go:build linux && (amd64 || arm64)

package child

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sandform/sandform/internal/mounting"
)

const (
	harmless = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	inert    = harmless | unix.MOUNT_ATTR_NOEXEC
)

// builder holds what is taken from the host until the host's root has been left behind.
type builder struct {
	launch   *Launch
	sources  []int       // for each of launch.Mounts; -1 for none
	listed   [][]standIn // for each of launch.Listings
	devices  map[string]int
	proc     int
	toSeal   []int
	writable []writable
}

// writable is a mount that Landlock must let commands change.
type writable struct {
	fd     int
	rights uint64
}

// buildRoot makes the sandbox's files this process's only ones. Every target is
// resolved after the move, so that no link in an image can lead to the host.
func buildRoot(launch *Launch, veil *Conn) ([]writable, error) {
	defer unix.Umask(unix.Umask(0))
	b := &builder{launch: launch, devices: map[string]int{}}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return nil, fmt.Errorf("the kernel made a user namespace, but forbids mounting in it (%w); sandform doctor says why", err)
	}
	if err := b.gather(); err != nil {
		return nil, err
	}
	if veil != nil {
		if err := b.gatherVeiled(veil); err != nil {
			return nil, fmt.Errorf("hiding a single file needs FUSE (%w); load the fuse module and let this user open /dev/fuse", err)
		}
	}
	root, err := b.newRoot()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(attach(root, "/"), unix.Fchdir(root), unix.PivotRoot(".", ".")); err != nil {
		return nil, fmt.Errorf("entering the sandbox's root: %w", err)
	}
	// The new /proc is allowed only while the old one is in sight.
	if err := b.furnishKernel(); err != nil {
		return nil, err
	}
	if err := errors.Join(unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/")); err != nil {
		return nil, fmt.Errorf("leaving the host's root: %w", err)
	}
	for i, m := range launch.Mounts {
		if err := b.add(m, b.sources[i]); err != nil {
			return nil, fmt.Errorf("mounting %s: %w", m.Target, err)
		}
	}
	for i, listing := range launch.Listings {
		if err := listing.fill(b.listed[i]); err != nil {
			return nil, fmt.Errorf("listing %s: %w", listing.Target, err)
		}
	}
	b.keep(root, launch.WritableRoot)
	for _, fd := range b.toSeal {
		if err := mounting.Restrict(fd, unix.MOUNT_ATTR_RDONLY, 0); err != nil {
			return nil, fmt.Errorf("making a mount read-only: %w", err)
		}
	}
	CloseAll(b.toSeal)
	return b.writable, nil
}

func (b *builder) keep(fd int, isWritable bool) {
	if isWritable {
		b.writable = append(b.writable, writable{fd, allRights})
	} else {
		b.toSeal = append(b.toSeal, fd)
	}
}

// gather copies the host's mounts that the sandbox gets.
func (b *builder) gather() (err error) {
	for _, m := range b.launch.Mounts {
		source := -1
		switch m.Kind {
		case Grant:
			source, err = cloneGrant(m.Source, m.Writable)
		case System:
			if source, err = clone(unix.AT_FDCWD, m.Source, harmless|unix.MOUNT_ATTR_RDONLY); errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
				err = nil
			}
		}
		if err != nil {
			return fmt.Errorf("granting %s: %w", m.Source, err)
		}
		b.sources = append(b.sources, source)
	}
	for _, listing := range b.launch.Listings {
		entries, err := listing.read()
		if b.listed = append(b.listed, entries); err != nil {
			return fmt.Errorf("listing %s: %w", listing.Source, err)
		}
	}
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		if b.devices[name], err = clone(unix.AT_FDCWD, "/dev/"+name, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_RDONLY); err != nil {
			return fmt.Errorf("taking /dev/%s: %w", name, err)
		}
	}
	// It shows only what the reader could trace, which this process is not.
	if b.proc, err = mounting.New("proc", inert, "hidepid", "ptraceable"); err != nil {
		return fmt.Errorf("mounting /proc (%w); a container that covers parts of its own /proc forbids that", err)
	}
	return nil
}

// gatherVeiled mounts the file system that is served from outside, and copies each of its folders.
func (b *builder) gatherVeiled(server *Conn) error {
	device, served, err := mounting.Veil(os.Getuid(), os.Getgid())
	if err == nil {
		err = errors.Join(Send(server, Event{}, device), unix.Close(device))
	}
	if err != nil {
		return err
	}
	var veiled []int
	for i, m := range b.launch.Mounts {
		if m.Kind == Veiled {
			veiled = append(veiled, i)
		}
	}
	folders, err := mounting.Split(served, len(veiled))
	for i, fd := range folders {
		b.sources[veiled[i]], err = fd, cmp.Or(err, mounting.Restrict(fd, grantAttributes(b.launch.Mounts[veiled[i]].Writable), 0))
	}
	return err
}

func grantAttributes(isWritable bool) uint64 {
	if isWritable {
		return harmless
	}
	return harmless | unix.MOUNT_ATTR_RDONLY
}

// OpenGrant follows no link: the plan resolved them all, so one that is there now was put there since.
func OpenGrant(source string) (int, error) {
	return unix.Openat2(unix.AT_FDCWD, source, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

func cloneGrant(source string, isWritable bool) (int, error) {
	fd, err := OpenGrant(source)
	if err != nil {
		return -1, err
	}
	defer unix.Close(fd)
	return clone(fd, "", grantAttributes(isWritable))
}

func clone(at int, path string, attributes uint64) (int, error) {
	fd, err := unix.OpenTree(at, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_EMPTY_PATH)
	if err != nil {
		return -1, err
	}
	return fd, mounting.Restrict(fd, attributes, unix.AT_RECURSIVE)
}

func (b *builder) newMemory(mode uint32, size int64) (int, error) {
	options := []string{"mode", strconv.FormatUint(uint64(mode), 8)}
	if size == 0 {
		size = b.launch.MemorySize
	}
	if size > 0 {
		options = append(options, "size", strconv.FormatInt(size, 10))
	}
	return mounting.New("tmpfs", harmless, options...)
}

func (b *builder) newRoot() (int, error) {
	memory, err := b.newMemory(0o755, 0)
	if err != nil || b.launch.Image == "" {
		return memory, err
	}
	defer unix.Close(memory)
	// Even a read-only image is overlaid, since mount points must be made in it.
	image, err := unix.Open(b.launch.Image, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("the image is no longer in the cache (%w); sandform apply brings it back", err)
	}
	defer unix.Close(image)
	changes := memory
	if b.launch.Changes != "" {
		changes, err = unix.Open(b.launch.Changes, unix.O_PATH|unix.O_CLOEXEC, 0)
		defer unix.Close(changes)
	} else {
		err = attach(memory, "/dev") // an overlay takes only what is attached, and the devices are already taken
	}
	if err != nil {
		return -1, err
	}
	_, _ = unix.Mkdirat(changes, "upper", 0o755), unix.Mkdirat(changes, "work", 0o700) // they are there after a restart
	// By descriptor, as a path could hold the characters that separate options.
	root, err := mounting.New("overlay", harmless, "userxattr", "", "lowerdir", ByDescriptor(image),
		"upperdir", ByDescriptor(changes)+"/upper", "workdir", ByDescriptor(changes)+"/work")
	if err != nil {
		return -1, fmt.Errorf("overlaying the image (%w); it needs the overlay module, and a state folder that is not on an overlay or NFS", err)
	}
	return root, nil
}

// ByDescriptor returns a short path to an open file.
func ByDescriptor(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func attach(fd int, target string) error {
	return unix.MoveMount(fd, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
}

// place attaches a mount, after making a mount point of its kind if there is none.
func place(fd int, target string) error {
	if _, err := os.Stat(target); errors.Is(err, fs.ErrNotExist) {
		var status unix.Stat_t
		if err = unix.Fstat(fd, &status); err == nil && status.Mode&unix.S_IFMT == unix.S_IFDIR {
			err = os.MkdirAll(target, 0o755)
		} else if err == nil {
			err = newFile(target, nil, 0o644)
		}
		if err != nil {
			return err
		}
	}
	return attach(fd, target)
}

func newFile(path string, data []byte, mode uint32) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC, mode)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), path)
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}

func (b *builder) furnishKernel() error {
	dev, err := b.newMemory(0o755, 0)
	terminals, ptsErr := mounting.New("devpts", unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC, "ptmxmode", "666", "mode", "620", "max", "256")
	if err = errors.Join(err, ptsErr); err == nil {
		err = errors.Join(place(b.proc, "/proc"), place(dev, "/dev"), place(terminals, "/dev/pts"))
	}
	for name, fd := range b.devices {
		err = errors.Join(err, place(fd, "/dev/"+name), unix.Close(fd))
	}
	for name, to := range map[string]string{
		"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2",
	} {
		err = errors.Join(err, os.Symlink(to, "/dev/"+name))
	}
	if err != nil {
		return fmt.Errorf("making /proc and /dev: %w", err)
	}
	// Landlock refuses mq_open unless it has a rule for the namespace's queues, which takes a mount of them.
	if queues, err := mounting.New("mqueue", inert); err == nil && place(queues, "/dev/mqueue") == nil {
		b.keep(queues, true)
	}
	CloseAll([]int{b.proc, terminals})
	sealed, err := unix.Dup(dev)
	b.toSeal, b.writable = append(b.toSeal, sealed), append(b.writable, writable{dev, deviceRights})
	return err
}

func (b *builder) add(m Mount, source int) (err error) {
	if m.Covers || m.Optional {
		if _, err := os.Lstat(m.Target); err != nil && m.Optional {
			return nil
		} else if err != nil {
			return errors.New("what it hides is gone; apply again")
		}
	}
	switch m.Kind {
	case Folder:
		return os.MkdirAll(m.Target, 0o755)
	case File:
		return newFile(m.Target, m.Data, m.Mode)
	case Link:
		return os.Symlink(m.Source, m.Target)
	case Memory:
		if source, err = b.newMemory(m.Mode, m.Size); err == nil {
			b.keep(source, m.Writable)
			err = place(source, m.Target)
		}
		return err
	case Inner:
		source, err = clone(unix.AT_FDCWD, m.Source, harmless|unix.MOUNT_ATTR_RDONLY)
	}
	if source < 0 || err != nil {
		return err
	}
	if err := place(source, m.Target); err != nil {
		return err
	}
	var status unix.Stat_t
	switch {
	case m.Writable:
		b.keep(source, true)
	case m.Kind == Grant && unix.Fstat(source, &status) == nil && status.Mode&unix.S_IFMT == unix.S_IFSOCK:
		b.writable = append(b.writable, writable{source, unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX}) // it has no other use
	default:
		return unix.Close(source)
	}
	return nil
}
