package schema

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
)

const kindSite = "site"

// siteSettings are what a site block says.
type siteSettings struct {
	Docker       string   `json:"docker,omitempty" doc:"unix://PATH, tcp://HOST:PORT, ssh://USER@HOST, or the name of a Docker context."`
	Certificates HostPath `json:"certificates,omitempty" doc:"For tcp://, a folder with ca.pem, cert.pem and key.pem."`
	Kubernetes   string   `json:"kubernetes,omitempty" doc:"The name of a context in the kubeconfig."`
	Namespace    string   `json:"namespace,omitempty" doc:"The cluster's namespace. Required with kubernetes."`
	Abandoned    bool     `json:"abandoned,omitempty" doc:"Gives up a site that will not answer again. Whatever is there stays there."`
}

// SiteBlock is a site block that names a site.
type SiteBlock struct {
	Site
	Address   Address
	Abandoned bool
}

// SiteNamed returns the first block for a site. One with no block has no address.
func (c *Config) SiteNamed(name string) SiteBlock {
	if at := slices.IndexFunc(c.SiteBlocks, func(b SiteBlock) bool { return b.Name == name }); at >= 0 {
		return c.SiteBlocks[at]
	}
	return SiteBlock{Site: Site{Name: name}}
}

// MergeSite puts all that is at one site at another, which has turned out to be the same.
func (c *Config) MergeSite(alias, name string) {
	for _, r := range c.Resources {
		if r.Site == alias {
			r.Site = name
		}
	}
	var merged []string
	for _, site := range c.Sites {
		if site == alias {
			site = name
		}
		if !slices.Contains(merged, site) {
			merged = append(merged, site)
		}
	}
	c.Sites = merged
}

func (l *loader) declareSite(block *hcl.Block) {
	l.siteBlocks = append(l.siteBlocks, l.define(kindSite, block.Labels[0], block.DefRange, func(s *scope) (cty.Value, bool) {
		site, ok := l.decodeSite(s, block)
		if ok && site.Name != "" {
			l.config.SiteBlocks = append(l.config.SiteBlocks, site)
		}
		return cty.ObjectVal(map[string]cty.Value{
			"address": cty.StringVal(s.owner.address), "id": cty.StringVal(site.Name),
			"name": cty.StringVal(block.Labels[0]), "runtime": cty.StringVal(RuntimeAt(site.Name)),
		}), ok
	}))
}

// decodeSite returns a site with no name for a block whose place is null, so that a variable can turn it off.
func (l *loader) decodeSite(s *scope, block *hcl.Block) (site SiteBlock, ok bool) {
	var settings siteSettings
	at, ok := decodeBlock(s, block, &settings)
	_, namesEngine := at.fields["docker"]
	_, namesCluster := at.fields["kubernetes"]
	site = SiteBlock{Address: Address(s.owner.address), Abandoned: settings.Abandoned}
	fail := func(field, format string, args ...any) (SiteBlock, bool) {
		s.Fail(at.find(field, ""), "Invalid site", format, args...)
		return site, false
	}
	var err error
	field := "docker"
	switch {
	case !ok:
		return site, false
	case len(s.owner.needs) > 0:
		return fail("", "It cannot refer to %s, as sites are settled first.", s.owner.needs[0])
	case !namesEngine && !namesCluster, settings.Docker != "" && settings.Kubernetes != "":
		return fail("", "It needs exactly one of docker and kubernetes.")
	case !namesCluster && settings.Namespace != "":
		return fail("namespace", "A namespace goes with kubernetes.")
	case !namesEngine && settings.Certificates != "":
		return fail("certificates", "A cluster's certificates are in the kubeconfig.")
	case settings.Docker != "":
		site.Site, err = engineSite(settings.Docker, settings.Certificates)
	case settings.Kubernetes != "":
		field = "kubernetes"
		site.Site, err = clusterSite(settings.Kubernetes, settings.Namespace)
	default:
		return site, true
	}
	if err != nil {
		return fail(field, "%s", Sentence(err))
	}
	if other := l.config.SiteNamed(site.Name); other.Address != "" && (other.Site != site.Site || other.Abandoned != site.Abandoned) {
		return fail(field, "%s names the same place, with other settings. Make them agree.", other.Address)
	}
	return site, l.supports(RuntimeAt(site.Name), at.find(field, ""))
}

// resolveSites evaluates every block, as a site that nothing uses may still hold something.
func (l *loader) resolveSites() {
	for _, d := range l.siteBlocks {
		if !l.resolve(d, d.at) {
			l.config.UnknownSites = append(l.config.UnknownSites, Address(d.address))
		}
	}
}

// siteIn returns the name of the site that a site attribute refers to, or "" for none.
func (l *loader) siteIn(content *hcl.BodyContent, s *scope, at *places) (string, bool) {
	attribute := content.Attributes[kindSite]
	if attribute == nil {
		return "", true
	}
	var chosen struct{ Site Address }
	if !s.decodeAttribute(attribute, &field{name: kindSite, ref: kindSite}, reflect.ValueOf(&chosen).Elem()) {
		return "", false
	}
	at.fields[kindSite] = attribute.Expr.Range()
	index := slices.IndexFunc(l.config.SiteBlocks, func(b SiteBlock) bool { return b.Address == chosen.Site })
	if index < 0 {
		return "", true
	}
	if l.config.SiteBlocks[index].Abandoned {
		s.Fail(attribute.Expr.Range().Ptr(), "Invalid site", "%s is abandoned. Choose another.", chosen.Site)
		return "", false
	}
	return l.config.SiteBlocks[index].Name, true
}

// site takes a profile's, unless the sandbox has chosen its own site, or a runtime that the profile's is not.
// The default profile's is only for what could run there.
func (m *merger) site(r *Resource, from *layer, ownSite bool) {
	runtime := r.Spec.Sandbox.Runtime
	_, ownRuntime := m.own.fields["runtime"]
	switch at := from.places.fields[kindSite]; {
	case from.site == "", ownSite, ownRuntime && runtime != "" && runtime != RuntimeAt(from.site), m.general && m.script:
	case r.Site != "" && r.Site != from.site:
		m.disagree(kindSite, at, m.merged.fields[kindSite])
	default:
		r.Site, m.merged.fields[kindSite] = from.site, at
	}
}

// runtimeAtSite settles the runtime of a sandbox that has a site.
func (l *loader) runtimeAtSite(r *Resource) bool {
	s, runtime := r.Spec.Sandbox, RuntimeAt(r.Site)
	if s.Runtime = cmp.Or(s.Runtime, runtime); s.Runtime != runtime {
		l.Fail(r.Where(kindSite, ""), "Invalid site", "%s runs on %s, and the sandbox asks for the runtime %s. Remove one of the two.", r.Site, runtime, s.Runtime)
		return false
	}
	return true
}
