package archive

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Links says which symbolic links Unpack makes.
type Links int

const (
	// InnerLinks makes only those that stay within the copy.
	InnerLinks Links = iota
	// AnyLinks is for an archive from the user, going into a sandbox.
	AnyLinks
)

const (
	mostEntries = 1_000_000
	mostHeld    = 64 << 20 // bytes of folder names and links
)

// NameOf returns the name under which a path, spelled with slashes, is copied into a folder.
// It is "." where, as for cp, the folder's contents are meant.
func NameOf(source string) string {
	if name := path.Base(source); name != "/" && name != ".." {
		return name
	}
	return "."
}

// Unpack copies an archive to destination, or to name in it if it is a folder.
// Whatever the archive holds, nothing else is written, and no file is setuid or setgid.
// Special files and unwanted links are left out, and named in an error once the rest is copied.
func Unpack(from io.Reader, destination, name string, links Links) error {
	archive := tar.NewReader(from)
	top, err := archive.Next()
	switch {
	case err != nil:
		return fmt.Errorf("the copy was cut short: %w", err)
	case top.Name != ".":
		return fmt.Errorf("the archive starts with %q, which was not asked for", top.Name)
	case top.Typeflag != tar.TypeReg && top.Typeflag != tar.TypeDir:
		return errors.New("only a file or a folder can be copied")
	}
	parent, name, err := place(destination, name, top.Typeflag == tar.TypeDir)
	if err != nil {
		return err
	}
	defer parent.Close()
	if top.Typeflag == tar.TypeReg {
		return writeFile(parent, name, top, archive)
	}
	if err := makeFolder(parent, name, top); err != nil {
		return err
	}
	root, err := parent.OpenRoot(name)
	if err != nil {
		return err
	}
	defer root.Close()
	return (&tree{root: root, policy: links, folders: map[string]bool{".": true}}).fill(archive)
}

// place opens the folder that the copy goes in, and returns the copy's name there.
func place(destination, name string, folder bool) (*os.Root, string, error) {
	// The user named the destination, so a link there is theirs to follow.
	if resolved, err := filepath.EvalSymlinks(destination); err == nil {
		destination = resolved
	}
	if info, err := os.Stat(destination); err != nil || !info.IsDir() {
		if !folder && strings.HasSuffix(filepath.ToSlash(destination), "/") {
			return nil, "", fmt.Errorf("there is no folder %s", destination)
		}
		destination = filepath.Clean(destination)
		destination, name = filepath.Dir(destination), filepath.Base(destination)
	}
	parent, err := os.OpenRoot(destination)
	return parent, name, err
}

// tree is a folder that is being unpacked.
type tree struct {
	root    *os.Root
	policy  Links
	folders map[string]bool // known to be real folders, not links
	links   []link          // made last, so that nothing is written through one
	held    int

	firstLeftOut string
	leftOut      int
}

type link struct{ name, target string }

func (t *tree) fill(archive *tar.Reader) error {
	for entries := 0; ; entries++ {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return t.finish()
		case err != nil:
			return fmt.Errorf("the copy was cut short: %w", err)
		case entries == mostEntries || t.held > mostHeld:
			return errors.New("there are too many files to copy at once")
		}
		if err := t.add(header, archive); err != nil {
			return err
		}
	}
}

func (t *tree) add(header *tar.Header, content io.Reader) error {
	name := header.Name
	plain := name == path.Clean(name) && filepath.IsLocal(name) && filepath.Base(name) == path.Base(name)
	if !plain || !t.folders[path.Dir(name)] {
		return fmt.Errorf("the archive holds %q, which is not in a folder of the copy", name)
	}
	switch header.Typeflag {
	case tar.TypeReg:
		return writeFile(t.root, name, header, content)
	case tar.TypeDir:
		t.folders[name], t.held = true, t.held+len(name)
		return makeFolder(t.root, name, header)
	case tar.TypeSymlink:
		t.links, t.held = append(t.links, link{name, header.Linkname}), t.held+len(name)+len(header.Linkname)
	default:
		t.leaveOut(name, "is not a file, a folder or a symbolic link")
	}
	return nil
}

func (t *tree) makeLinks() (err error) {
	const outside = "is a link that leads outside the copy"
	var made []string
	for _, each := range t.links {
		if t.policy == InnerLinks && !each.staysInside() {
			t.leaveOut(each.name, outside)
			continue
		}
		if err = makeRoom(t.root, each.name); err == nil {
			err = t.root.Symlink(filepath.FromSlash(each.target), each.name)
		}
		if err != nil {
			break // those made so far must still be checked
		}
		made = append(made, each.name)
	}
	if t.policy == AnyLinks {
		return err
	}
	// A link can also leave through one that was in the destination before.
	for _, name := range made {
		if _, escape := t.root.Stat(name); escape != nil && !errors.Is(escape, fs.ErrNotExist) {
			t.leaveOut(name, outside)
			err = cmp.Or(err, t.root.Remove(name))
		}
	}
	return err
}

func (t *tree) finish() error {
	if err := t.makeLinks(); err != nil {
		return err
	}
	switch t.leftOut {
	case 0:
		return nil
	case 1:
		return fmt.Errorf("the rest was copied, but %s", t.firstLeftOut)
	}
	return fmt.Errorf("the rest was copied, but %s; %d more were left out", t.firstLeftOut, t.leftOut-1)
}

func (t *tree) leaveOut(name, why string) {
	if t.leftOut++; t.leftOut == 1 {
		t.firstLeftOut = fmt.Sprintf("%q %s", name, why)
	}
}

// staysInside allows ".." only at the start, where it climbs real folders. After a name it could climb out of a link.
func (l link) staysInside() bool {
	steps := strings.Split(l.target, "/")
	for len(steps) > 0 && (steps[0] == ".." || steps[0] == ".") {
		steps = steps[1:]
	}
	return l.target != "" && !path.IsAbs(l.target) && !slices.Contains(steps, "..") && !strings.Contains(l.target, `\`) &&
		filepath.VolumeName(l.target) == "" && filepath.IsLocal(path.Join(path.Dir(l.name), l.target))
}

func makeFolder(root *os.Root, name string, header *tar.Header) error {
	info, err := root.Lstat(name)
	switch {
	case err != nil:
		return root.Mkdir(name, header.FileInfo().Mode().Perm()|0o700)
	case !info.IsDir():
		return fmt.Errorf("%q is in the way of a folder", filepath.Join(root.Name(), name))
	}
	return nil
}

// makeRoom removes what has a name, unless it is a folder.
func makeRoom(root *os.Root, name string) error {
	info, err := root.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.IsDir() || info.Mode()&fs.ModeDevice != 0:
		return fmt.Errorf("%q is a folder or a device, and is in the way", filepath.Join(root.Name(), name))
	}
	return root.Remove(name)
}

func writeFile(root *os.Root, name string, header *tar.Header, content io.Reader) error {
	// A new file, not the old one rewritten: that could be a link, a pipe, or setuid.
	flags := os.O_CREATE | os.O_EXCL
	if err := makeRoom(root, name); err != nil {
		// A file that is a mount point, or is in a read-only folder, can only be rewritten.
		if info, statErr := root.Lstat(name); statErr != nil || info.Mode() != info.Mode().Perm() {
			return err
		}
		flags = os.O_TRUNC
	}
	file, err := root.OpenFile(name, os.O_WRONLY|flags, header.FileInfo().Mode().Perm())
	if failure := new(fs.PathError); errors.As(err, &failure) {
		return fmt.Errorf("%q cannot be written: %w", filepath.Join(root.Name(), name), failure.Err)
	} else if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}
