package sandform

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	jssite "github.com/sandform/sandform/sandbox/js/site"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// Script is an applied JavaScript sandbox.
type Script = jssite.Sandbox

// ScriptHost answers a Script's messages and takes its log. Give one with Script.With.
type ScriptHost = jssite.Host

// ErrNoScript matches the error for a name that no applied JavaScript sandbox has.
var ErrNoScript = errors.New("is not an applied JavaScript sandbox")

// OpenScript returns the applied JavaScript sandbox with a name such as counter or counter["a"].
// It evaluates only the project block, and looks at no other sandbox or site.
func OpenScript(ctx context.Context, source Source, name string) (*Script, error) {
	config, err := source.load(schema.Options{ProjectOnly: true})
	if err != nil {
		return nil, err
	}
	site, err := jssite.Open(config.Project.Name)
	if err != nil {
		return nil, err
	}
	// Only the record names a sandbox that has passed its gate, and so will not be taken back with a call in it.
	record, err := state.Read(ctx, site)
	if err != nil {
		return nil, err
	}
	address, err := pickSandbox(name, slices.SortedFunc(maps.Keys(record.Resources), schema.Address.Compare), ErrNoScript)
	if err != nil {
		return nil, err
	}
	return site.Sandbox(address, record.Resources[address].ID), nil
}

// Script returns the sandbox's heap to call, if it is a JavaScript sandbox.
func (s *Sandbox) Script() (*Script, error) {
	site, ok := s.access.(*jssite.Site)
	if !ok {
		return nil, fmt.Errorf("%s %w", s.address, ErrNoScript)
	}
	return site.Sandbox(s.address, s.id), nil
}
