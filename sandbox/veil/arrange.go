package veil

import (
	"maps"
	"path"
	"slices"
	"strings"
)

// Covered maps paths in a folder, which show as empty, to whether each is a folder itself.
type Covered map[string]bool

// Arrange chooses the folders of a sandbox to veil, for its hidden files and besides the listed ones. mounts says of each of its mount points whether it is
// a folder. Those in a veil are covered too, since a veil that failed to find one would lose the mount.
func Arrange(hidden, listed []string, mounts map[string]bool) map[string]Covered {
	veils, mounts := map[string]Covered{}, maps.Clone(mounts)
	for _, folder := range listed {
		veils[folder] = Covered{}
	}
	around := func(target string) string {
		for target = path.Dir(target); target != "/" && !mounts[target]; {
			target = path.Dir(target)
		}
		return target
	}
	for _, file := range slices.SortedFunc(slices.Values(hidden), func(a, b string) int { return strings.Count(a, "/") - strings.Count(b, "/") }) {
		if mounts[file] = false; veils[around(file)] == nil {
			veils[path.Dir(file)], mounts[path.Dir(file)] = Covered{}, true
		}
	}
	for target, isFolder := range mounts {
		if top := around(target); veils[top] != nil {
			veils[top][target[len(top)+1:]] = isFolder
		}
	}
	return veils
}
