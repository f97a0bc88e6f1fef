package schema

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zclconf/go-cty/cty"

	"github.com/sandform/sandform/internal/gittree"
	"github.com/sandform/sandform/internal/textfile"
)

// Commit stands in for the machine, for a configuration that may read nothing but its own git tree.
// What it cannot follow is a gap: that is noted, and whatever depends on it is left out.
// A nil Commit is the machine itself.
type Commit struct {
	Root string // where the tree would be checked out
	Tree *gittree.Tree
	// Given lists the variable files that the caller supplies from the machine.
	Given []string
	// Earlier is set where the caller's variables and their files may not exist yet.
	Earlier bool

	gaps map[string]bool
	// met counts the times that a gap was met, and misses the expressions that were left with no value.
	met, misses int
	partial     bool // some blocks could not be read, so a name that nothing declares is no mistake
}

func machine() *Commit { return nil }

// Gaps says what could not be followed so far.
func (c *Commit) Gaps() []string { return slices.Sorted(maps.Keys(c.gaps)) }

// gap notes something that only the machine could tell, and reports whether it is out of reach.
func (c *Commit) gap(what string) bool {
	if c == nil {
		return false
	}
	if c.gaps == nil {
		c.gaps = map[string]bool{}
	}
	c.gaps[what] = true
	c.met++
	return true
}

// miss returns what eval does for an expression with no value.
func (c *Commit) miss() (cty.Value, bool) {
	if c != nil {
		c.misses++
	}
	return cty.DynamicVal, false
}

// mark is a moment, after which a gap may have been met.
type mark struct {
	commit *Commit
	met    int
}

func (c *Commit) mark() mark {
	if c == nil {
		return mark{}
	}
	return mark{c, c.met}
}

func (m mark) lost() bool { return m.commit.mark() != m }

// skipInclude notes a file that only another platform reads. Its ID makes a change of it another gap.
func (c *Commit) skipInclude(path, platform string) {
	if c == nil {
		return
	}
	_, id := c.Resolve(path)
	c.partial = c.gap(strings.TrimSpace(c.shown(path)+" "+id[:min(len(id), 12)]) + ", which is included on " + platform)
}

func (c *Commit) shown(path string) string {
	if name := c.nameOf(path); filepath.IsLocal(name) {
		return name
	}
	return path
}

// follow asks the tree about an absolute path.
func follow[T any](c *Commit, path string, ask func(name string) (T, error)) (found T, err error) {
	if found, err = ask(c.nameOf(path)); err == nil {
		return found, nil
	}
	name := c.shown(path)
	if errors.Is(err, gittree.ErrOutside) || errors.Is(err, gittree.ErrSubmodule) || errors.Is(err, gittree.ErrLinks) {
		what := name + ", as " + err.Error()
		if real, _ := c.Resolve(path); real != path { // so that a link which is pointed elsewhere is another gap
			what += " to " + real
		}
		c.gap(what)
	}
	return found, &fs.PathError{Op: "open", Path: name, Err: err}
}

func (c *Commit) nameOf(path string) string {
	name, err := filepath.Rel(c.Root, path)
	if err != nil { // in the home folder, or on another drive
		return ".."
	}
	return filepath.ToSlash(name)
}

// Anchors returns those of a configuration in dir. In a commit the home folder is unknown, and stays "~".
func (c *Commit) Anchors(dir string) Anchors {
	if c == nil {
		return AnchorsAt(dir)
	}
	return Anchors{Dir: dir, Home: "~"}
}

// Read is textfile.Read.
func (c *Commit) Read(path string) ([]byte, error) {
	raw, err := c.readBytes(path)
	if err != nil {
		return nil, err
	}
	return textfile.Decode(path, raw)
}

// ReadUpTo is Read of a commit's file that has a limit of its own.
func (c *Commit) ReadUpTo(path string, limit int64) ([]byte, error) {
	raw, err := follow(c, path, func(name string) ([]byte, error) { return c.Tree.ReadUpTo(name, limit) })
	if err != nil {
		return nil, err
	}
	return textfile.Decode(path, raw)
}

func (c *Commit) readBytes(path string) ([]byte, error) {
	if c == nil {
		return textfile.ReadBytes(path)
	}
	return follow(c, path, c.Tree.ReadFile)
}

func (c *Commit) stat(path string) (fs.FileInfo, error) {
	if c == nil {
		return os.Stat(path)
	}
	return follow(c, path, c.Tree.Stat)
}

func (c *Commit) readDir(path string) ([]fs.DirEntry, error) {
	if c == nil {
		return os.ReadDir(path)
	}
	return follow(c, path, c.Tree.ReadDir)
}

// reaches reports whether the path can be followed, if only to find that nothing is there. If not, the blocks in it are missing.
func (c *Commit) reaches(path string) bool {
	if c == nil {
		return true
	}
	start := c.mark()
	if info, err := c.stat(path); err == nil && info.IsDir() {
		_, _ = c.readDir(path) // for a submodule; the caller meets any other error again
	}
	c.partial = c.partial || start.lost()
	return !start.lost()
}

// Resolve returns where a path of the repository leads through its links, and the ID of what the commit has there, if anything.
// Any other path is returned as it is.
func (c *Commit) Resolve(path string) (real, id string) {
	name := c.nameOf(path)
	if !filepath.IsLocal(name) {
		return path, ""
	}
	if real, id, _ = c.Tree.Resolve(name); !HostPath(real).isAbs() { // it says where, even if nothing is there
		real = filepath.Join(c.Root, real)
	}
	return real, id
}

// Has reports whether the commit has anything to say of a path: a file, a folder or a link on the way.
func (c *Commit) Has(path string) bool {
	real, id := c.Resolve(path)
	return id != "" || real != path
}

func (c *Commit) realFile(path string) string {
	if c != nil {
		real, _ := c.Resolve(path)
		return real
	}
	if real, err := filepath.EvalSymlinks(path); err == nil {
		return real
	}
	return path
}

func (c *Commit) dirFS(dir string) fs.FS {
	if c == nil {
		return os.DirFS(dir)
	}
	return commitDir{c, dir}
}

// commitDir is a folder that can be searched, but not read from.
type commitDir struct {
	commit *Commit
	dir    string
}

func (commitDir) Open(string) (fs.File, error) { return nil, errors.ErrUnsupported }

func (d commitDir) Stat(name string) (fs.FileInfo, error) {
	return d.commit.stat(filepath.Join(d.dir, name))
}

func (d commitDir) ReadDir(name string) ([]fs.DirEntry, error) {
	return d.commit.readDir(filepath.Join(d.dir, name))
}

// settles runs decode, and notes the guardrails as unresolved if it leaves a value out.
func (l *loader) settles(decode func()) {
	if l.commit == nil {
		decode()
		return
	}
	before, start := l.commit.misses, l.commit.mark()
	if decode(); l.commit.misses != before || start.lost() {
		l.config.Unresolved = append(l.config.Unresolved, ProjectAddress)
	}
}

// noteUnresolved lists the blocks that a gap has left out.
func (l *loader) noteUnresolved() {
	for _, m := range l.loaders {
		for _, d := range slices.Concat(m.resources, m.calls) {
			if !d.ok && !m.unused {
				l.config.Unresolved = append(l.config.Unresolved, Address(d.address))
			}
		}
	}
	l.config.Unresolved = SortSet(l.config.Unresolved)
}
