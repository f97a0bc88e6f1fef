package plan

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// earlierConfig returns the configuration with the resources of the sites' previous records in place of its own.
// Its policies stay, and so do its secrets and its lifecycle rules.
func earlierConfig(config *schema.Config, sites []*Site) (*schema.Config, map[string]*state.Record, error) {
	written := map[schema.Address]*schema.Resource{}
	for _, r := range config.Resources {
		written[r.Address] = r
	}
	earlier, records := *config, map[string]*state.Record{}
	earlier.Resources, earlier.Moves, earlier.Removals = nil, nil, nil
	// A killed apply has recorded nothing, so it is the record itself that holds what came before.
	killed := slices.ContainsFunc(sites, func(site *Site) bool { return !site.Record.Failed() && cutShort(site) })
	for _, site := range sites {
		record, moves := site.Record, []schema.Move(nil)
		if !killed {
			var err error
			if record, err = site.Record.Earlier(); err != nil {
				return nil, nil, err
			}
			for _, moved := range site.Record.Moved {
				moves = append(moves, schema.Move{From: moved[0], To: moved[1]})
			}
		}
		records[site.Name], earlier.Moves = record, append(earlier.Moves, reversed(moves)...)
		for address, entry := range site.Record.Resources {
			if slices.Contains(record.Forgotten, entry.ID) {
				earlier.Removals = append(earlier.Removals, schema.Removal{From: address})
			}
		}
		for _, address := range slices.SortedFunc(maps.Keys(record.Resources), schema.Address.Compare) {
			if entry := record.Resources[address]; !entry.Kept {
				earlier.Resources = append(earlier.Resources, earlierResource(site.Name, address, record, written[destination(config.Moves, address)]))
			}
		}
	}
	if !killed && !slices.ContainsFunc(sites, func(site *Site) bool { return site.Record.Previous != nil }) {
		return nil, nil, errors.New("there is no earlier apply to go back to")
	}
	isSandbox := func(r *schema.Resource) int {
		if r.Spec.Sandbox != nil {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(earlier.Resources, func(a, b *schema.Resource) int { return cmp.Compare(isSandbox(a), isSandbox(b)) })
	return &earlier, records, nil
}

// cutShort reports whether a recorded sandbox has been set aside, or replaced.
func cutShort(site *Site) bool {
	return slices.ContainsFunc(site.Inventory.Objects, func(object *sandbox.Object) bool {
		entry := site.Record.Resources[object.Address]
		return entry != nil && object.Spec.Sandbox != nil && (object.Aside && object.ID == entry.ID || object.Supersedes == entry.ID)
	})
}

// earlierResource declares what an entry records. now is the block that the configuration has for it, if any.
func earlierResource(site string, address schema.Address, record *state.Record, now *schema.Resource) *schema.Resource {
	entry := record.Resources[address]
	r := &schema.Resource{Address: address, Site: site, Spec: entry.Spec.Clone(), DependsOn: entry.DependsOn}
	if now != nil {
		r.Lifecycle.PreventDestroy, r.Lifecycle.IgnoreChanges = now.Lifecycle.PreventDestroy, now.Lifecycle.IgnoreChanges
	}
	s := r.Spec.Sandbox
	if s == nil {
		return r
	}
	s.Status, s.Unmanaged, s.Filesystem.Binds, s.Filesystem.Hidden = schema.StatusOK, nil, nil, nil
	if s.Entrypoint == nil { // what the image hands down is in the entry already
		s.Entrypoint = []string{}
	}
	if now != nil && now.Spec.Sandbox != nil {
		s.Rollout, s.Secrets = cmp.Or(s.Rollout, now.Spec.Sandbox.Rollout), slices.Clone(s.Secrets)
		for i, secret := range s.Secrets { // only the configuration has the value of a sensitive variable
			if at := slices.IndexFunc(now.Spec.Sandbox.Secrets, func(other schema.Secret) bool { return other.String() == secret.String() }); at >= 0 {
				s.Secrets[i] = now.Spec.Sandbox.Secrets[at]
			}
		}
	}
	return r
}

func (p *planner) earlierImage(ctx context.Context, c *Change) (*images.Resolved, error) {
	entry := p.earlier[c.Site.Name].Resources[c.Address]
	if entry == nil {
		return nil, errors.New("the earlier record does not have it")
	}
	was := images.Resolved{Digest: entry.Spec.Image.Digest, Inputs: entry.Spec.Image.Inputs, Ref: entry.Image.Ref, ID: entry.ID, Built: entry.Image.Built}
	return images.Recorded(ctx, c.Site.Observer, was)
}

// EarlierOutputs returns those that a rollback returns to.
func (p *Plan) EarlierOutputs() map[string]state.Output {
	for _, site := range p.Sites {
		if outputs := p.planner.earlier[site.Name].Outputs; outputs != nil {
			return outputs
		}
	}
	return nil
}

// requireEarlierFiles refuses to roll back with a file that is no longer as it was.
func (p *planner) requireEarlierFiles(c *Change) {
	was, s := p.earlier[c.Site.Name].Resources[c.Address].Spec.Sandbox, c.Desired.Sandbox
	if c.Action.Makes() && (was.Privileges.SeccompHash != s.Privileges.SeccompHash || was.SnapshotHash != s.SnapshotHash || was.ImageID != s.ImageID) {
		p.refuse(c, "", "", "Its image, seccomp profile or snapshot is no longer the one that it had. Check out the earlier commit, and apply that.")
	}
}
