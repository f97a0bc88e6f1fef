package plan

import (
	"context"
	"fmt"
	"slices"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// OneShot plans the creation of config.OneShot and its images, whatever is applied.
func OneShot(ctx context.Context, config *schema.Config, observer sandbox.Observer) (*Plan, error) {
	chosen := config.OneShot
	approved, err := approvedAt(ctx, observer)
	if err != nil {
		return nil, err
	}
	if err := refusePendingMoves(ctx, config, observer); err != nil {
		return nil, err
	}
	site := &Site{Site: schema.Site{Name: chosen.Site}, Observer: observer, Record: approved, Inventory: &sandbox.Inventory{}}
	p, err := newPlanner(config, []*Site{site}, Options{Targets: []schema.Address{chosen.Address}, SkipAudit: true})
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

// refusePendingMoves keeps a run from making an empty volume where one with data has yet to move.
func refusePendingMoves(ctx context.Context, config *schema.Config, observer sandbox.Observer) error {
	mounts := config.OneShot.Spec.Sandbox.Mounts
	if len(config.Moves) == 0 || len(mounts) == 0 {
		return nil
	}
	inventory, err := observer.Observe(ctx)
	if err != nil {
		return err
	}
	for _, object := range inventory.Objects {
		to := destination(config.Moves, object.Address)
		arrived := slices.ContainsFunc(inventory.Objects, func(other *sandbox.Object) bool { return other.Address == to })
		if !arrived && slices.ContainsFunc(mounts, func(m schema.Mount) bool { return m.Volume == string(to) }) {
			return fmt.Errorf("%s has yet to move to %s; apply first", object.Address, to)
		}
	}
	return nil
}

// approvedAt returns the part of a site's record that says what may run there. It is empty with no approval rule.
func approvedAt(ctx context.Context, source state.Source) (*state.Record, error) {
	gate, err := state.ReadGate(ctx, source)
	if err != nil || gate == nil {
		return &state.Record{}, err
	}
	record, err := state.Read(ctx, source)
	if err != nil {
		return nil, err
	}
	gate.Approval.When = schema.WhenWidens // a run brings its own command
	return &state.Record{Guardrails: gate, Terms: record.Terms}, nil
}
