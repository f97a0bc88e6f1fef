package plan

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/hostfs"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// key identifies a resource across sites.
type key struct {
	site    string
	address schema.Address
}

// planner holds what is costly to find out, so that Reveal can compare again without looking again.
type planner struct {
	*Plan
	sites              map[string]*Site
	declared           map[key]*schema.Resource
	desired            []*schema.Resource // the targeted ones, unless destroying
	selected           func(schema.Address) bool
	objects            map[key]*sandbox.Object
	leftovers          []*Change
	movedFrom, movedTo map[key]schema.Address
	earlier            map[string]*state.Record // in a rollback, by site
	images             []*Change
	audits             map[key]*BaselineCheck
	secrets            map[string]secretValue
	hostPaths          *hostfs.Resolver
	upgrade            bool
	oneShot            bool
	doomed             map[key]bool // after Reveal, what the reviewed plan deleted

	// These start afresh at each comparison.
	report *schema.Report
	byKey  map[key]*Change
}

// DefaultParallelism is how many resources are worked on at once.
const DefaultParallelism = 10

func newPlanner(config *schema.Config, sites []*Site, options Options) (*planner, error) {
	options.Parallelism = cmp.Or(options.Parallelism, DefaultParallelism)
	p := &planner{
		Plan: &Plan{
			Config: config, Options: options, Sites: sites,
			Baselines: map[schema.Address]*audit.Baseline{}, BaselinesFrom: map[schema.Address]schema.Address{},
		},
		movedFrom: map[key]schema.Address{}, movedTo: map[key]schema.Address{},
		sites: map[string]*Site{}, declared: map[key]*schema.Resource{}, objects: map[key]*sandbox.Object{},
		audits: map[key]*BaselineCheck{}, secrets: map[string]secretValue{},
	}
	p.planner = p
	for _, site := range sites {
		p.sites[site.Name] = site
	}
	return p, p.selectResources()
}

// Make plans. sites must hold every site that the configuration or a record names, the project's own first.
func Make(ctx context.Context, config *schema.Config, sites []*Site, options Options) (_ *Plan, err error) {
	if options.Rollback && (options.Destroy || len(options.Targets) > 0) {
		return nil, errors.New("a rollback is of the whole project, so it takes neither -destroy nor -target")
	}
	var earlier map[string]*state.Record
	if options.Rollback {
		options.SkipAudit = true // the checkout's baselines are those of what is being undone
		if config, earlier, err = earlierConfig(config, sites); err != nil {
			return nil, err
		}
	}
	p, err := newPlanner(config, sites, options)
	if err != nil {
		return nil, err
	}
	p.earlier = earlier
	for _, site := range sites {
		if err := p.findMoves(site); err != nil {
			return nil, err
		}
		p.identify(site)
	}
	if err := p.planImages(ctx); err != nil {
		return nil, err
	}
	if err := p.auditAll(ctx); err != nil {
		return nil, err
	}
	return p.Plan, p.compare(ctx)
}

// Reveal compares again once the plan's images have been pulled and built.
// Nothing else is looked at again, so nothing else can come into the plan.
func (p *Plan) Reveal(ctx context.Context) error {
	p.planner.doomed = map[key]bool{}
	for _, c := range p.Changes {
		p.planner.doomed[key{c.Site.Name, c.Address}] = c.Action == Delete
	}
	for _, image := range p.planner.images {
		image.Unknown = nil
	}
	return p.planner.compare(ctx)
}

func (p *planner) compare(ctx context.Context) error {
	p.report, p.byKey, p.Changes, p.Unchecked = &schema.Report{}, map[key]*Change{}, nil, nil
	for _, change := range p.images {
		p.add(change)
	}
	for _, resource := range p.desired {
		switch change := p.newChange(p.sites[resource.Site], resource.Address); resource.Spec.Kind() {
		case schema.KindImage:
		case schema.KindSandbox:
			if err := p.planSandbox(ctx, change); err != nil {
				return err
			}
			if p.Options.Rollback {
				p.requireEarlierFiles(change)
			}
		default:
			change.Desired = resource.Spec
			p.decide(change, nil)
		}
	}
	for _, site := range p.Sites {
		p.planRest(site)
	}
	p.pairAcrossSites()
	for _, leftover := range p.leftovers {
		if !p.leaveToRollout(leftover) {
			p.Changes = append(p.Changes, leftover)
		}
	}
	slices.SortStableFunc(p.Changes, func(a, b *Change) int { return cmp.Compare(order(a), order(b)) })
	if err := p.FindGuardrails(); err != nil {
		return err
	}
	if p.Options.DriftOnly {
		p.noteUnchecked()
		return nil
	}

	if err := p.check(ctx); err != nil {
		return err
	}
	p.Problems, p.Unchecked = p.report.Diagnostics, schema.SortSet(p.Unchecked)
	if p.findGated(); p.oneShot {
		return nil
	}
	return p.planOutputs()
}

