package render

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/sandform/sandform/internal/netrule"
	"github.com/sandform/sandform/schema"
)

// Graph is who can reach what.
type Graph struct {
	nodes []node
	edges []edge
	index map[node]int
}

type shape int

const (
	shapeSandbox shape = iota
	shapeNetwork
	shapeHost
	shapeFiles
	shapeSecret
)

type node struct {
	shape shape
	label string
}

type edge struct {
	from, to int
	link
}

// link is an edge as its sandbox sees it.
type link struct {
	other node
	label string
	way   way
}

type way int

const (
	outward way = iota
	inward
	mutual
	barred
)

// GraphOf draws the sandboxes among resources. A block whose instances all reach the same is one node.
func GraphOf(resources []*schema.Resource) *Graph {
	g := &Graph{index: map[node]int{}}
	var blocks []schema.Address
	instances := map[schema.Address][]*schema.Resource{}
	for _, r := range resources {
		if block := r.Address.Block(); r.Spec.Sandbox != nil {
			if instances[block] = append(instances[block], r); len(instances[block]) == 1 {
				blocks = append(blocks, block)
			}
		}
	}
	for _, block := range blocks {
		all := instances[block]
		first := linksOf(all[0].Spec.Sandbox)
		if len(all) > 1 && !slices.ContainsFunc(all, func(r *schema.Resource) bool { return !slices.Equal(linksOf(r.Spec.Sandbox), first) }) {
			g.add(fmt.Sprintf("%s (%d instances)", block, len(all)), first)
			continue
		}
		for _, r := range all {
			g.add(string(r.Address), linksOf(r.Spec.Sandbox))
		}
	}
	return g
}

func (g *Graph) add(sandbox string, links []link) {
	own := g.place(node{shapeSandbox, sandbox})
	for _, l := range links {
		if other := g.place(l.other); l.way == inward {
			g.edges = append(g.edges, edge{other, own, l})
		} else {
			g.edges = append(g.edges, edge{own, other, l})
		}
	}
}

func (g *Graph) place(n node) int {
	if _, placed := g.index[n]; !placed {
		g.index[n], g.nodes = len(g.nodes), append(g.nodes, n)
	}
	return g.index[n]
}

func linksOf(s *schema.Sandbox) []link {
	links := networkLinks(s.Network)
	reaches := func(label string, kind shape, what string) {
		links = append(links, link{node{kind, what}, label, outward})
	}
	for i, paths := range [][]schema.HostPath{s.Filesystem.Write, s.Filesystem.Read, s.Filesystem.List} {
		for _, path := range paths {
			reaches([]string{"write", "read", "list"}[i], shapeFiles, string(path))
		}
	}
	for _, m := range s.Mounts {
		if what := m.Volume + string(m.Source); what != "" && m.Writable {
			reaches("write", shapeFiles, what)
		} else if what != "" {
			reaches("read", shapeFiles, what)
		}
	}
	for _, pattern := range s.Filesystem.Hide {
		links = append(links, link{node{shapeFiles, string(pattern)}, "hide", barred})
	}
	for _, device := range s.Privileges.Devices {
		host, _, permissions := device.Split()
		reaches("device "+permissions, shapeFiles, host)
	}
	if s.Privileges.Privileged {
		reaches("privileged", shapeHost, "the whole host")
	}
	for _, secret := range s.Sensitive() {
		label, from := "secret", cmp.Or(string(secret.FromFile), secret.Name)
		if secret.As == schema.AsCredential {
			label = "credential"
		}
		if secret.FromEnv != "" {
			from = "$" + secret.FromEnv
		}
		reaches(label, shapeSecret, from)
	}
	for _, pattern := range s.PassEnv {
		reaches("variable", shapeSecret, "$"+pattern)
	}
	return links
}

func networkLinks(n schema.Connectivity) (links []link) {
	for _, network := range n.Join {
		links = append(links, link{node{shapeNetwork, network}, "join", mutual})
	}
	for _, rule := range n.Allow {
		what := string(rule)
		if what == netrule.Anywhere {
			what = "the public internet"
		}
		links = append(links, link{node{shapeHost, what}, "allow", outward})
	}
	for _, name := range slices.Sorted(maps.Keys(n.Hosts)) {
		links = append(links, link{node{shapeHost, name + " at " + n.Hosts[name]}, "pin", outward})
	}
	for _, rule := range n.Deny {
		links = append(links, link{node{shapeHost, string(rule)}, "deny", barred})
	}
	for _, port := range n.Publish {
		host, inside, protocol := port.Split()
		links = append(links, link{node{shapeHost, "clients of " + host.String()}, fmt.Sprint("port ", inside, "/", protocol), inward})
	}
	return links
}
