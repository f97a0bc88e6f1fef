package schema

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
)

// Folder is the name of the folder that holds a project's configuration inside a repository.
const Folder = ".sandform"

// ErrNoConfiguration means that the search found nothing.
var ErrNoConfiguration = errors.New("there is no configuration")

// Location is where a configuration was found.
type Location struct {
	Dir   string   // absolute, with no symbolic link in it
	Files []string // absolute

	foundAs string // Dir by the name that the search looked for, which may be a link
}

// Find looks for the configuration. A file, if one is named, is all of it.
// Otherwise it is the files of start if that was chosen by the user and has
// some, else the one .sandform folder in start or above, else the files of start.
func Find(start string, chosen bool, file string) (Location, error) {
	return machine().Find(start, chosen, file)
}

// Find looks in the commit, where start need not exist.
func (c *Commit) Find(start string, chosen bool, file string) (Location, error) {
	if real, err := c.realFolder(start); err == nil {
		start = real
	} else if c == nil {
		return Location{}, err
	}
	if file != "" {
		if !filepath.IsAbs(file) {
			file = filepath.Join(start, file)
		}
		if info, err := c.stat(file); c != nil && err != nil {
			return Location{}, fmt.Errorf("%w: %w", ErrNoConfiguration, err)
		} else if err != nil || info.IsDir() {
			return Location{}, fmt.Errorf("-config names %s, which is not a file", file)
		}
		dir, err := c.realFolder(filepath.Dir(file))
		return Location{Dir: dir, Files: []string{filepath.Join(dir, filepath.Base(file))}}, err
	}

	own, err := c.filesIn(start, IsConfigFile)
	if err != nil && (c == nil || !errors.Is(err, fs.ErrNotExist)) {
		return Location{}, err
	}
	here := Location{Dir: start, Files: own}
	var found []Location
	if len(own) > 0 {
		found = append(found, here)
	}
	for dir := start; ; dir = filepath.Dir(dir) {
		if folder, err := c.realFolder(filepath.Join(dir, Folder)); err == nil && folder != start {
			files, err := c.filesIn(folder, IsConfigFile)
			if err != nil {
				return Location{}, err
			}
			if len(files) > 0 {
				found = append(found, Location{Dir: folder, Files: files, foundAs: filepath.Join(dir, Folder)})
			}
		}
		if dir == filepath.Dir(dir) || chosen && len(own) > 0 || c != nil && dir == c.Root {
			break
		}
	}
	return onlyOne(found, start)
}

func onlyOne(found []Location, start string) (Location, error) {
	switch len(found) {
	case 0:
		return Location{}, fmt.Errorf("%w: no *.sf.hcl file in %s, and no %s folder there or above; run sandform init", ErrNoConfiguration, start, Folder)
	case 1:
		return found[0], nil
	}
	return Location{}, fmt.Errorf("there are two configurations, in %s and in %s; remove one, or name the other with -chdir", found[0].Dir, found[1].Dir)
}

// FindBeside returns the rules in a script's own folder, or in a .sandform folder there.
func FindBeside(script string) (Location, error) {
	dir := filepath.Dir(machine().realFile(script))
	var found []Location
	for _, named := range []string{dir, filepath.Join(dir, Folder)} {
		if folder, err := machine().realFolder(named); err == nil {
			if files, _ := machine().filesIn(folder, IsConfigFile); len(files) > 0 { // what cannot be listed has no rules to offer
				found = append(found, Location{Dir: folder, Files: files})
			}
		}
	}
	return onlyOne(found, dir)
}

// IsConfigFile reports whether a file of that name is part of its folder's configuration.
func IsConfigFile(name string) bool {
	return strings.HasSuffix(name, ".sf.hcl") || strings.HasSuffix(name, ".sf.json")
}

// IsAutoVariableFile reports whether a file of that name sets variables without being asked for.
func IsAutoVariableFile(name string) bool {
	return strings.HasSuffix(strings.TrimSuffix(name, ".json"), ".auto.sfvars")
}

func (c *Commit) realFolder(dir string) (string, error) {
	abs, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	if info, err := c.stat(abs); err != nil || !info.IsDir() {
		return "", fmt.Errorf("%s is not a folder", dir)
	}
	return c.realFile(abs), nil
}

// filesIn lists a folder's matching files in order, without the hidden copies that editors and macOS leave.
func (c *Commit) filesIn(dir string, match func(name string) bool) ([]string, error) {
	entries, err := c.readDir(dir)
	var files []string
	for _, entry := range entries {
		name := entry.Name()
		if match(name) && !entry.IsDir() && !strings.HasPrefix(name, ".#") && !strings.HasPrefix(name, "._") {
			files = append(files, filepath.Join(dir, name))
		}
	}
	return files, err
}
