package kube

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/state"
)

func (c *cluster) Sweep(ctx context.Context) error {
	all, err := c.listAll(ctx, map[kind]string{
		deployments: c.ours(), jobs: c.ours(roleResource), pods: c.ours(roleProbe),
		services: c.ours(rolePublish, rolePeers), networkPolicies: c.ours(roleClosed, roleRules, roleProbe),
	})
	if err != nil {
		return err
	}
	used := map[place]bool{}
	for _, found := range all {
		if found.kind != deployments && found.kind != jobs {
			continue
		}
		used[placeOf(found)], used[placeOf(c.closedPolicy())] = true, true
		w, err := c.workloadOf(found)
		if err != nil {
			return err
		} else if w == nil {
			continue
		}
		for _, s := range c.supportOf(w) {
			used[placeOf(s)] = true
		}
		for _, name := range c.helperNames(w.Helper) {
			used[place{configMaps, name}] = true
		}
	}
	if closed := placeOf(c.closedPolicy()); !used[closed] { // a pod that has outlived its workload must stay shut in
		left, err := list[header](ctx, c, pods, c.ours(roleResource))
		if err != nil {
			return err
		}
		used[closed] = len(left) > 0
	}
	parts, err := list[header](ctx, c, configMaps, c.ours(roleHelper))
	for _, part := range parts {
		part.kind = configMaps
		all = append(all, &live{header: part})
	}
	for _, found := range all {
		if !used[placeOf(found)] && c.roleOf(found.Metadata) != "" {
			err = errors.Join(err, c.remove(ctx, found.kind, idOf(found.Metadata)))
		}
	}
	_, waitErr := poll(ctx, stopPatience, func() (bool, error) {
		probes, err := list[header](ctx, c, pods, c.ours(roleProbe))
		return !slices.ContainsFunc(probes, func(pod header) bool { return pod.Metadata.leaving() }), err
	})
	return errors.Join(err, waitErr, c.sweepCatalog(ctx))
}

// sweepCatalog forgets the pulled images that neither the record nor a rollback needs. images.Collect sees to the built ones.
func (c *cluster) sweepCatalog(ctx context.Context) error {
	record, err := state.Read(ctx, c)
	if err != nil {
		return err
	}
	records := []*state.Record{record}
	if earlier, err := state.Decode(record.Previous); err == nil {
		records = append(records, earlier)
	}
	var needed []string
	for _, record := range records {
		for _, entry := range record.Resources {
			if entry.Image != nil {
				needed = append(needed, entry.Image.Ref)
			}
		}
	}
	unused, err := c.listings(ctx, func(l listing) bool {
		return !strings.HasPrefix(l.Ref, images.BuiltPrefix) && !slices.Contains(needed, l.Ref)
	})
	for _, l := range unused {
		err = errors.Join(err, c.UntagImage(ctx, l.Ref))
	}
	return err
}