// noteUnchecked says what a check for drift had nothing to go on for.
func (p *planner) noteUnchecked() {
	if len(p.Changes) == 0 {
		p.Unchecked = []string{"anything, as nothing of the project " + p.Config.Project.Name + " is applied here"}
	}
	for _, c := range p.Changes {
		if c.Resource != nil && c.Resource.Spec.Sandbox != nil {
			for _, secret := range c.Resource.Spec.Sandbox.Sensitive() {
				_, _ = p.secretValue(c, secret) // for its note
			}
		}
	}
	p.Unchecked = schema.SortSet(p.Unchecked)
}

func order(c *Change) int {
	if c.Action == Delete {
		return 1
	}
	return 0
}

func (p *planner) newChange(site *Site, address schema.Address) *Change {
	at := key{site.Name, address}
	c := &Change{
		Address: address, Site: site, Action: NoOp, Access: schema.Same,
		Resource: p.declared[at], Object: p.objects[at], Baseline: p.audits[at], Previous: p.movedFrom[at],
	}
	if c.Entry = site.Record.Resources[c.RecordedAt()]; p.Options.Rollback {
		c.earlierTerms = p.earlier[site.Name].Terms[address]
	}
	if c.Resource == nil && p.Options.Destroy { // for its prevent_destroy
		c.Resource = p.declared[key{site.Name, destination(p.Config.Moves, address)}]
	}
	if c.Previous != "" && c.Object != nil && c.Object.Address == address {
		c.Entry = nil // an apply moved it, and was killed before it could record that
	}
	if c.Entry != nil && c.Object != nil && c.Object.Supersedes == c.Entry.ID {
		c.Entry = nil // an apply replaced it, and was killed before it could record that
	}
	return c
}

func (p *planner) add(change *Change) {
	p.byKey[key{change.Site.Name, change.Address}] = change
	p.Changes = append(p.Changes, change)
}

// planRest plans what is recorded or present at a site but not desired.
func (p *planner) planRest(site *Site) {
	addresses := slices.Collect(maps.Keys(site.Record.Resources))
	for at := range p.objects {
		if at.site == site.Name && site.Record.Resources[at.address] == nil {
			addresses = append(addresses, at.address)
		}
	}
	slices.SortFunc(addresses, schema.Address.Compare)
	for _, address := range addresses {
		if p.byKey[key{site.Name, p.now(site, address)}] == nil && p.selected(address) && address.Kind() != schema.KindImage {
			p.decide(p.newChange(site, address), nil)
		}
	}
}

// identify picks the object that each address means. A labelled object is the
// project's if the record has its ID or it has its address's own name.
func (p *planner) identify(site *Site) {
	rank := func(object *sandbox.Object) int {
		entry := site.Record.Resources[object.Address]
		own := object.Name == object.Address.ObjectName(p.Config.Project.Name)
		switch {
		case entry != nil && entry.ID == object.ID:
			return 5
		case p.now(site, object.Address) != object.Address && (own || object.Aside):
			return 4
		case own && !object.Unfinished:
			return 3
		case object.Aside:
			return 2
		case own:
			return 1
		}
		return 0
	}
	p.Strays = append(p.Strays, site.Inventory.Strays...)
	for _, object := range site.Inventory.Objects {
		if slices.Contains(site.Record.Forgotten, object.ID) && p.declared[key{site.Name, object.Address.Owner()}] == nil {
			continue
		}
		if rank(object) == 0 {
			p.Strays = append(p.Strays, sandbox.Stray{Type: string(object.Spec.Kind()), Name: object.Name, Reason: sandbox.PosesAsOurs})
			continue
		}
		at := key{site.Name, p.now(site, object.Address)}
		other := p.objects[at]
		if other == nil || rank(object) > rank(other) {
			p.objects[at], other = object, p.objects[at]
		} else {
			other = object
		}
		isCopy := other != nil && other.Spec.Volume != nil && p.movedFrom[at] != "" // only the move can tell whether it is whole
		if other != nil && !isCopy && p.selected(other.Address) {
			p.leftovers = append(p.leftovers, p.leftover(site, other, p.objects[at]))
		}
	}
}

func (p *planner) leftover(site *Site, object, chosen *sandbox.Object) *Change {
	note := object.Name + " is a second object at this address, left by an apply that was cut short or made by hand"
	change := &Change{
		Address: object.Address, Site: site, Action: Delete, Access: schema.Same, Causes: []Cause{ByDrift}, Notes: []string{note},
		Object: object, Actual: object.Spec, Leftover: true, Drift: &Drift{Notes: []string{note}},
	}
	if copied := object.Supersedes != "" || chosen.Supersedes == object.ID; object.Spec.Volume != nil && !copied && !p.Options.DestroyData {
		change.Action, change.Notes = NoOp, []string{note + "; -destroy-data deletes it"}
	} else if p.Options.DriftOnly {
		change.Action = NoOp
	}
	return change
}
