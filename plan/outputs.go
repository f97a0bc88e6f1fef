package plan

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"github.com/zclconf/go-cty/cty"
	ctyjson "github.com/zclconf/go-cty/cty/json"

	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// OutputChange is one output in a plan. A sensitive one carries no value.
type OutputChange struct {
	Name          string
	Action        Action
	Before, After state.Output
	Unknown       bool
}

// EvaluateOutputs returns the outputs over the given subjects, as a record holds
// them, and the names of those that cannot be known from these.
func EvaluateOutputs(config *schema.Config, subject func(schema.Address) (schema.Subject, bool)) (map[string]state.Output, []string, error) {
	outputs, err := config.Outputs(subject)
	known := map[string]state.Output{}
	var unknown []string
	for _, output := range outputs {
		switch {
		case output.Sensitive:
			known[output.Name] = state.Output{Sensitive: true}
		case output.Value.IsWhollyKnown():
			known[output.Name] = state.Output{Value: JSON(output.Value)}
		default:
			unknown = append(unknown, output.Name)
		}
	}
	return known, unknown, err
}

// JSON spells a value, with null for what is unknown or has no spelling.
func JSON(value cty.Value) json.RawMessage {
	text, err := ctyjson.SimpleJSONValue{Value: cty.UnknownAsNull(value)}.MarshalJSON()
	if err != nil {
		return json.RawMessage("null")
	}
	return text
}

// Recorded looks resources up in records, for outputs to be evaluated over.
func Recorded(records ...*state.Record) func(schema.Address) (schema.Subject, bool) {
	return func(address schema.Address) (schema.Subject, bool) {
		for _, record := range records {
			if entry := record.Resources[address]; entry != nil {
				return schema.Subject{Address: address, Spec: entry.Spec, ID: entry.ID}, true
			}
		}
		return schema.Subject{}, false
	}
}

func (p *planner) planOutputs() (err error) {
	before, after := p.AppliedOutputs(), map[string]state.Output{}
	var unknown []string
	switch {
	case p.Options.Destroy && len(p.Options.Targets) > 0:
		after = before
	case p.Options.Rollback:
		after = p.EarlierOutputs()
	case !p.Options.Destroy:
		if after, unknown, err = EvaluateOutputs(p.Config, p.subject); err != nil {
			return err
		}
	}

	p.Outputs = nil
	for _, name := range schema.SortSet(slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after)), unknown)) {
		change := OutputChange{Name: name, Action: Update, Unknown: slices.Contains(unknown, name)}
		var had, has bool
		change.Before, had = before[name]
		change.After, has = after[name]
		switch {
		case !had:
			change.Action = Create
		case !has && !change.Unknown:
			change.Action = Delete
		case has && change.Before.Sensitive == change.After.Sensitive && bytes.Equal(change.Before.Value, change.After.Value):
			change.Action = NoOp
		}
		p.Outputs = append(p.Outputs, change)
	}
	return nil
}

func (p *planner) subject(address schema.Address) (schema.Subject, bool) {
	for _, site := range p.Sites {
		if c := p.byKey[key{site.Name, address}]; c != nil && c.Desired.Exists() {
			return c.After(), true
		}
	}
	for _, site := range p.Sites {
		if subject, found := Recorded(site.Record)(address); found {
			return subject, true
		}
	}
	return schema.Subject{}, false
}
