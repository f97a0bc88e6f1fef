package schema

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
)

// The runtimes. Each is also the name of the site that it has on this machine.
const (
	RuntimeDocker  = "docker"
	RuntimeProcess = "process"
	RuntimeJS      = "js"
)

// place settles what a resource's object is called and, for a sandbox, what runs it.
func (l *loader) place(r *Resource) bool {
	name := r.Address.ObjectName(l.config.Project.Name)
	switch spec := r.Spec; {
	case spec.Volume != nil:
		spec.Volume.Name = name
	case spec.Network != nil:
		spec.Network.Name = name
	case spec.Sandbox != nil:
		if spec.Sandbox.Name = name; !l.chooseRuntime(r) {
			return false
		}
	}
	key := string(r.Address.Kind()) + " " + name
	if other, taken := l.objectNames[key]; taken {
		l.Fail(r.Where("", ""), "Name taken twice", "%s and %s would both be called %s. Rename one.", other, r.Address, name)
		return false
	}
	l.objectNames[key] = r.Address
	return true
}

func (l *loader) chooseRuntime(r *Resource) bool {
	s := r.Spec.Sandbox
	if r.Site == "" {
		s.Runtime = l.runtimeOf(s)
		r.Site = s.Runtime
	} else if !l.runtimeAtSite(r) {
		return false
	}
	switch {
	case !l.supports(s.Runtime, r.Where("runtime", "")), !l.refuseMisplaced(r):
	case s.Runtime == RuntimeJS:
		settleScript(r)
		return true
	case s.Image == "" && s.Runtime == RuntimeDocker:
		l.Fail(r.Where("image", ""), "No image", `A sandbox on Docker needs one. Set image, or runtime = "process".`)
	case s.Image == "" && s.Filesystem.WritableRoot:
		l.Fail(r.Where("filesystem.writable_root", ""), "No image", "Only an image's root can be writable. Set image, or grant a folder.")
	case s.Image != "" && s.Filesystem.System && r.Sets("filesystem.system"):
		l.Fail(r.Where("filesystem.system", ""), "Invalid system", "A sandbox with an image has that image's programs. Remove one of the two.")
	default:
		s.Filesystem.System = s.Filesystem.System && s.Image == ""
		if s.Runtime == RuntimeKubernetes && !r.Sets("limits.pids") { // nothing there would enforce the default
			s.Limits.Pids = 0
		}
		return true
	}
	return false
}

func (l *loader) runtimeOf(s *Sandbox) string {
	return cmp.Or(s.Runtime, l.config.Project.Runtime, defaultRuntime(s.hasScript(), s.Image != ""))
}

func defaultRuntime(hasScript, hasImage bool) string {
	switch {
	case hasScript:
		return RuntimeJS
	case hasImage:
		return RuntimeDocker
	}
	return RuntimeProcess
}

func (l *loader) supports(runtime string, at *hcl.Range) bool {
	if !slices.Contains(l.options.Runtimes, runtime) {
		l.Fail(at, "Unsupported runtime", "This version of Sandform has no runtime %q. It has: %s.", runtime, strings.Join(l.options.Runtimes, ", "))
		return false
	}
	return true
}

// likelySite names a site that the configuration will use, if that shows before its sandboxes are evaluated.
func (l *loader) likelySite() string {
	if len(l.siteBlocks) > 0 {
		return ""
	}
	for _, d := range l.resources {
		if set := d.block.content.Attributes; d.block.Type == string(KindSandbox) && set["runtime"] == nil {
			return cmp.Or(l.config.Project.Runtime, defaultRuntime(set["script"] != nil || set["snapshot"] != nil, set["image"] != nil))
		}
	}
	return ""
}

// placeTheRest puts each image, volume and network at the sites of the sandboxes that use it, and at its own.
// One that has neither goes to the project's first site that can hold it.
func (l *loader) placeTheRest() {
	c := l.config
	users := map[Address][]string{}
	use := func(address string, sites ...string) {
		users[Address(address)] = SortSet(append(users[Address(address)], sites...))
	}
	addSite := func(site string) {
		if site != "" && !slices.Contains(c.Sites, site) {
			c.Sites = append(c.Sites, site)
		}
	}
	declared := slices.DeleteFunc(slices.Clone(c.SiteBlocks), func(b SiteBlock) bool { return b.Abandoned })
	if len(declared) == 0 { // otherwise the runtime's own site may not even exist
		addSite(c.Project.Runtime)
	}
	hasImage := false
	for _, r := range c.Resources {
		hasImage = hasImage || r.Spec.Image != nil
		addSite(r.Site)
		if s := r.Spec.Sandbox; s != nil {
			use(s.Image, r.Site)
			for _, network := range s.Network.Join {
				use(network, r.Site)
			}
			for _, mount := range s.Mounts {
				use(mount.Volume, r.Site)
			}
		}
	}

	for _, block := range declared {
		addSite(block.Name)
	}

	var placed []*Resource
	for _, r := range slices.Backward(c.Resources) { // an image comes before its base this way
		if r.Spec.Sandbox != nil {
			placed = append(placed, r)
			continue
		}
		if r.Site != "" {
			use(string(r.Address), r.Site)
		}
		sites := users[r.Address]
		if len(sites) == 0 {
			able := slices.DeleteFunc(slices.Clone(c.Sites), func(site string) bool { return site == RuntimeJS })
			sites = append(able, defaultRuntime(false, hasImage))[:1]
			addSite(sites[0])
		}
		if r.Spec.Image != nil {
			use(r.Spec.Image.From, sites...)
		} else if len(sites) > 1 {
			l.Fail(r.Where("", ""), "Shared between sites", "%s is wanted on %s, and can be on only one. Give each its own.",
				r.Address, strings.Join(sites, " and "))
		}
		l.settleSize(r, sites[0])
		for _, site := range sites {
			there := *r
			there.Site = site
			placed = append(placed, &there)
		}
	}
	slices.Reverse(placed)
	c.Resources = placed
}
