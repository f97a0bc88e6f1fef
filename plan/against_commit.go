package plan

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/schema"
)

// committed is one side of Against. A resource keeps the address that its commit gives it, and is filed under the one that it moves to.
type committed struct {
	Version
	resources map[schema.Address]*schema.Resource
	sitesOf   map[schema.Address][]string // an image may be at several
	movedTo   map[schema.Address]schema.Address
	moves     []schema.Move // those that moved anything
}

func newCommitted(v Version) *committed {
	if v.Config == nil {
		v.Config = &schema.Config{}
	}
	c := &committed{Version: v, resources: map[schema.Address]*schema.Resource{}, movedTo: map[schema.Address]schema.Address{}}
	c.sitesOf = map[schema.Address][]string{}
	for _, r := range v.Config.Resources {
		c.sitesOf[r.Address] = append(c.sitesOf[r.Address], r.Site)
		c.file(r)
	}
	return c
}

func (c *committed) file(r *schema.Resource) {
	own := *r
	own.Spec = r.Spec.Clone()
	if s := own.Spec.Sandbox; s != nil {
		s.Secrets = schema.Traced(s.Secrets)
	}
	c.hashFiles(own.Spec)
	c.resources[r.Address] = &own
}

// hashFiles fills in the digests that a plan takes from files.
func (c *committed) hashFiles(spec schema.Spec) {
	id := func(path schema.HostPath) string {
		_, id := c.Commit.Resolve(c.Config.Anchors.Abs(path))
		return id[:min(len(id), 12)]
	}
	switch s := spec.Sandbox; {
	case spec.Image != nil:
		spec.Image.Inputs = map[string]string{}
		for _, source := range spec.Image.Sources() {
			spec.Image.Inputs[string(source)] = id(source)
		}
	case s != nil:
		if s.Snapshot != "" {
			s.SnapshotHash = id(s.Snapshot)
		}
		if profile, own := s.Privileges.SeccompProfile(); own {
			if text, err := c.Commit.Read(c.Config.Anchors.Abs(profile)); err == nil {
				if compact := new(bytes.Buffer); json.Compact(compact, text) == nil {
					text = compact.Bytes()
				}
				s.Privileges.SeccompHash = schema.SeccompHash(text)
			}
		}
	}
}

// links says where those of a resource's host paths lead that the commit has made into links.
func (c *committed) links(spec schema.Spec) (links []string) {
	var paths []schema.HostPath
	if spec.Image != nil {
		paths = spec.Image.Sources()
	}
	if s := spec.Sandbox; s != nil {
		paths = slices.Concat(s.Filesystem.Read, s.Filesystem.Write, s.Filesystem.List, []schema.HostPath{s.Snapshot})
		if profile, own := s.Privileges.SeccompProfile(); own {
			paths = append(paths, profile)
		}
		for _, mount := range s.Mounts {
			paths = append(paths, mount.Source)
		}
		for _, secret := range s.Sensitive() {
			paths = append(paths, secret.FromFile)
		}
	}
	for _, path := range schema.SortSet(paths) {
		named := c.Config.Anchors.Abs(path)
		if real, _ := c.Commit.Resolve(named); real != named {
			if schema.Within(real, c.Commit.Root) {
				real = string(c.Config.Anchors.Like(".", real))
			}
			links = append(links, fmt.Sprintf("%s is a link, and leads to %s", path, real))
		}
	}
	return links
}

// follow moves the resources, and their references to each other. A move to an address that is taken moves nothing.
func (c *committed) follow(moves []schema.Move) {
	for _, move := range moves {
		moving, taken := map[schema.Address]schema.Address{}, false
		for address := range c.resources {
			if to, applies := move.Apply(address); applies {
				moving[address], taken = to, taken || c.resources[to] != nil
			}
		}
		if len(moving) == 0 || taken {
			continue
		}
		c.moves = append(c.moves, move)
		for from, to := range moving {
			c.resources[to], c.movedTo[c.resources[from].Address] = c.resources[from], to
			delete(c.resources, from)
		}
	}
	if len(c.moves) == 0 {
		return
	}
	for address, r := range c.resources {
		c.readdress(r.Spec, address.ObjectName(c.Config.Project.Name))
	}
}

