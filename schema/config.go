package schema

import (
	"encoding/json"

	"github.com/hashicorp/hcl/v2"
)

// Config is a configuration with every expression that plan needs evaluated.
type Config struct {
	Anchors Anchors
	Project Project

	// Sites names those that the project, a resource or a site block does. Those in use come first.
	Sites      []string
	SiteBlocks []SiteBlock
	// UnknownSites lists the blocks that Options.AllowUnset has left out.
	UnknownSites []Address
	// Resources come after all that they depend on.
	Resources []*Resource
	// OneShot is the sandbox that Options.Run named.
	OneShot  *Resource
	Policies []*Policy
	Waivers  []*Waiver
	Packs    []string // the policy packs that are on
	Moves    []Move
	Removals []Removal
	// Approval is nil with no approval block. ApprovalAt is where that names its signers.
	Approval   *Approval
	ApprovalAt *hcl.Range

	// Unresolved lists the blocks and modules that the gaps of Options.Commit have left out, and ProjectAddress for any guardrail.
	Unresolved []Address

	// LockedAt is what locks the rules, or nil.
	LockedAt *hcl.Range
	// Variables holds the values that were given from outside, except sensitive ones.
	Variables map[string]json.RawMessage
	// Inputs lists every file that was read, by absolute path.
	Inputs []string
	// FunctionInputs are those of them that functions read.
	FunctionInputs []string
	// Sources lets a diagnostic show its lines.
	Sources  Sources
	Warnings hcl.Diagnostics

	evaluator *evaluator
	outputs   []*output
}

// Project is the project block.
type Project struct {
	Name    string `json:"name" sf:"required" doc:"The identity of all that the project owns: lower-case letters, digits, - and _."`
	Runtime string `json:"runtime,omitempty" doc:"The default for its sandboxes."`
	Locked  bool   `json:"locked,omitempty" doc:"Refuses learning, rules from flags or code, and variables from outside that have no validation."`
}

// Resource is one instance of an image, volume, network or sandbox block.
type Resource struct {
	Address Address
	Site    string // where its object lives
	Spec    Spec
	// DependsOn lists the blocks that it refers to or names in depends_on.
	DependsOn []Address
	Lifecycle Lifecycle

	places *places
	nulls  []string // the attributes that its block sets to null
}

// places remembers where a block set each field, and each item of a list.
type places struct {
	block  hcl.Range
	fields map[string]hcl.Range
	nulls  []string // of the instance that is being decoded
}

func (p *places) find(path, item string) *hcl.Range {
	for _, key := range []string{path + "=" + item, path} {
		if at, ok := p.fields[key]; ok {
			return &at
		}
	}
	return &p.block
}

// Where returns the source of the field at path, or of one item of it, or else of the block.
func (r *Resource) Where(path, item string) *hcl.Range {
	if r.places == nil {
		return nil
	}
	return r.places.find(path, item)
}

// Implied returns a resource that exists because of r, and whose mistakes are reported at r.
func (r *Resource) Implied(address Address, spec Spec) *Resource {
	return &Resource{Address: address, Site: r.Site, Spec: spec, places: r.places}
}

// Sets reports whether the configuration gives the field at path a value of its own.
func (r *Resource) Sets(path string) bool {
	if r.places == nil {
		return false
	}
	_, set := r.places.fields[path]
	return set
}
