// Package sandform keeps sandboxes as code. It is the Go form of the sandform
// command, and the only package that names the runtimes.
//
// Plan compares a configuration with what really exists, and judges the result
// by its policies. Apply carries that out. Open reaches what has been applied.
package sandform

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/hashicorp/hcl/v2"

	"github.com/sandform/sandform/internal/userdir"
	"github.com/sandform/sandform/policy"
	"github.com/sandform/sandform/sandbox/hostfs"
	"github.com/sandform/sandform/schema"
)

// Source says where a configuration is, and what its variables are.
type Source struct {
	// Dir is the folder to use, or to search from if it has no configuration. Default: a search from the working directory.
	Dir string
	// File, if set, is the whole configuration.
	File     string
	Vars     []string // NAME=VALUE
	VarFiles []string // relative to Dir
	// Ask, if set, supplies a variable that has no value.
	Ask func(name, description string) (string, error)

	saved map[string]json.RawMessage
}

// Find returns the configuration's folder and files.
func (s Source) Find() (schema.Location, error) {
	return schema.Find(cmp.Or(s.Dir, "."), s.Dir != "", s.File)
}

func (s Source) load(options schema.Options) (*schema.Config, error) {
	location, err := s.Find()
	if err != nil {
		return nil, err
	}
	return s.loadFrom(location, options)
}

func policyDirs() []string { return []string{userdir.MachineConfig, userdir.Config()} }

// loadRun also takes a script's own rules where there are no others, and otherwise does without any.
func (s Source) loadRun(run *schema.Run, trust func(Offer) error) (*schema.Config, error) {
	options := schema.Options{Run: run, LockedAt: s.usualLock()}
	location, err := s.Find()
	script := ""
	if errors.Is(err, schema.ErrNoConfiguration) {
		if script = scriptOf(*run); script != "" {
			location, err = schema.FindBeside(script)
		}
	}
	if errors.Is(err, schema.ErrNoConfiguration) {
		location, script, err = noConfiguration(), "", nil
	}
	if err == nil && options.LockedAt != nil {
		err = s.refuseOtherRules(location)
	}
	if err != nil {
		return nil, err
	}
	config, err := s.loadFrom(location, options)
	if err == nil && script != "" {
		err = requireTrust(script, config, trust)
	}
	return config, err
}

func noConfiguration() schema.Location {
	return schema.Location{Dir: filepath.Join(userdir.State(), "no-configuration")}
}

// usualLock keeps a lock from being lifted by naming another file.
func (s Source) usualLock() *hcl.Range {
	if s.File == "" {
		return nil
	}
	usual, err := Source{Dir: s.Dir}.Find()
	if err != nil {
		return nil
	}
	return schema.LockOf(usual, policyDirs())
}

// refuseOtherRules keeps a named file from standing in for a project that is locked. A machine's lock is not about any one file.
func (s Source) refuseOtherRules(named schema.Location) error {
	usual, _ := Source{Dir: s.Dir}.Find() // usualLock has found it
	file := hostfs.Real(named.Files[0])
	at := schema.LockOf(usual, nil)
	if at == nil || len(usual.Files) == 1 && hostfs.Real(usual.Files[0]) == file || isShipped(file) {
		return nil
	}
	return fmt.Errorf("%s line %d locks the rules here, so -config cannot name others; leave it out", at.Filename, at.Start.Line)
}

func (s Source) loadFrom(location schema.Location, options schema.Options) (_ *schema.Config, err error) {
	for _, file := range s.VarFiles {
		if !filepath.IsAbs(file) {
			if file, err = filepath.Abs(filepath.Join(s.Dir, file)); err != nil {
				return nil, err
			}
		}
		options.VarFiles = append(options.VarFiles, file)
	}
	if !options.AllowUnset {
		options.Ask = s.Ask
	}
	options.PolicyDirs = policyDirs()
	return s.evaluate(location, options)
}

func (s Source) evaluate(location schema.Location, options schema.Options) (*schema.Config, error) {
	options.Vars, options.Saved = s.Vars, s.saved
	options.Runtimes, options.Builtins = Runtimes(), policy.Builtins()
	return schema.Load(location, options)
}

// Rules returns a sandbox's rules with its profiles merged, each with where it was written.
func Rules(source Source, address schema.Address) ([]schema.Rule, error) {
	config, err := source.load(schema.Options{Run: &schema.Run{Address: address}})
	if err != nil {
		return nil, err
	}
	return config.OneShot.Rules(), nil
}

// Validate checks a configuration without any runtime. What depends on a variable with no value is not checked.
func Validate(source Source) (*schema.Config, error) {
	return source.load(schema.Options{AllowUnset: true})
}
