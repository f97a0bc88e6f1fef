package schema

import (
	"errors"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// HostPath is a path on the user's machine in a form that holds in any
// checkout: absolute, under "~", or relative to the configuration's folder.
type HostPath string

// Anchors are the folders that host paths are relative to.
type Anchors struct {
	Dir  string `json:"dir"` // the configuration's folder, absolute, with no symbolic link in it
	Home string `json:"home,omitempty"`
}

// AnchorsAt returns the anchors of a configuration in dir.
func AnchorsAt(dir string) Anchors {
	home, _ := os.UserHomeDir()
	return Anchors{Dir: dir, Home: home}
}

// Abs returns p as an absolute path.
func (a Anchors) Abs(p HostPath) string {
	text := string(p)
	switch {
	case p.inHome():
		return filepath.Join(a.Home, text[1:])
	case p.isAbs():
		return text
	}
	return filepath.Join(a.Dir, text)
}

// Like returns the absolute path abs in the same form as model.
func (a Anchors) Like(model HostPath, abs string) HostPath {
	anchor, prefix := a.Dir, ""
	if model.inHome() {
		anchor, prefix = a.Home, "~/"
	}
	rel, err := filepath.Rel(anchor, abs)
	if err != nil || model.isAbs() {
		return HostPath(abs)
	}
	if prefix == "" {
		prefix = "./"
	}
	return cleanHostPath(prefix + filepath.ToSlash(rel))
}

func (p HostPath) inHome() bool { return p == "~" || strings.HasPrefix(string(p), "~/") }
func (p HostPath) isAbs() bool  { return path.IsAbs(string(p)) || filepath.IsAbs(string(p)) }

func (p *HostPath) parse(text string) error {
	if text == "" {
		return errors.New(`a path cannot be empty; "." is the configuration's folder`)
	}
	*p = cleanHostPath(filepath.ToSlash(text))
	return nil
}

func cleanHostPath(text string) HostPath {
	switch p := HostPath(text); {
	case p.inHome():
		return HostPath(strings.TrimSuffix("~/"+path.Clean("./"+text[1:]), "/."))
	case p.isAbs():
		return HostPath(path.Clean(text))
	}
	clean := path.Clean(text)
	if clean == "." || clean == ".." || strings.HasPrefix(clean, "../") {
		return HostPath(clean)
	}
	return HostPath("./" + clean)
}

// Within reports whether the clean path inner is outer or lies under it.
func Within(inner, outer string) bool {
	rest, found := strings.CutPrefix(inner, strings.TrimSuffix(outer, "/"))
	return found && (rest == "" || rest[0] == '/' || rest[0] == filepath.Separator)
}
