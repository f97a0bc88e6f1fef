package plan

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/internal/userdir"
	"github.com/sandform/sandform/sandbox/hostfs"
	"github.com/sandform/sandform/schema"
)

// hostResolver is made on first use, as most sandboxes have no host path.
func (p *planner) hostResolver() *hostfs.Resolver {
	if p.hostPaths != nil {
		return p.hostPaths
	}
	anchors := p.Config.Anchors
	cache, _ := userdir.Cache() // with no such folder, there is nothing to protect
	paths := hostfs.Paths{
		Rules:   append(slices.Clone(p.Config.Inputs), filepath.Join(anchors.Dir, images.PinsFile), filepath.Join(anchors.Dir, "baselines")),
		Private: []string{cache, userdir.State(), userdir.Config()},
	}
	note := func(list *[]string, named ...schema.HostPath) {
		for _, path := range named {
			if path != "" {
				*list = append(*list, anchors.Abs(path))
			}
		}
	}
	for _, block := range p.Config.SiteBlocks {
		note(&paths.Rules, block.Certificates)
	}
	for _, resource := range p.Config.Resources {
		if image := resource.Spec.Image; image != nil {
			note(&paths.Sources, image.Sources()...)
		}
		s := resource.Spec.Sandbox
		if s == nil {
			continue
		}
		if profile, own := s.Privileges.SeccompProfile(); own {
			note(&paths.Rules, profile)
		}
		for _, secret := range s.Sensitive() {
			note(&paths.Rules, secret.FromFile)
		}
		for _, path := range slices.Concat(s.Filesystem.Read, s.Filesystem.List, s.Filesystem.Write) {
			// The process runtime follows no link when it mounts, so its files need no pin, which would keep others from saving them.
			if info, err := os.Stat(anchors.Abs(path)); s.Runtime != schema.RuntimeProcess || err == nil && info.IsDir() {
				note(&paths.Sources, path)
			}
		}
		note(&paths.Writes, s.Filesystem.Write...)
		for _, mount := range s.Mounts {
			if note(&paths.Sources, mount.Source); mount.Writable {
				note(&paths.Writes, mount.Source)
			}
		}
	}
	p.hostPaths = hostfs.NewResolver(anchors, paths)
	return p.hostPaths
}

func hasHostPaths(s *schema.Sandbox) bool {
	return len(s.Filesystem.Read)+len(s.Filesystem.Write)+len(s.Filesystem.List) > 0 ||
		slices.ContainsFunc(s.Mounts, func(m schema.Mount) bool { return m.Source != "" })
}

func samePaths(a, b *schema.Sandbox) bool {
	x, y := a.Filesystem, b.Filesystem
	return slices.Equal(x.Read, y.Read) && slices.Equal(x.Write, y.Write) && slices.Equal(x.List, y.List) && slices.Equal(x.Hide, y.Hide) &&
		slices.Equal(a.Mounts, b.Mounts)
}

// elsewhere reports whether the live sandbox mounts the paths of another checkout or home.
func (p *planner) elsewhere(c *Change) bool {
	if c.Object == nil || c.Object.Anchors.Dir == "" || c.Object.Spec.Sandbox == nil {
		return false
	}
	return slices.ContainsFunc(c.Object.Spec.Sandbox.Filesystem.Binds, func(bind schema.Bind) bool {
		return c.Object.Anchors.Abs(bind.Source) != p.Config.Anchors.Abs(bind.Source)
	})
}

// stranded reports whether a sandbox cannot start again, as the checkout that it mounts has moved.
func (p *planner) stranded(c *Change) bool {
	return p.elsewhere(c) && c.Actual.Sandbox.Status != schema.StatusOK && !c.held() &&
		slices.ContainsFunc(c.Actual.Sandbox.Filesystem.Binds, func(bind schema.Bind) bool {
			_, err := os.Stat(c.Object.Anchors.Abs(bind.Source))
			return err != nil
		})
}

// uncovered says what a live sandbox's hide patterns match now and did not when it was made.
func (p *planner) uncovered(c *Change) []string {
	s := c.Actual.Sandbox
	if s == nil || len(s.Filesystem.Hide) == 0 || len(s.Filesystem.Binds) == 0 || !c.Site.Observer.Host().Shared {
		return nil
	}
	resolver := p.hostResolver()
	if p.elsewhere(c) {
		resolver = hostfs.NewResolver(c.Object.Anchors, hostfs.Paths{})
	}
	var fresh []string
	for _, mask := range resolver.Resolve(s).Hidden {
		if !slices.Contains(s.Filesystem.Hidden, mask) {
			fresh = append(fresh, mask.String())
		}
	}
	if len(fresh) == 0 {
		return nil
	}
	const most = 5
	if len(fresh) > most {
		fresh = append(fresh[:most], fmt.Sprintf("and %d more", len(fresh)-most))
	}
	return []string{"it can see what hide matches and has appeared since: " + strings.Join(fresh, ", ")}
}

func (p *planner) checkHostPaths(c *Change, layout *hostfs.Layout) {
	s := c.Desired.Sandbox
	if hasHostPaths(s) && !c.Site.Observer.Host().Shared {
		field := "filesystem"
		if len(s.Filesystem.Read)+len(s.Filesystem.Write)+len(s.Filesystem.List) == 0 {
			field = "mount"
		}
		p.refuse(c, field, "", "The engine is not on this machine, so a host path would be one of its own, and not the one here. "+
			"Use a volume, or copy the files into the image.")
		return
	}
	overrides := s.User.IsRoot() && (s.Privileges.Privileged ||
		slices.Contains(s.Privileges.Capabilities, "DAC_OVERRIDE") || slices.Contains(s.Privileges.Capabilities, "ALL"))
	if uid, gid, _ := s.User.IDs(); c.Site.Observer.Host().AsCaller {
		layout.CheckWritable()
	} else if !overrides && !slices.Contains(c.Unknown, "user") {
		layout.CheckWritableBy(uid, gid)
	}
	for _, credential := range s.Credentials {
		if credential.FromFile != "" && layout.Shows(p.Config.Anchors, credential.FromFile) {
			p.refuse(c, "credential", credential.String(),
				"The sandbox could read %s, which is in a path that it is granted. Move the file, or hide it.", credential.FromFile)
		}
	}
	for _, problem := range layout.Problems {
		p.refuse(c, problem.Field, problem.Item, "%s", problem.Reason)
	}
}
