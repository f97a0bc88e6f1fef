package learn

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandform/sandform/sandbox/hostfs"
	"github.com/sandform/sandform/sandbox/learn/watch"
	"github.com/sandform/sandform/schema"
)

// hideUntouched hides what the run left alone in the written folders that hold the user's other work, and not just the program's output.
func (p *proposal) hideUntouched(l *Lesson, written []string, uses map[string]watch.Use) {
	touched := map[string]bool{}
	touch := func(path string) {
		for ; !touched[path]; path = filepath.Dir(path) {
			touched[path] = true
		}
	}
	for path, use := range uses {
		if use&^(watch.Look|watch.Absent) != 0 {
			touch(path)
		}
	}
	whole := p.paths(p.Declared.Filesystem.Read, p.Declared.Filesystem.Write)
	whole[p.Anchors.Dir] = true
	for path := range whole {
		touch(path)
	}

	var visit func(folder string)
	visit = func(folder string) {
		const most = 200
		var hidden []Grant
		entries, _ := os.ReadDir(folder)
		for _, entry := range entries {
			switch path := filepath.Join(folder, entry.Name()); {
			case p.hidden[path] || entry.Type()&os.ModeSymlink != 0:
			case !touched[path]:
				hidden = append(hidden, Grant{Attribute: "filesystem.hide", Value: path})
			case entry.IsDir() && !whole[path] && p.write[path] == "" && !isMachineMade(path):
				visit(path)
			}
		}
		if len(hidden) > most {
			l.Notes = append(l.Notes, fmt.Sprintf(
				"%d untouched entries of %s stay readable, as they are too many to hide; have the program write to a folder of its own.", len(hidden), folder))
		} else {
			l.Grants = append(l.Grants, hidden...)
		}
	}
	for _, folder := range written {
		if folder == p.Run.Dir || folder == hostfs.ProjectFolder(p.Anchors) || slices.ContainsFunc(p.Run.Command, func(arg string) bool {
			return filepath.Dir(schema.Anchors{Dir: p.Run.Dir}.Abs(schema.HostPath(arg))) == folder
		}) {
			visit(folder)
		}
	}
	if p.Ran.Runtime == schema.RuntimeProcess && !canOpen("/dev/fuse") && slices.ContainsFunc(l.Grants, func(g Grant) bool {
		info, err := os.Stat(g.Value)
		return g.Attribute == "filesystem.hide" && err == nil && !info.IsDir()
	}) {
		l.Notes = append(l.Notes,
			"Hiding a file needs /dev/fuse, which you cannot open, so these rules will be refused here; have the program write to a folder of its own.")
	}
}

// isMachineMade reports whether a folder is a repository's, a virtual environment, or full of packages or bytecode.
func isMachineMade(folder string) bool {
	name := filepath.Base(folder)
	return exists(filepath.Join(folder, "pyvenv.cfg")) || name == ".git" || name == "__pycache__" || slices.Contains(PackageFolders, name)
}

func canOpen(device string) bool {
	file, err := os.OpenFile(device, os.O_RDWR, 0)
	return err == nil && file.Close() == nil
}
