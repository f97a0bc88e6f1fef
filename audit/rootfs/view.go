package rootfs

import (
	"maps"
	"path"
	"slices"

	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/audit/scan"
	"github.com/sandform/sandform/schema"
)

// Backing is what holds the files of a mount.
type Backing int

// The kinds of mount.
const (
	Volume Backing = iota + 1
	HostPath
	Memory
	// private is the kernel's, the engine's or Sandform's. A digest of a secret would let it be guessed.
	private
)

// Container is how an image was made into a container.
type Container struct {
	Mounts  map[string]Backing // by target, as the engine was given it
	Workdir string
}

// View says which files of one container an audit covers, and compares them with its image.
type View struct {
	image   *Index
	mounts  map[string]Backing
	workdir string
	ignore  scan.Patterns

	// Whole holds the trees to read besides the root, each within one mount.
	Whole []string
	// Refused holds the watched paths that are never read.
	Refused []audit.Gap
}

// NewView plans the audit of a container.
func NewView(image *Index, container Container, sandbox *schema.Sandbox) *View {
	v := &View{
		image: image, workdir: image.resolve(container.Workdir), ignore: scan.Ignores(audit.IgnorePatterns(sandbox)),
		mounts: map[string]Backing{"/dev": Memory, "/dev/shm": Memory},
	}
	for _, target := range []string{"/proc", "/sys", "/dev/pts", "/dev/mqueue"} {
		v.mounts[target] = private
	}
	for target, backing := range container.Mounts {
		if scan.Within(target, schema.HelperDir) || scan.Within(target, schema.SecretsDir) {
			backing = private
		}
		v.mounts[image.resolve(target)] = backing
	}

	v.Whole = []string{"/dev/shm"}
	if tmp := image.resolve("/tmp"); v.mountOf(tmp) != "/" && v.Backing(tmp) != HostPath && v.Backing(tmp) != private {
		v.Whole = append(v.Whole, tmp)
	}
	if sandbox.Audit != nil {
		for _, watched := range sandbox.Audit.Watch {
			v.watch(image.resolve(string(watched)))
		}
	}
	slices.Sort(v.Whole)
	v.Whole = slices.DeleteFunc(slices.Compact(v.Whole), v.ignore.Match)
	return v
}

func (v *View) watch(top string) {
	switch mount := v.mountOf(top); {
	case v.mounts[mount] == private:
		v.Refused = append(v.Refused, audit.FileGap(top, "nothing in "+mount+" can be watched"))
	case mount != "/" && mount != "/dev": // those are always covered
		v.Whole = append(v.Whole, top)
	}
	for mount, backing := range v.mounts {
		if scan.Within(mount, top) && backing != private && mount != "/dev" {
			v.Whole = append(v.Whole, mount)
		}
	}
}

// mountOf returns the mount point that a path is at or under.
func (v *View) mountOf(name string) string {
	for v.mounts[name] == 0 && len(name) > 1 {
		name = path.Dir(name)
	}
	return name
}

// Backing returns what holds a path; 0 for the container's root.
func (v *View) Backing(name string) Backing { return v.mounts[v.mountOf(name)] }

// MountPoints returns the mounts that the container has while it runs.
func (v *View) MountPoints() []string { return slices.Sorted(maps.Keys(v.mounts)) }

// FoldersAbove returns the folders between a path and the mount point that it is under.
func (v *View) FoldersAbove(name string) []string {
	var folders []string
	for mount := v.mountOf(name); name != mount && path.Dir(name) != mount; {
		name = path.Dir(name)
		folders = append(folders, name)
	}
	slices.Reverse(folders)
	return folders
}
