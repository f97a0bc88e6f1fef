package plan

import (
	"fmt"
	"slices"

	"github.com/sandform/sandform/schema"
)

// selectResources settles what the plan covers, and adds the images that sandboxes name by reference.
func (p *planner) selectResources() error {
	var all []*schema.Resource
	declare := func(r *schema.Resource) {
		if at := (key{r.Site, r.Address}); p.declared[at] == nil {
			p.declared[at] = r
			all = append(all, r)
		}
	}
	for _, r := range p.Config.Resources {
		if s := r.Spec.Sandbox; s != nil && s.Image != "" && !schema.IsImageAddress(s.Image) {
			declare(r.Implied(schema.ImageAt(s.Image), schema.Spec{Image: &schema.Image{From: s.Image}}))
		}
		declare(r)
	}

	needs := p.needs(all)
	for flag, addresses := range map[string][]schema.Address{"-target": p.Options.Targets, "-replace": p.Options.Replace} {
		for _, address := range addresses {
			if flag == "-replace" && address.Kind() == schema.KindModule {
				return fmt.Errorf("-replace names %s, which is a whole module; name what is in it, as in %[1]s.sandbox.NAME", address)
			}
			if err := mustCover(flag, address, needs); err != nil {
				return err
			}
		}
	}
	p.selected = func(schema.Address) bool { return true }
	if len(p.Options.Targets) > 0 {
		p.selected = closure(p.Options.Targets, needs, p.Options.Destroy)
	}
	if !p.Options.Destroy && !p.Options.DriftOnly {
		p.desired = slices.DeleteFunc(all, func(r *schema.Resource) bool { return !p.selected(r.Address) || p.sites[r.Site] == nil })
	}
	return nil
}

// needs maps every known address to what it depends on.
func (p *planner) needs(declared []*schema.Resource) map[schema.Address][]schema.Address {
	needs := map[schema.Address][]schema.Address{}
	if len(p.Options.Targets)+len(p.Options.Replace) == 0 {
		return needs
	}
	note := func(address schema.Address, spec schema.Spec, on []schema.Address) {
		if needs[address] = slices.Clone(on); spec.Sandbox != nil {
			needs[address] = append(needs[address], schema.ImageAt(spec.Sandbox.Image))
		}
	}
	for _, site := range p.Sites {
		for _, object := range site.Inventory.Objects {
			note(object.Address, object.Spec, nil)
		}
		for address, entry := range site.Record.Resources {
			note(address, entry.Spec, entry.DependsOn)
		}
	}
	for _, r := range declared {
		if _, known := needs[r.Address]; !known || !p.Options.Destroy {
			note(r.Address, r.Spec, r.DependsOn)
		}
	}
	return needs
}

func mustCover(flag string, address schema.Address, known map[schema.Address][]schema.Address) error {
	var names []string
	for other := range known {
		if address.Covers(other) {
			return nil
		}
		names = append(names, string(other))
	}
	return fmt.Errorf("%s names %s, which is neither configured nor applied.%s", flag, address, schema.DidYouMean(string(address), names))
}

// closure selects the targets with all that they need or, when destroying, with all that needs them.
func closure(targets []schema.Address, needs map[schema.Address][]schema.Address, destroying bool) func(schema.Address) bool {
	chosen, blocks := map[schema.Address]bool{}, map[schema.Address]bool{}
	choose := func(address schema.Address) { chosen[address], blocks[address.Block()] = true, true }
	selected := func(address schema.Address) bool {
		return chosen[address] || chosen[address.Block()] || chosen[address.Owner()]
	}
	for _, target := range targets {
		choose(target)
		for address := range needs {
			if address.Module() != "" && target.Covers(address) {
				choose(address)
			}
		}
	}
	for size := 0; size != len(chosen); {
		size = len(chosen)
		for address, on := range needs {
			switch {
			case destroying && slices.ContainsFunc(on, func(need schema.Address) bool { return blocks[need.Block()] }):
				choose(address)
			case !destroying && selected(address):
				for _, need := range on {
					choose(need)
				}
			}
		}
	}
	return selected
}
