// Package plan compares what is desired, what was recorded and what is really
// there, and lists the changes. It is handed sandbox.Observer and never
// sandbox.Mutator, so it cannot change anything.
package plan

import (
	"context"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"golang.org/x/sync/errgroup"

	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// Options say what to plan. A saved plan keeps them.
type Options struct {
	Targets     []schema.Address `json:"targets,omitempty"`
	Replace     []schema.Address `json:"replace,omitempty"`
	Destroy     bool             `json:"destroy,omitempty"`
	DestroyData bool             `json:"destroy_data,omitempty"`
	// Rollback plans the resources of the previous record, in place of the configuration's.
	Rollback bool `json:"rollback,omitempty"`

	// DriftOnly compares the record with what is there, and plans nothing.
	DriftOnly bool `json:"-"`
	// SkipAudit leaves baselines unchecked.
	SkipAudit bool `json:"-"`
	// Parallelism bounds the images resolved and the sandboxes audited at once.
	Parallelism int `json:"-"`
}

// Site is one site as it was when it was looked at.
type Site struct {
	schema.Site
	Observer  sandbox.Observer
	Record    *state.Record
	Inventory *sandbox.Inventory
	// Gate is what is kept of the guardrails apart from the record.
	Gate *schema.Guardrails
}

// Look reads a site's record and objects.
func Look(ctx context.Context, where schema.Site, observer sandbox.Observer) (*Site, error) {
	site := &Site{Site: where, Observer: observer}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) { site.Inventory, err = observer.Observe(ctx); return err })
	group.Go(func() (err error) { site.Record, err = state.Read(ctx, observer); return err })
	group.Go(func() (err error) { site.Gate, err = state.ReadGate(ctx, observer); return err })
	if err := group.Wait(); err != nil {
		return nil, err
	}
	site.Record.Enforce(site.Gate)
	return site, nil
}

// Action is what apply does to one resource.
type Action string

// The actions.
const (
	NoOp    Action = "no-op"
	Create  Action = "create"
	Update  Action = "update"
	Replace Action = "replace"
	Delete  Action = "delete"
	Forget  Action = "forget" // it stays, and is no longer the project's
)

// Makes reports whether the action ends with a new object.
func (a Action) Makes() bool { return a == Create || a == Replace }

// Cause is why something changes.
type Cause string

// The causes.
const (
	ByConfiguration Cause = "configuration" // desired differs from recorded
	ByDrift         Cause = "drift"         // actual differs from recorded
	ByBaseline      Cause = "baseline"      // the inside differs from what was approved
	ByRequest       Cause = "requested"     // -replace
	ByDependency    Cause = "dependency"    // something that it needs is made anew
	ByAge           Cause = "max_age"       // it is older than it may be
)

// StatusHeld is the status of a sandbox that on_drift = "stop" has stopped.
const StatusHeld = "stopped by on_drift"

// Change is one resource in a plan, whether or not it changes.
type Change struct {
	Address schema.Address
	Site    *Site
	Action  Action
	Causes  []Cause
	Access  schema.Access
	// Differences lead from Actual to Desired.
	Differences []schema.Difference
	Notes       []string
	// Previous is the address that a moved block takes it from.
	Previous schema.Address
	// Gated is set if it needs approval.
	Gated *GatedChange

	Resource *schema.Resource // nil when the configuration no longer has it
	Entry    *state.Entry     // nil when it is not recorded
	Object   *sandbox.Object  // nil when it does not exist, and for images
	Desired  schema.Spec
	Actual   schema.Spec
	Unknown  []string // fields of Desired that only apply reveals

	Drift    *Drift         // nil for none
	Baseline *BaselineCheck // nil with no audit
	// Image is an image's own resolution, or that of a sandbox's image.
	Image *images.Resolved
	// Request holds what a sandbox needs besides its spec.
	Request sandbox.Request

	// Leftover marks a second object at the address, which is to be removed.
	Leftover bool
	// Kept marks a volume that stays only because it holds data.
	Kept bool
	// Discards marks a deletion that is to keep no data.
	Discards bool
	// RemoveLast marks an instance that goes only once its block's rollout has passed.
	RemoveLast bool
	// RemoveFirst marks a sandbox that must go before something that it uses is made anew.
	RemoveFirst bool

	// From is the removal of the sandbox at the site that it leaves, and To is the reverse. The old one goes once the new one has passed.
	From, To *Change
	// Displaces lists the sandboxes on their way to another site that hold this one's ports meanwhile.
	Displaces []*Change

	// Twin is a second object that a killed rollout left here. It serves until this instance's turn comes.
	Twin *sandbox.Object

	earlierTerms schema.Spec      // in a rollback, where the record has them
	unread       map[string]error // secrets with no value, by name
	exposed      []string         // notes on what should be hidden and is not
}

