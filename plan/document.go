package plan

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// FormatVersion is the version of Document. Fields may be added within it.
const FormatVersion = "1.0"

// Document is a plan as it is printed, in JSON or as text. It holds no secret.
type Document struct {
	FormatVersion string `json:"format_version"`
	Project       string `json:"project"`
	// Mode is one of the modes below.
	Mode            string            `json:"mode"`
	ResourceChanges []ResourceChange  `json:"resource_changes"`
	ResourceDrift   []ResourceChange  `json:"resource_drift"`
	BaselineDrift   []BaselineDrift   `json:"baseline_drift"`
	OutputChanges   map[string]Values `json:"output_changes"`
	Checks          []Check           `json:"checks"`
	Unchecked       []string          `json:"unchecked"`
	// Approval is nil where no change needs any.
	Approval *Approval `json:"approval,omitempty"`
	// Approvable are changes that a build may show to need it.
	Approvable []GatedChange `json:"approvable,omitempty"`
	// Errored is set when the plan cannot be applied for a reason other than policy.
	Errored bool `json:"errored"`
}

// The modes of a document.
const (
	ModePlan    = "plan"
	ModeDestroy = "destroy"
	ModeDrift   = "drift"
	ModeAgainst = "against" // two commits, and no engine
)

// The types of a ResourceChange that is no resource's.
const (
	TypeStray   = "stray"
	TypeProject = "project" // its guardrails
)

// ResourceChange is a change that apply will make, or one that happened outside it.
type ResourceChange struct {
	Address     schema.Address      `json:"address"`
	Type        string              `json:"type"`
	Name        string              `json:"name"`
	Index       json.RawMessage     `json:"index,omitempty"`
	Site        string              `json:"site,omitempty"`
	Change      Values              `json:"change"`
	Access      schema.Access       `json:"access"`
	Causes      []Cause             `json:"causes,omitempty"`
	Differences []schema.Difference `json:"differences,omitempty"`
	Notes       []string            `json:"notes,omitempty"`
	Kept        bool                `json:"kept,omitempty"`
	// PreviousAddress is set where a moved block has renamed it.
	PreviousAddress schema.Address `json:"previous_address,omitempty"`
	Place
}

// Place is where something is written, if it still is.
type Place struct {
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
}

// Action undoes Change.Actions.
func (r ResourceChange) Action() Action {
	if len(r.Change.Actions) != 1 {
		return Replace
	}
	return r.Change.Actions[0]
}

// Values is the before and after of a resource or an output.
type Values struct {
	Actions      []Action `json:"actions"`
	Before       Value    `json:"before"`
	After        Value    `json:"after"`
	AfterUnknown Value    `json:"after_unknown,omitzero"`
	Sensitive    bool     `json:"sensitive,omitempty"`
}

// Value is JSON that is spelled only if it is asked for, as text output never does.
type Value struct {
	raw     json.RawMessage
	subject *schema.Subject
}

// MarshalJSON implements json.Marshaler.
func (v Value) MarshalJSON() ([]byte, error) {
	if v.subject != nil {
		return JSON(v.subject.Value()), nil
	}
	return v.raw.MarshalJSON()
}

// UnmarshalJSON implements json.Unmarshaler.
func (v *Value) UnmarshalJSON(data []byte) error { return v.raw.UnmarshalJSON(data) }

// IsZero lets the value be omitted.
func (v Value) IsZero() bool { return v.subject == nil && v.raw == nil }

// BaselineDrift is a sandbox that has left its baseline, or has none.
type BaselineDrift struct {
	Address    schema.Address    `json:"address"`
	Missing    bool              `json:"missing,omitempty"`
	Stopped    bool              `json:"stopped,omitempty"` // by on_drift
	Departures []audit.Departure `json:"departures"`
	Place
}

// Status is the outcome of a policy.
type Status string

// The outcomes, from the best to the worst.
const (
	Pass    Status = "pass"
	Waived  Status = "waived"
	Unknown Status = "unknown" // it is judged again when apply has the images
	Warned  Status = "warn"
	Fail    Status = "fail"
	Errored Status = "error"
)

