package hostfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandform/sandform/schema"
)

// NotSystem is where checkouts and local settings are kept under /usr, which filesystem.system leaves out.
var NotSystem = []string{"/usr/src", "/usr/local/src", "/usr/local/etc"}

// ProjectFolder is the configuration's, or the one that holds that if it is a .sandform folder.
func ProjectFolder(anchors schema.Anchors) string {
	return strings.TrimSuffix(anchors.Dir, string(filepath.Separator)+schema.Folder)
}

// isOutput reports whether a write grant is one that a fresh checkout may lack, and that run then makes.
func isOutput(anchors schema.Anchors, s *schema.Sandbox, path schema.HostPath) bool {
	return s.OnDemand && path[0] == '.' && schema.Within(anchors.Abs(path), ProjectFolder(anchors))
}

// MakeOutputs makes those that are missing: an empty file where the name has an extension, and otherwise a folder.
func MakeOutputs(anchors schema.Anchors, s *schema.Sandbox) error {
	for _, path := range s.Filesystem.Write {
		if _, err := os.Lstat(anchors.Abs(path)); !errors.Is(err, fs.ErrNotExist) || !isOutput(anchors, s, path) {
			continue
		}
		if err := makeOutput(ProjectFolder(anchors), anchors.Abs(path)); err != nil {
			return err
		}
	}
	return nil
}

func makeOutput(project, path string) error {
	root, err := os.OpenRoot(project) // so that no link leads out
	if err != nil {
		return err
	}
	defer root.Close()
	inside, _ := filepath.Rel(project, path) // it lies within
	if filepath.Ext(filepath.Base(inside)[1:]) == "" {
		return root.MkdirAll(inside, 0o755)
	}
	return errors.Join(root.MkdirAll(filepath.Dir(inside), 0o755), root.WriteFile(inside, nil, 0o644))
}
