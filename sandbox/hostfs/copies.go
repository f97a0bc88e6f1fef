package hostfs

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"github.com/sandform/sandform/schema"
)

// Copies stands temporary copies in for the host paths that disposable sandboxes may write.
type Copies struct {
	mutex sync.Mutex
	dir   string
	made  map[string]string // original → copy
}

// StandIn returns binds with each writable one, and all that is mounted from below it, moved to a copy.
func (c *Copies) StandIn(anchors schema.Anchors, binds []schema.Bind) ([]schema.Bind, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	binds = slices.Clone(binds)
	slices.SortFunc(binds, func(a, b schema.Bind) int { return cmp.Compare(anchors.Abs(a.Source), anchors.Abs(b.Source)) })
	for i, bind := range binds {
		source := anchors.Abs(bind.Source)
		standIn := c.find(source)
		if standIn == "" && bind.Writable {
			var err error
			if standIn, err = c.copy(source); err != nil {
				return nil, fmt.Errorf("copying %s for a disposable sandbox: %w", source, err)
			}
		}
		if standIn != "" {
			binds[i].Source = schema.HostPath(standIn)
		}
	}
	return schema.SortSet(binds), nil
}

func (c *Copies) find(source string) string {
	for original, standIn := range c.made {
		if schema.Within(source, original) {
			return standIn + source[len(original):]
		}
	}
	return ""
}

func (c *Copies) copy(source string) (standIn string, err error) {
	if c.dir == "" {
		if c.dir, err = os.MkdirTemp("", "sandform-"); err != nil {
			return "", err
		}
		c.made = map[string]string{}
	}
	standIn = filepath.Join(Real(c.dir), strconv.Itoa(len(c.made)))
	c.made[source] = standIn
	var folders []func() error // their modes come last, as they may forbid writing
	err = filepath.WalkDir(source, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		to := standIn + path[len(source):]
		if entry.IsDir() {
			folders = append(folders, func() error { return copyAttributes(to, info) })
			return os.Mkdir(to, 0o700)
		}
		return copyEntry(path, to, info)
	})
	for _, finish := range slices.Backward(folders) {
		err = cmp.Or(err, finish())
	}
	return standIn, err
}

func copyEntry(from, to string, info fs.FileInfo) error {
	switch info.Mode().Type() {
	case fs.ModeSymlink:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return cmp.Or(os.Symlink(target, to), copyAttributes(to, info))
	case 0:
		in, err := os.Open(from)
		if err != nil {
			return err
		}
		defer in.Close()
		if opened, err := in.Stat(); err != nil || !os.SameFile(info, opened) {
			return fmt.Errorf("%s changed while it was copied", from)
		}
		out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(out, in)
		return errors.Join(err, out.Close(), copyAttributes(to, info))
	}
	return nil // a socket or a pipe belongs to a live program
}

func copyAttributes(to string, info fs.FileInfo) error {
	if uid, gid, known := ownerOf(info); known {
		_ = os.Lchown(to, uid, gid) // only root can give a file away
	}
	if info.Mode().Type() == fs.ModeSymlink {
		return nil
	}
	return os.Chmod(to, info.Mode())
}

// Remove deletes the copies.
func (c *Copies) Remove() error {
	if c.dir == "" {
		return nil
	}
	return os.RemoveAll(c.dir)
}
