package sandform

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sandform/sandform/apply"
	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/hostfs"
	"github.com/sandform/sandform/schema"
)

// twinSuffix names the disposable project that baselines are recorded in. No real project's name has a dot.
const twinSuffix = ".baseline"

// audited returns the sandboxes with an audit block that the addresses cover, or all of them.
func audited(config *schema.Config, addresses []schema.Address) ([]*schema.Resource, error) {
	all := slices.DeleteFunc(slices.Clone(config.Resources), func(r *schema.Resource) bool {
		return r.Spec.Sandbox == nil || r.Spec.Sandbox.Audit == nil
	})
	var names []string
	for _, r := range all {
		names = append(names, string(r.Address))
	}
	for _, address := range addresses {
		if !slices.ContainsFunc(all, func(r *schema.Resource) bool { return address.Covers(r.Address) }) {
			return nil, fmt.Errorf("%s is not a sandbox with an audit block.%s", address, schema.DidYouMean(string(address), names))
		}
	}
	if len(all) == 0 {
		return nil, errors.New("no sandbox has an audit block; add audit {} to those that should have a baseline")
	}
	return slices.DeleteFunc(all, func(r *schema.Resource) bool {
		return len(addresses) > 0 && !slices.ContainsFunc(addresses, func(address schema.Address) bool { return address.Covers(r.Address) })
	}), nil
}

// RecordBaselines writes the baselines of the blocks at addresses, or of all, from disposable
// sandboxes. Those get their own volumes and networks, copies of the host paths that they
// may write, and no published ports. It returns the files that it wrote.
func RecordBaselines(ctx context.Context, source Source, addresses []schema.Address, options ApplyOptions) (written []string, err error) {
	config, err := source.load(schema.Options{})
	if err != nil {
		return nil, err
	}
	source.saved = config.Variables
	twin, err := source.load(schema.Options{Suffix: twinSuffix})
	if err != nil {
		return nil, err
	}
	chosen, err := audited(twin, addresses)
	if err != nil {
		return nil, err
	}
	planning := plan.Options{SkipAudit: true, Parallelism: options.Plan.Parallelism}
	for _, r := range chosen {
		planning.Targets = append(planning.Targets, r.Address.Block())
	}
	for _, r := range twin.Resources {
		if r.Spec.Sandbox != nil {
			r.Spec.Sandbox.Network.Publish = nil
		} else if r.Spec.Image != nil {
			r.Spec.Image.Push = ""
		}
	}

	err = locked(ctx, "baseline record", options.Locking, func(ctx context.Context, own *sites) (err error) {
		if _, err := own.all(ctx, config); err != nil {
			return err
		}
		if err := removeTwin(ctx, config); err != nil {
			return err
		}
		copies := &hostfs.Copies{}
		defer func() { err = errors.Join(err, removeTwin(context.WithoutCancel(ctx), config), copies.Remove()) }()
		written, err = applyTwin(ctx, twin, planning, options, copies)
		return err
	})
	return written, err
}

func applyTwin(ctx context.Context, twin *schema.Config, planning plan.Options, options ApplyOptions, copies *hostfs.Copies) ([]string, error) {
	s := &sites{namedOnly: true}
	defer s.close()
	review, err := s.review(ctx, twin, planning)
	if err != nil {
		return nil, err
	}
	running := options.forRun(review)
	if err := running.Judge(ctx, review.Plan); err != nil {
		return nil, err
	}
	for _, block := range planning.Targets {
		review.Plan.Baselines[block] = nil // which has apply write one
	}
	running.Adapt = func(request *sandbox.Request) (err error) {
		request.Spec = request.Spec.Clone()
		filesystem := &request.Spec.Sandbox.Filesystem
		filesystem.Binds, err = copies.StandIn(request.Anchors, filesystem.Binds)
		return err
	}
	result, err := apply.Run(ctx, review.Plan, s.runtimes, running)
	if result == nil {
		return nil, err
	}
	return result.Written, err
}

// removeTwin destroys the disposable project, which a killed recording may have left. The caller holds the real one's lock.
func removeTwin(ctx context.Context, config *schema.Config) error {
	empty := &schema.Config{Anchors: config.Anchors, Project: config.Project, Sites: config.Sites, SiteBlocks: config.SiteBlocks}
	empty.Project.Name += twinSuffix
	s := &sites{namedOnly: true}
	defer s.close()
	review, err := s.review(ctx, empty, plan.Options{Destroy: true, DestroyData: true})
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(review.Plan.Sites, func(site *plan.Site) bool { return site.Record.Serial > 0 || site.Inventory.Holds }) {
		return nil
	}
	_, err = apply.Run(ctx, review.Plan, s.runtimes, ApplyOptions{}.forRun(review))
	return err
}

// AcceptBaselines approves what is now inside the live sandboxes at addresses, or
// inside all that have an audit block. It returns the files that it wrote.
func AcceptBaselines(ctx context.Context, source Source, addresses []schema.Address) (written []string, err error) {
	config, err := source.load(schema.Options{})
	if err != nil {
		return nil, err
	}
	chosen, err := audited(config, addresses)
	if err != nil {
		return nil, err
	}
	s := &sites{}
	defer s.close()
	review, err := s.review(ctx, config, plan.Options{DriftOnly: true, SkipAudit: true})
	if err != nil {
		return nil, err
	}
	live := map[*schema.Resource]*plan.Change{}
	for _, c := range review.Plan.Changes {
		if c.Object != nil && !c.Leftover {
			live[c.Resource] = c
		}
	}

	snapshots := map[schema.Address]map[schema.Address]audit.Snapshot{}
	var blocks []schema.Address
	for _, r := range chosen {
		c := live[r]
		switch {
		case c == nil:
			return nil, fmt.Errorf("%s has not been applied; use sandform baseline record", r.Address)
		case !c.Object.Running && c.Object.Spec.Sandbox.Status != schema.StatusOK:
			return nil, fmt.Errorf("%s is %s, and only what runs can be approved; replace it, or use sandform baseline record", r.Address, c.Object.State)
		}
		spec := *c.Object.Spec.Sandbox
		spec.Audit = r.Spec.Sandbox.Audit
		snapshot, err := audit.Record(ctx, c.Site.Observer, c.Object.ID, &spec)
		if err == nil {
			secrets := map[string][]byte{}
			for _, secret := range r.Spec.Sandbox.Sensitive() {
				if value, err := secret.Value(config.Anchors); err == nil {
					secrets[secret.Name] = value
				}
			}
			snapshot, err = snapshot.Without(secrets)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", r.Address, err)
		}
		if block := r.Address.Block(); snapshots[block] == nil {
			snapshots[block], blocks = map[schema.Address]audit.Snapshot{}, append(blocks, block)
		}
		snapshots[r.Address.Block()][r.Address] = snapshot
	}
	for _, block := range blocks {
		whole := len(addresses) == 0 || slices.Contains(addresses, block)
		if err := saveAccepted(config.Anchors.Dir, block, snapshots[block], whole); err != nil {
			return written, err
		}
		written = append(written, audit.Path(config.Anchors.Dir, block))
	}
	return written, nil
}

func saveAccepted(dir string, block schema.Address, snapshots map[schema.Address]audit.Snapshot, whole bool) error {
	baseline, err := audit.Load(dir, block)
	if whole || baseline == nil && err == nil {
		return audit.NewBaseline(snapshots).Save(dir, block)
	}
	if err != nil {
		return err
	}
	for address, snapshot := range snapshots {
		baseline.Accept(address, snapshot)
	}
	return baseline.Save(dir, block)
}
