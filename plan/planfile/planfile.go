// Package planfile saves a plan, and tells whether a later plan is still the same one.
//
// A file holds what was shown and digests of what that rested on, but no
// instructions: apply plans again, and goes on only if nothing differs. So
// editing a file cannot make apply do what the configuration does not say.
package planfile

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/schema"
)

// Version is the format of the files that this build writes.
const Version = 1

// File is a saved plan.
type File struct {
	Version   int                        `json:"sandform_plan"`
	Options   plan.Options               `json:"options"`
	Variables map[string]json.RawMessage `json:"variables,omitempty"`
	// Premises maps a sentence that says what has changed to the digest of that thing.
	Premises map[string]string `json:"premises"`
	Document *plan.Document    `json:"plan"`
}

// New describes a plan.
func New(p *plan.Plan, document *plan.Document) *File {
	return &File{Version: Version, Options: p.Options, Variables: p.Config.Variables, Premises: premises(p), Document: document}
}

// Write saves the file, private to its owner.
func (f *File) Write(path string) error {
	text, err := json.MarshalIndent(f, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(path, append(text, '\n'), 0o600)
}

// Read opens a saved plan.
func Read(path string) (*File, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var f File
	err = json.Unmarshal(text, &f)
	if f.Version > Version {
		return nil, fmt.Errorf("%s has format %d, and this Sandform reads up to %d; upgrade it", path, f.Version, Version)
	}
	if err != nil || f.Version == 0 || f.Document == nil || f.Premises == nil {
		return nil, fmt.Errorf("%s is not a whole saved plan; make one with sandform plan -out=FILE", path)
	}
	return &f, nil
}

// Verify returns an error that says what has changed, unless p is the plan that was saved.
func (f *File) Verify(p *plan.Plan) error {
	if f.Document.Project != p.Config.Project.Name {
		return fmt.Errorf("the saved plan is for the project %s, and this is %s", f.Document.Project, p.Config.Project.Name)
	}
	now := premises(p)
	both := maps.Clone(now)
	maps.Copy(both, f.Premises)
	changed := slices.DeleteFunc(slices.Sorted(maps.Keys(both)), func(what string) bool { return now[what] == f.Premises[what] })
	// What show prints must be what happens, even if somebody has edited it.
	if len(changed) == 0 && shown(f.Document) != shown(p.Document(nil)) {
		changed = []string{"what it would do"}
	}
	if len(changed) == 0 {
		return nil
	}
	what := changed[0]
	if len(changed) > 1 {
		what += fmt.Sprintf(" (and %d more)", len(changed)-1)
	}
	return fmt.Errorf("the saved plan is stale: %s has changed since; plan again", what)
}

func shown(d *plan.Document) string {
	changes := slices.Clone(d.ResourceChanges)
	for i := range changes {
		// A secret whose value was not at hand for the plan can be for the apply.
		changes[i].Causes, changes[i].Place = nil, plan.Place{}
		changes[i].Differences = slices.DeleteFunc(slices.Clone(changes[i].Differences), func(d schema.Difference) bool { return d.Path == "secret" })
	}
	return digest(changes)
}

func premises(p *plan.Plan) map[string]string {
	found := map[string]string{}
	for _, site := range p.Sites {
		found["the applied record of the site "+site.Name] = digest(site.Record)
	}
	for block, baseline := range p.Baselines {
		found["the baseline of "+string(block)] = digest(baseline)
	}
	for _, c := range p.Changes {
		if c.Leftover {
			found["the leftover "+c.Object.Name] = c.Object.ID
			continue
		}
		name := string(c.Address)
		if len(p.Sites) > 1 {
			name += " on " + c.Site.Name
		}
		found["the live object of "+name] = digest(plan.JSON(c.Before().Value()))
		if c.Baseline != nil {
			found["the inside of "+name] = digest(c.Baseline)
		}
		if c.Desired.Image != nil {
			found["a file or the base of "+name] = c.Desired.Image.Digest
		}
		wanted := digest(plan.JSON(c.After().Value()))
		if c.Resource != nil { // as written too, since what waits for a build is unknown in the other
			wanted += digest(c.Resource.Spec)
		}
		found["the configuration of "+name] = wanted
	}
	return found
}

func digest[T any](value T) string {
	text, _ := json.Marshal(value) // plain data
	return fmt.Sprintf("%x", sha256.Sum256(text))
}
