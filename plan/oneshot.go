package plan

import (
	"context"
	"slices"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// OneShot plans the creation of config.OneShot and its images, whatever is applied.
func OneShot(ctx context.Context, config *schema.Config, observer sandbox.Observer) (*Plan, error) {
	chosen := config.OneShot
	site := &Site{Name: chosen.Site, Observer: observer, Record: &state.Record{}, Inventory: &sandbox.Inventory{}}
	p, err := newPlanner(config, []*Site{site}, Options{Targets: []schema.Address{chosen.Address}})
	if err != nil {
		return nil, err
	}
	p.oneShot = true
	p.desired = slices.DeleteFunc(p.desired, func(r *schema.Resource) bool { return r != chosen && r.Spec.Image == nil })
	if err := p.planImages(ctx); err != nil {
		return nil, err
	}
	return p.Plan, p.compare(ctx)
}