func (c *committed) readdress(spec schema.Spec, name string) {
	now := func(reference string) string { return string(c.addressNow(schema.Address(reference))) }
	switch s := spec.Sandbox; {
	case spec.Volume != nil:
		spec.Volume.Name = name
	case spec.Network != nil:
		spec.Network.Name = name
	case spec.Image != nil:
		spec.Image.From = now(spec.Image.From)
	default:
		s.Name, s.Image, s.Network.Join, s.Mounts = name, now(s.Image), slices.Clone(s.Network.Join), slices.Clone(s.Mounts)
		for i, network := range s.Network.Join {
			s.Network.Join[i] = now(network)
		}
		for i, mount := range s.Mounts {
			s.Mounts[i].Volume = now(mount.Volume)
		}
		s.Network.Join, s.Mounts = schema.SortSet(s.Network.Join), schema.SortSet(s.Mounts)
	}
}

func (c *committed) addressNow(address schema.Address) schema.Address {
	if to, moved := c.movedTo[address]; moved {
		return to
	}
	return address
}

func (c *committed) leavesOut(address schema.Address) bool {
	return slices.ContainsFunc(c.Config.Unresolved, func(block schema.Address) bool { return block.Covers(address) })
}

func (c *committed) doubt() string {
	return "at " + c.Name + " it depends on something outside the repository, so it cannot be compared"
}

// guardrails returns them as they are after the moves that have been followed.
func (c *committed) guardrails(other *committed) (*schema.Guardrails, error) {
	var lines []string
	seen := map[[2]schema.Address]bool{}
	for _, address := range slices.Sorted(maps.Keys(c.resources)) {
		r := c.resources[address]
		blocks := [2]schema.Address{r.Address.Block(), address.Block()}
		if r.Spec.Sandbox == nil || r.Spec.Sandbox.Audit == nil || seen[blocks] {
			continue
		}
		seen[blocks] = true
		read := audit.Read
		if c.Commit != nil {
			read = func(path string) ([]byte, error) { return c.Commit.ReadUpTo(path, audit.MaxSize) }
		}
		baseline, err := audit.LoadWith(read, c.Config.Anchors.Dir, r.Address)
		if baseline == nil && err == nil {
			baseline, _, err = baselineByMoves(read, c.Config, r.Address)
		}
		if err != nil {
			return nil, err
		}
		if twin := other.resources[address]; baseline == nil && twin != nil && twin.Spec.Sandbox.Audit != nil {
			lines = append(lines, string(address.Block())+": whatever it holds when it is next made")
		}
		lines = append(lines, baseline.Renamed(c.addressNow).Entries(address.Block())...)
	}
	config := *c.Config
	config.Waivers = nil
	for _, waiver := range c.Config.Waivers {
		moved := *waiver
		moved.On = nil
		for _, on := range waiver.On {
			moved.On = append(moved.On, string(destination(c.moves, schema.Address(on))))
		}
		config.Waivers = append(config.Waivers, &moved)
	}
	return config.Guardrails(lines), nil
}

// baselineByMoves returns a block's baseline from the file of an address that it once had, or will have, and that address's block.
func baselineByMoves(read func(string) ([]byte, error), config *schema.Config, address schema.Address) (*audit.Baseline, schema.Address, error) {
	for _, path := range [][]schema.Move{reversed(config.Moves), config.Moves} {
		other := address
		for i, move := range path {
			var moved bool
			if other, moved = move.Apply(other); !moved || other.Block() == address.Block() {
				continue
			}
			if baseline, err := audit.LoadWith(read, config.Anchors.Dir, other); baseline != nil || err != nil {
				back := reversed(path[:i+1])
				return baseline.Renamed(func(instance schema.Address) schema.Address { return destination(back, instance) }), other.Block(), err
			}
		}
	}
	return nil, "", nil
}

func firstMistake(err error) string {
	if mistakes := new(schema.Mistakes); errors.As(err, &mistakes) {
		return mistakes.Diagnostics.Errs()[0].Error()
	}
	return err.Error()
}
