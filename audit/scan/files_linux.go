package scan

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// errReplaced means that a name no longer stands for what it did a moment ago.
var errReplaced = errors.New("it keeps being replaced")

// reach is how much of a tree a walk reads.
type reach int

const (
	changes    reach = iota // what is not older than the container
	everything              // all of it
	devices                 // all but the device nodes and links that the engine puts in /dev
)

// walker takes one name at a time from an open folder, and so never follows a link.
type walker struct {
	ctx     context.Context
	emit    func(Finding) error
	since   time.Time
	ignore  Patterns
	apart   map[string]bool // mount points, and the tops of other walks
	overlay bool

	hash   hash.Hash
	buffer []byte
	hashed int64
}

func files(ctx context.Context, root *os.Root, request Request, mounts []string, emit func(Finding) error) error {
	w := &walker{
		ctx: ctx, emit: emit, since: request.Since, ignore: Ignores(request.Ignore), apart: map[string]bool{},
		overlay: isOverlay(root), hash: sha256.New(), buffer: make([]byte, 64<<10),
	}
	tops := slices.Compact(slices.Sorted(slices.Values(request.Whole)))
	for _, mount := range mounts {
		w.apart[mount] = true
	}
	for _, top := range tops {
		w.apart[string(top)] = true
	}
	var listed bool
	var err error
	if !request.SkipRoot {
		listed, err = w.list(root, "/", changes, 0)
	}
	if err == nil {
		err = emit(Finding{Entry: &Entry{Path: "/", Attributes: Attributes{Type: Folder}, Listed: listed}})
	}
	if err == nil && w.apart["/dev"] {
		err = w.descend(root, "/", []string{"dev"}, devices)
	}
	for _, top := range tops {
		if names := segments(string(top)[1:]); err == nil && names != nil {
			err = w.descend(root, "/", names, everything)
		}
	}
	return err
}

// isOverlay matters because an overlay copies up every folder above a change, which renews their ctimes.
func isOverlay(root *os.Root) bool {
	const overlayMagic = 0x794c7630
	dir, err := root.Open(".")
	if err != nil {
		return false
	}
	defer dir.Close()
	var stat syscall.Statfs_t
	return syscall.Fstatfs(int(dir.Fd()), &stat) == nil && stat.Type == overlayMagic
}

// descend goes down names from dir, which is at the path at, and visits the last.
func (w *walker) descend(dir *os.Root, at string, names []string, reach reach) error {
	if len(names) == 1 {
		return w.visit(dir, path.Join(at, names[0]), reach, 0)
	}
	top := path.Join(at, path.Join(names...))
	next, err := openFolder(dir, names[0])
	if errors.Is(err, errReplaced) {
		if _, notLink := dir.Readlink(names[0]); notLink != nil {
			return nil
		}
		err = fmt.Errorf("%s is a link; watch the path that it leads to", path.Join(at, names[0]))
	}
	if err != nil {
		return w.gap(top, err)
	}
	defer next.Close()
	return w.descend(next, path.Join(at, names[0]), names[1:], reach)
}

func (w *walker) list(dir *os.Root, at string, reach reach, depth int) (complete bool, err error) {
	listing, err := dir.Open(".")
	if err != nil {
		return false, w.gap(at, err)
	}
	defer listing.Close()
	for {
		names, err := listing.Readdirnames(256)
		if errors.Is(err, io.EOF) {
			return true, nil
		} else if err != nil {
			return false, w.gap(at, err)
		}
		for _, name := range names {
			if child := path.Join(at, name); !w.apart[child] {
				if err := w.visit(dir, child, reach, depth+1); err != nil {
					return false, err
				}
			}
		}
	}
}