// Check is one policy's outcome. Instances lists those that did not simply pass.
type Check struct {
	Address   CheckAddress    `json:"address"`
	Status    Status          `json:"status"`
	Passed    int             `json:"passed"`
	Instances []CheckInstance `json:"instances,omitempty"`
}

// CheckAddress names a policy or what it judged.
type CheckAddress struct {
	Kind      string `json:"kind,omitempty"` // "builtin" or "policy"
	Name      string `json:"name,omitempty"`
	ToDisplay string `json:"to_display"`
}

// CheckInstance is one policy's outcome for one resource.
type CheckInstance struct {
	Address  CheckAddress   `json:"address"`
	Status   Status         `json:"status"`
	Problems []CheckProblem `json:"problems,omitempty"`
	File     string         `json:"file,omitempty"`
	Line     int            `json:"line,omitempty"`
}

// CheckProblem says why a policy is not met.
type CheckProblem struct {
	Message string `json:"message"`
}

// Refuses reports whether any check forbids the plan.
func Refuses(checks []Check) bool {
	return slices.ContainsFunc(checks, func(c Check) bool { return c.Status == Fail || c.Status == Errored })
}

// Document describes the plan, with the outcome of its policies.
func (p *Plan) Document(checks []Check) *Document {
	d := &Document{
		FormatVersion: FormatVersion, Project: p.Config.Project.Name, Mode: ModePlan, Errored: p.Problems.HasErrors(),
		Approval: p.Approval, Approvable: p.Approvable,
		ResourceChanges: []ResourceChange{}, ResourceDrift: []ResourceChange{}, BaselineDrift: []BaselineDrift{},
		OutputChanges: map[string]Values{}, Checks: append([]Check{}, checks...), Unchecked: append([]string{}, p.Unchecked...),
	}
	if p.Options.DriftOnly {
		d.Mode = ModeDrift
	} else if p.Options.Destroy {
		d.Mode = ModeDestroy
	}
	if change := p.projectChange(); change != nil {
		d.ResourceChanges = append(d.ResourceChanges, *change)
	}
	for _, gated := range cmp.Or(p.Approval, &Approval{}).Changes {
		if gated.Leaves != "" {
			d.ResourceChanges = append(d.ResourceChanges, gated.Describe())
		}
	}
	for _, c := range p.Changes {
		if !p.Options.DriftOnly && (c.Action != NoOp || c.Desired.Exists() || c.Kept) {
			described := c.describe()
			if len(p.Sites) > 1 && (c.Action != NoOp || c.Kept) {
				described.Notes = append(slices.Clip(described.Notes), "on "+c.Site.Name)
			}
			d.ResourceChanges = append(d.ResourceChanges, described)
		}
		if c.Drift != nil {
			d.ResourceDrift = append(d.ResourceDrift, c.describeDrift())
		}
		if !c.Baseline.Clean() {
			departures := append([]audit.Departure{}, c.Baseline.Departures...)
			d.BaselineDrift = append(d.BaselineDrift, BaselineDrift{
				Address: c.Address, Missing: c.Baseline.Missing, Stopped: c.held(), Departures: departures, Place: c.place("audit"),
			})
		}
	}
	for _, stray := range p.Strays {
		d.ResourceDrift = append(d.ResourceDrift, describeStray(stray))
	}
	for _, o := range p.Outputs {
		values := Values{
			Actions: []Action{o.Action}, Before: Value{raw: o.Before.Value}, After: Value{raw: o.After.Value},
			Sensitive: o.After.Sensitive || o.Before.Sensitive && o.Action == Delete,
		}
		if o.Unknown {
			values.AfterUnknown.raw = json.RawMessage("true")
		}
		d.OutputChanges[o.Name] = values
	}
	return d
}

func (c *Change) header() ResourceChange {
	r := ResourceChange{Address: c.Address, Type: string(c.Address.Kind()), Name: c.Address.Name(), Site: c.Site.Name, Access: schema.Same}
	r.Place = c.place("")
	if key := c.Address.Key(); strings.HasSuffix(string(c.Address.Owner()), `"]`) {
		r.Index, _ = json.Marshal(key) // a string always can be
	} else if _, err := strconv.Atoi(key); err == nil {
		r.Index = json.RawMessage(key)
	}
	return r
}

