package plan

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/sandform/sandform/sandbox/hostfs"
	"github.com/sandform/sandform/schema"
)

// outsideFiles lists what the configuration takes from beyond its checkout, and so could hand to a sandbox with no grant.
func outsideFiles(config *schema.Config) (found []string) {
	anchors := config.Anchors
	checkout := checkoutOf(anchors)
	note := func(path string, written bool) {
		if real := hostfs.Real(path); schema.Within(real, checkout) {
			return
		} else if schema.Within(path, checkout) { // a link leads out
			path = real
		} else if !written {
			return
		}
		spelled := schema.HostPath(path)
		if anchors.Home != "" && schema.Within(path, anchors.Home) {
			spelled = anchors.Like("~", path)
		}
		found = append(found, string(spelled))
	}
	for _, path := range config.FunctionInputs {
		note(path, true)
	}
	seen := map[schema.HostPath]bool{}
	for _, r := range config.Resources {
		var sources []schema.HostPath
		if image := r.Spec.Image; image != nil {
			sources = image.Sources()
			if strings.HasPrefix(image.From, schema.FromOCIPrefix) || strings.HasPrefix(image.From, schema.FromArchivePrefix) {
				sources = sources[:len(sources)-1] // an image is what any registry could serve
			}
		} else if s := r.Spec.Sandbox; s != nil {
			for _, secret := range s.Sensitive() {
				sources = append(sources, secret.FromFile)
			}
		}
		for _, source := range sources {
			if source != "" && !seen[source] {
				seen[source] = true
				note(anchors.Abs(source), r.Spec.Image != nil) // a secret's path is signed with its sandbox
			}
		}
	}
	return schema.SortSet(found)
}

// checkoutOf returns the root of the git checkout that holds the configuration, or else the project's folder.
func checkoutOf(anchors schema.Anchors) string {
	for dir := anchors.Dir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			return dir
		}
	}
	return hostfs.ProjectFolder(anchors)
}