// visit reports the file at a path in dir. Its error ends the whole scan.
func (w *walker) visit(dir *os.Root, at string, reach reach, depth int) error {
	if w.ctx.Err() != nil {
		return context.Cause(w.ctx)
	}
	if w.ignore.Match(at) {
		return nil
	}
	name := path.Base(at)
	info, err := dir.Lstat(name)
	if err != nil {
		return w.gap(at, err)
	}
	entry, changed := describe(at, info)
	entry.Old = reach == changes && changed.Before(w.since)
	switch {
	case reach == devices && entry.Type != Regular && entry.Type != Folder:
		return nil
	case entry.Type == Link:
		var target string
		target, err = dir.Readlink(name)
		entry.Content = Text(target)
	case entry.Type == Regular && !entry.Old:
		entry.Content, err = w.digest(dir, name)
	case entry.Type == Folder && depth >= maxDepth:
		err = fmt.Errorf("it is more than %d folders deep", maxDepth)
	case entry.Type == Folder && (!entry.Old || !w.overlay):
		var folder *os.Root
		if folder, err = openFolder(dir, name); err != nil {
			break
		}
		defer folder.Close()
		if entry.Listed, err = w.list(folder, at, reach, depth); err != nil || reach == devices {
			return err
		}
	}
	if err != nil {
		if stop := w.gap(at, err); stop != nil || errors.Is(err, fs.ErrNotExist) {
			return stop
		}
	}
	return w.emit(Finding{Entry: &entry})
}

// gap reports what could not be read. What has gone meanwhile is simply absent.
func (w *walker) gap(at string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return w.emit(Finding{Gap: &Gap{KindFile, Text(at), reason(err)}})
}

func reason(err error) string {
	if failure := new(fs.PathError); errors.As(err, &failure) {
		err = failure.Err
	}
	return err.Error()
}

func describe(at string, info fs.FileInfo) (entry Entry, changed time.Time) {
	stat, _ := info.Sys().(*syscall.Stat_t)
	changed = time.Unix(stat.Ctim.Unix())
	entry = Entry{Path: Text(at), Age: time.Since(changed), Attributes: Attributes{Mode: stat.Mode & 0o7777, UID: stat.Uid, GID: stat.Gid}}
	switch info.Mode().Type() {
	case 0:
		entry.Type, entry.Size = Regular, info.Size()
	case fs.ModeDir:
		entry.Type = Folder
	case fs.ModeSymlink:
		entry.Type, entry.Mode = Link, 0
	case fs.ModeNamedPipe:
		entry.Type = Pipe
	case fs.ModeSocket:
		entry.Type = Socket
	default:
		entry.Type = Device
	}
	return entry, changed
}

func (w *walker) digest(dir *os.Root, name string) (Text, error) {
	pinned, size, err := pin(dir, name, 0)
	if err != nil {
		return "", err
	}
	defer pinned.Close()
	switch {
	case size > MaxFileSize:
		return "", fmt.Errorf("it is larger than %d GiB", MaxFileSize>>30)
	case w.hashed+size > maxHashed:
		return "", fmt.Errorf("more than %d GiB of files have changed", maxHashed>>30)
	}
	w.hashed += size
	file, err := os.Open(descriptorPath(pinned))
	if err != nil {
		return "", err
	}
	defer file.Close()
	w.hash.Reset()
	if _, err := io.CopyBuffer(w.hash, io.LimitReader(file, size), w.buffer); err != nil {
		return "", err
	}
	return Text(hex.EncodeToString(w.hash.Sum(nil))), nil
}

func openFolder(dir *os.Root, name string) (*os.Root, error) {
	pinned, _, err := pin(dir, name, fs.ModeDir)
	if err != nil {
		return nil, err
	}
	defer pinned.Close()
	return os.OpenRoot(descriptorPath(pinned))
}

// pin takes hold of a file without opening it. The sandbox can swap a name for
// a link, a pipe or a device at any time, but cannot change what is pinned.
func pin(dir *os.Root, name string, want fs.FileMode) (pinned *os.File, size int64, err error) {
	const pathOnly = 0x200000 // O_PATH
	pinned, err = dir.OpenFile(name, pathOnly|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, 0, err
	}
	info, err := pinned.Stat()
	if err == nil && info.Mode().Type() != want {
		err = errReplaced
	}
	if err != nil {
		return nil, 0, errors.Join(err, pinned.Close())
	}
	return pinned, info.Size(), nil
}

func descriptorPath(file *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(file.Fd())) }