// place returns where the change's block sets a field, or else where it starts.
func (c *Change) place(field string) Place {
	if c.Resource == nil || c.Resource.Where(field, "") == nil {
		return Place{}
	}
	at := c.Resource.Where(field, "")
	return Place{at.Filename, at.Start.Line}
}

// knownAfterApply stands for a value in a Difference.
const knownAfterApply = "(known after apply)"

func (c *Change) describe() ResourceChange {
	r := c.header()
	r.Access, r.Causes, r.Notes, r.Kept, r.PreviousAddress = c.Access, c.Causes, c.Notes, c.Kept, c.Previous
	r.Change = Values{Actions: c.Actions(), Before: Value{subject: new(c.Before())}, After: Value{subject: new(c.After())}}
	if at := slices.IndexFunc(c.Differences, func(d schema.Difference) bool { return d.Access == c.Access }); at >= 0 && c.Action != Create {
		r.Place = c.place(c.Differences[at].Path)
	}
	if c.Action.Makes() {
		r.Change.AfterUnknown.raw = unknownPaths(c)
	}
	for _, difference := range c.Differences {
		if difference.Path == "status" && c.Action == Create {
			continue
		}
		if difference.Items == nil && slices.Contains(c.Unknown, difference.Path) {
			difference.After = knownAfterApply
		}
		r.Differences = append(r.Differences, difference)
	}
	if c.Gated != nil && c.Action == NoOp { // no object changes, but what may be started does
		signed := c.Gated.Describe()
		r.Change.Actions, r.Access, r.Causes, r.Differences = []Action{Update}, signed.Access, signed.Causes, signed.Differences
		r.Notes = append(slices.Clip(r.Notes), "only what is approved changes; it holds from the next start")
	}
	if c.Gated != nil && c.Action != NoOp && r.Access != schema.Widens && c.Gated.Describe().Access == schema.Widens {
		r.Access, r.Notes = schema.Widens, append(slices.Clip(r.Notes), "it goes beyond what was approved; sandform approve shows how")
	}
	if c.Desired.Sandbox != nil && slices.Contains(c.Unknown, "env") {
		r.Notes = append(slices.Clip(r.Notes), "what it takes from its image is known, and judged, after the build")
	}
	return r
}

func unknownPaths(c *Change) json.RawMessage {
	unknown := map[string]bool{"id": c.After().ID == ""}
	for _, path := range c.Unknown {
		unknown[path] = true
	}
	text, _ := json.Marshal(unknown) // plain data
	return text
}

func (c *Change) describeDrift() ResourceChange {
	r := c.header()
	r.Differences, r.Notes = c.Drift.Differences, c.Drift.Notes
	r.Change = Values{Actions: []Action{Update}, After: Value{subject: new(c.Before())}}
	if c.Entry != nil {
		r.Change.Before.subject = &schema.Subject{Address: c.Address, Spec: c.Entry.Spec, ID: c.Entry.ID}
	}
	if c.Drift.Gone {
		r.Change.Actions = []Action{Delete}
	} else if c.Leftover {
		r.Change.Actions = []Action{Create}
	}
	for _, difference := range r.Differences {
		r.Access = r.Access.And(difference.Access)
	}
	return r
}

func describeStray(stray sandbox.Stray) ResourceChange {
	after, _ := json.Marshal(stray) // plain data
	return ResourceChange{
		Address: schema.Address(TypeStray + "[" + strconv.Quote(stray.Name) + "]"), Type: TypeStray, Name: stray.Name, Access: schema.Widens,
		Change: Values{Actions: []Action{Create}, After: Value{raw: after}},
		Notes:  []string{"the " + stray.Type + " " + stray.Name + " " + stray.Reason},
	}
}

// Totals counts a document's changes. A replacement is one of each of Add and Destroy.
type Totals struct{ Add, Change, Destroy, Widening int }

// Totals counts the changes.
func (d *Document) Totals() (t Totals) {
	for _, r := range d.ResourceChanges {
		t.Count(r.Action(), r.Access)
	}
	return t
}

// Count adds one change.
func (t *Totals) Count(action Action, access schema.Access) {
	if action.Makes() {
		t.Add++
	}
	if action == Update {
		t.Change++
	}
	if action == Replace || action == Delete {
		t.Destroy++
	}
	if access == schema.Widens {
		t.Widening++
	}
}
