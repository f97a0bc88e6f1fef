package sandform

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/egress"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// Project is a project as it has been applied.
type Project struct {
	source Source
	sites  *sites
	found  *plan.Plan
}

// Open finds a project's objects. Of its configuration, only the project block has to be sound.
func Open(ctx context.Context, source Source) (*Project, error) {
	config, unsound := source.load(schema.Options{AllowUnset: true})
	var err error
	if unsound != nil || config.Project.Name == "" {
		config, err = source.load(schema.Options{ProjectOnly: true})
	}
	if err != nil {
		return nil, err
	}
	p := &Project{source: source, sites: &sites{}}
	review, err := p.sites.review(ctx, config, plan.Options{DriftOnly: true, SkipAudit: true})
	if err != nil {
		p.Close()
		if _, left := errors.AsType[leftBehindError](err); left { // it may only seem so, for want of the rest
			err = cmp.Or(unsound, err)
		}
		return nil, err
	}
	p.found = review.Plan
	return p, nil
}

// Close drops the project's connections.
func (p *Project) Close() { p.sites.close() }

// Resource is one applied resource.
type Resource struct {
	Address schema.Address `json:"address"`
	Site    string         `json:"site"`
	Name    string         `json:"name"`
	ID      string         `json:"id"`
	State   string         `json:"state"`
	// Limits says what enforces each limit, on a runtime where that varies.
	Limits string `json:"limits,omitempty"`
	// Recorded is nil for an object that no apply has finished with.
	Recorded *schema.Spec `json:"recorded,omitempty"`
}

// Resources lists what is recorded or present.
func (p *Project) Resources() []Resource {
	resources := []Resource{}
	for _, c := range p.found.Changes {
		r := Resource{Address: c.Address, Site: c.Site.Name, State: "gone", ID: c.Before().ID}
		if c.Entry != nil {
			r.Recorded = &c.Entry.Spec
		}
		switch {
		case c.Leftover:
			r.Name, r.State = c.Object.Name, "left over"
		case c.Actual.Sandbox != nil && c.Actual.Sandbox.Status == plan.StatusHeld:
			r.Name, r.State = c.Object.Name, plan.StatusHeld
		case c.Object != nil:
			r.Name, r.State, r.Limits = c.Object.Name, c.Object.State, c.Object.Limits
		case c.Actual.Image != nil:
			r.Name, r.State = c.Entry.Image.Ref, "present"
		}
		resources = append(resources, r)
	}
	return resources
}

// Strays lists what poses as the project's.
func (p *Project) Strays() []sandbox.Stray { return p.found.Strays }

// History lists the applies that changed something, oldest first.
func (p *Project) History() []state.Event { return historyOf(p.found.Sites) }

// Outputs returns the outputs of the last apply. Sensitive ones have no value.
func (p *Project) Outputs() map[string]state.Output { return p.found.AppliedOutputs() }

// Reveal works out a sensitive output from the configuration, since no record holds it.
func (p *Project) Reveal(name string) (state.Output, error) {
	config, err := p.source.load(schema.Options{})
	if err != nil {
		return state.Output{}, err
	}
	var records []*state.Record
	for _, site := range p.found.Sites {
		records = append(records, site.Record)
	}
	outputs, err := config.Outputs(plan.Recorded(records...))
	for _, output := range outputs {
		if output.Name == name && output.Value.IsWhollyKnown() {
			return state.Output{Value: plan.JSON(output.Value), Sensitive: true}, nil
		}
	}
	return state.Output{}, cmp.Or(err, fmt.Errorf("the output %s is sensitive, so it is not stored; set the variables that it is made from", name))
}

// Sandbox is a live sandbox.
type Sandbox struct {
	access  sandbox.Access
	address schema.Address
	id      string
	limits  schema.Limits
}

// Sandbox returns the sandbox with a name such as worker, worker["a"] or sandbox.worker.
func (p *Project) Sandbox(name string) (*Sandbox, error) {
	var applied []schema.Address
	changes := map[schema.Address]*plan.Change{}
	for _, c := range p.found.Changes {
		switch {
		case c.Address.Kind() != schema.KindSandbox || c.Leftover:
		case changes[c.Address] == nil:
			applied, changes[c.Address] = append(applied, c.Address), c
		case c.Resource != nil && c.Entry != nil || changes[c.Address].Entry == nil: // a move has left it at two sites
			changes[c.Address] = c
		}
	}
	address, err := pickSandbox(name, applied, errors.New("has not been applied"))
	if err != nil {
		return nil, err
	}
	c := changes[address]
	if c.Object == nil || c.Entry == nil || c.Entry.ID != c.Object.ID {
		return nil, fmt.Errorf("%s is gone, or is not the one in the record; run sandform apply", c.Address)
	}
	if c.Object.Aside { // its logs and files are not those of the one that serves, which may yet be taken back
		return nil, fmt.Errorf("%s is being replaced; wait for that apply, or if it was killed run sandform apply", c.Address)
	}
	return &Sandbox{access: p.sites.runtimes[c.Site.Name], address: address, id: c.Object.ID, limits: c.Actual.Sandbox.Limits}, nil
}

// pickSandbox returns the one applied address that a name means. absent completes the sentence for a name that has none.
func pickSandbox(name string, applied []schema.Address, absent error) (schema.Address, error) {
	address := schema.ParseAddress(name)
	var names []string
	var matches []schema.Address
	for _, each := range applied {
		if names = append(names, string(each)); address.Covers(each) {
			matches = append(matches, each)
		}
	}
	switch {
	case len(matches) == 0:
		return "", fmt.Errorf("%s %w; sandform status lists what is applied.%s", address, absent, schema.DidYouMean(string(address), names))
	case len(matches) > 1:
		return "", fmt.Errorf("%s has %d instances; name one, such as '%s'", address, len(matches), matches[0])
	}
	return matches[0], nil
}

// Exec runs a command and returns its exit code. The sandbox's own timeout holds if it is the shorter.
func (s *Sandbox) Exec(ctx context.Context, command sandbox.Command) (int, error) {
	command.Timeout = s.limits.Shorter(command.Timeout)
	return s.access.Exec(ctx, s.id, command)
}

// Logs writes what the sandbox has printed.
func (s *Sandbox) Logs(ctx context.Context, request sandbox.LogRequest) error {
	return s.access.Logs(ctx, s.id, request)
}

// NetworkLog returns the connections that its gateway has allowed and refused, with repeats folded.
func (s *Sandbox) NetworkLog(ctx context.Context) ([]egress.Entry, error) {
	return s.access.NetworkLog(ctx, s.id)
}

// CopyIn copies a file or a folder into the sandbox, as its user.
func (s *Sandbox) CopyIn(ctx context.Context, hostPath, innerPath string) error {
	return s.access.CopyIn(ctx, s.id, hostPath, innerPath)
}

// CopyOut copies a file or a folder out. Nothing is written outside hostPath.
func (s *Sandbox) CopyOut(ctx context.Context, innerPath, hostPath string) error {
	return s.access.CopyOut(ctx, s.id, innerPath, hostPath)
}
