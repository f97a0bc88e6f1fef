package state

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/sandform/sandform/schema"
)

// gate is the guardrails of a project with an approval rule, kept apart from the records so that losing those lifts nothing.
type gate struct {
	Version    int                `json:"version"`
	Guardrails *schema.Guardrails `json:"guardrails"`
}

// ReadGate returns a site's gate, or nil.
func ReadGate(ctx context.Context, source Source) (*schema.Guardrails, error) {
	text, err := source.ReadGate(ctx)
	if err != nil || text == nil {
		return nil, err
	}
	var kept gate
	if json.Unmarshal(text, &kept) == nil && GateOf(kept.Guardrails) != nil && kept.Version <= Version {
		return kept.Guardrails, nil
	}
	what := "the project's approval rule"
	if locator, tells := source.(Locator); tells {
		what += ", in " + locator.LocateGate(ctx) + ","
	}
	if kept.Version > Version {
		return nil, fmt.Errorf("%s has format %d, and this Sandform reads up to %d; upgrade it", what, kept.Version, Version)
	}
	return nil, fmt.Errorf("%s is damaged; delete it and apply, which restores it from the record", what)
}

// WriteGate stores the gate, or removes it for nil.
func WriteGate(ctx context.Context, sink Sink, g *schema.Guardrails) error {
	if g == nil {
		return sink.WriteGate(ctx, nil)
	}
	text, err := json.Marshal(gate{Version, g})
	if err != nil {
		return err
	}
	return sink.WriteGate(ctx, text)
}

// GateOf returns what a gate holds of guardrails: all but the baselines, which can be large, or nil with no approval rule.
func GateOf(g *schema.Guardrails) *schema.Guardrails {
	if g == nil || g.Approval == nil {
		return nil
	}
	kept := *g
	kept.Baselines = nil
	return &kept
}

// Enforce gives the record what the site's gate holds, which is written first and so is never the older. nil changes nothing.
func (r *Record) Enforce(g *schema.Guardrails) {
	if g == nil {
		return
	}
	enforced := *g
	if r.Guardrails != nil {
		enforced.Baselines = r.Guardrails.Baselines
	}
	r.Guardrails = &enforced
}
