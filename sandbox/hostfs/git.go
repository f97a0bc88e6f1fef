package hostfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandform/sandform/schema"
)

// repositoryDepth is how far below a write grant repositories are looked for.
const repositoryDepth = 2

// repositories keeps read-only, in each repository under a write grant, what git would later
// run or obey on the host. A write grant of such a path itself leaves it writable.
func (r *Resolver) repositories(l *Layout) (mounts []grant) {
	byReal := l.byReal()
	for _, g := range l.grants {
		if !g.Writable || g.info == nil || !g.info.IsDir() {
			continue
		}
		found, known := r.gitFiles[g.real]
		if !known {
			found = gitFilesUnder(g.real, repositoryDepth)
			r.gitFiles[g.real] = found
		}
		for _, path := range found {
			mount := r.below(g, path, false)
			named := func(other grant) bool { return other.Writable || other.target == mount.target }
			if slices.ContainsFunc(byReal[path], named) || l.masks(mount.target) {
				continue
			}
			if Real(path) != path {
				l.refuse(g, "%s is a link, which cannot be kept from the sandbox. Put the real thing there, or grant a narrower folder.", path)
			}
			mounts = append(mounts, mount)
		}
	}
	return mounts
}

func gitFilesUnder(dir string, depth int) (paths []string) {
	if filepath.Base(dir) == ".git" {
		return gitFilesIn(dir)
	}
	entries, _ := os.ReadDir(dir) // what cannot be listed holds no repository of the user's
	for _, entry := range entries {
		switch name := entry.Name(); {
		case name == ".git" && entry.IsDir():
			paths = append(paths, gitFilesIn(filepath.Join(dir, name))...)
		case name == ".git": // it says where a worktree's or a submodule's repository is
			paths = append(paths, filepath.Join(dir, name))
		case entry.IsDir() && depth > 0 && name != "node_modules" && !strings.HasPrefix(name, "."):
			paths = append(paths, gitFilesUnder(filepath.Join(dir, name), depth-1)...)
		}
	}
	return paths
}

// gitFilesIn looks in a git folder, and in those of its submodules and worktrees.
func gitFilesIn(gitDir string) (paths []string) {
	for _, name := range []string{"config", "config.worktree", "commondir"} {
		if _, err := os.Lstat(filepath.Join(gitDir, name)); err == nil {
			if paths = append(paths, filepath.Join(gitDir, name)); name == "config" {
				paths = append(paths, filepath.Join(gitDir, "hooks")) // Prepare makes it, or else the sandbox could
			}
		}
	}
	nested := []string{filepath.Join(gitDir, "modules"), filepath.Join(gitDir, "worktrees")}
	if len(paths) == 0 && filepath.Base(gitDir) != ".git" { // a submodule's name may have several parts
		nested = []string{gitDir}
	}
	for _, parent := range nested {
		entries, _ := os.ReadDir(parent)
		for _, entry := range entries {
			if entry.IsDir() {
				paths = append(paths, gitFilesIn(filepath.Join(parent, entry.Name()))...)
			}
		}
	}
	return paths
}

// Prepare makes the hooks folders that binds keep read-only and that do not exist yet.
func Prepare(anchors schema.Anchors, binds []schema.Bind) error {
	for _, bind := range binds {
		if source := anchors.Abs(bind.Source); !bind.Writable && filepath.Base(source) == "hooks" {
			if err := os.Mkdir(source, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
				return err
			}
		}
	}
	return nil
}