// Drift is how an object differs from its record.
type Drift struct {
	Gone        bool
	Notes       []string
	Differences []schema.Difference // from recorded to actual
}

// BaselineCheck is how a sandbox's inside compares with its baseline.
type BaselineCheck struct {
	Missing    bool
	Departures []audit.Departure
}

// Clean reports whether there is nothing to show. It is true of nil.
func (b *BaselineCheck) Clean() bool { return b == nil || !b.Missing && len(b.Departures) == 0 }

// Plan is every change, in the order of the configuration, deletions last.
type Plan struct {
	Config  *schema.Config
	Options Options
	Sites   []*Site
	Changes []*Change
	Outputs []OutputChange
	Strays  []sandbox.Stray
	// Unchecked says what could not be compared.
	Unchecked []string
	// Problems are what cannot be carried out. A plan with any must not be applied.
	Problems hcl.Diagnostics
	// Pins include those that are not saved yet.
	Pins *images.Pins
	// Baselines are by block. A block with an audit and no baseline has nil.
	Baselines map[schema.Address]*audit.Baseline
	// BaselinesFrom maps a block that has moved to the one whose file still holds its baseline.
	BaselinesFrom map[schema.Address]schema.Address
	// Guardrails are those that apply will record.
	Guardrails *schema.Guardrails
	// Approval is nil unless something needs it. Whoever reads the signatures fills in its signers, and Consents.
	Approval *Approval
	Consents []Consent
	// Approvable are changes that a build may show to need approval.
	Approvable []GatedChange

	planner *planner
}

// Acts reports whether apply would change any object, the guardrails, or what is approved.
func (p *Plan) Acts() bool {
	return slices.ContainsFunc(p.Changes, func(c *Change) bool { return c.Action != NoOp }) || p.Approval != nil || p.projectChange() != nil
}

// OnlyRemoves reports whether the plan removes something and does nothing else.
func (p *Plan) OnlyRemoves() bool {
	return slices.ContainsFunc(p.Changes, func(c *Change) bool { return c.Action == Delete }) &&
		!slices.ContainsFunc(p.Changes, func(c *Change) bool { return c.Action != NoOp && c.Action != Delete })
}

// Drifted reports whether anything has moved: an object, a sandbox's inside, or a stray.
func (p *Plan) Drifted() bool {
	return len(p.Strays) > 0 || slices.ContainsFunc(p.Changes, func(c *Change) bool { return c.Drift != nil || !c.Baseline.Clean() })
}

// Differs reports whether the plan has anything to show.
func (p *Plan) Differs() bool {
	return p.Acts() || p.Drifted() || slices.ContainsFunc(p.Outputs, func(o OutputChange) bool { return o.Action != NoOp })
}

// After returns the resource as it will be.
func (c *Change) After() schema.Subject {
	after := schema.Subject{Address: c.Address, Spec: c.Desired, Unknown: c.Unknown}
	switch {
	case c.Kept:
		after.Spec, after.ID = c.Actual, c.Object.ID
	case c.Desired.Image != nil && !slices.Contains(c.Unknown, "id"):
		after.ID = c.Image.ID
	case c.Object != nil && !c.Action.Makes():
		after.ID = c.Object.ID
	}
	return after
}

// Before returns the resource as it is.
func (c *Change) Before() schema.Subject {
	before := schema.Subject{Address: c.Address, Spec: c.Actual}
	if c.Object != nil {
		before.ID = c.Object.ID
	} else if c.Entry != nil {
		before.ID = c.Entry.ID
	}
	return before
}

// Actions spells the action as Terraform's JSON plan does.
func (c *Change) Actions() []Action {
	if c.Action == Replace {
		return []Action{Delete, Create}
	}
	return []Action{c.Action}
}

// DependsOn lists the blocks that must be in place before this resource, and go after it.
func (c *Change) DependsOn() []schema.Address {
	switch {
	case c.Resource != nil:
		return c.Resource.DependsOn
	case c.Entry != nil:
		return c.Entry.DependsOn
	}
	return nil
}
