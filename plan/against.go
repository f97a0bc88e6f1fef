package plan

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/schema"
)

// Version is a configuration as one commit has it.
type Version struct {
	Name   string // the ref
	Commit *schema.Commit
	Config *schema.Config // nil where there is none, or where Err says why it cannot be loaded
	Err    error
	// Bare is what a run gets that names no sandbox, where profile "default" decides that.
	Bare *schema.Resource
}

// contrast works out the document for two versions.
type contrast struct {
	before, after *committed
	document      *Document
}

// Against describes what becomes of access between two commits. What cannot be compared counts as widening it.
func Against(before, after Version) (*Document, error) {
	c := &contrast{before: newCommitted(before), after: newCommitted(after), document: &Document{
		FormatVersion: FormatVersion, Mode: ModeAgainst, ResourceChanges: []ResourceChange{}, ResourceDrift: []ResourceChange{},
		BaselineDrift: []BaselineDrift{}, OutputChanges: map[string]Values{}, Checks: []Check{}, Unchecked: []string{},
	}}
	if c.document.Project = c.after.Config.Project.Name; after.Config == nil {
		c.document.Project = c.before.Config.Project.Name
	}
	c.before.follow(c.after.Config.Moves)

	addresses := slices.Concat(slices.Collect(maps.Keys(c.before.resources)), slices.Collect(maps.Keys(c.after.resources)))
	slices.SortFunc(addresses, schema.Address.Compare)
	for _, address := range slices.Compact(addresses) {
		c.add(c.resourceChange(address))
	}
	for _, address := range c.after.Config.Unresolved {
		if address != schema.ProjectAddress {
			c.add(doubted(&ResourceChange{Address: address, Type: string(address.Kind()), Name: address.Name()}, c.after.doubt()))
		}
	}
	project, err := c.projectChange(before.Config != nil && after.Config != nil)
	if err != nil {
		return nil, err
	}
	c.add(c.bareChange())
	c.add(project)
	c.notePolicies()

	c.noteWrittenFiles()
	for _, v := range []*committed{c.before, c.after} {
		for _, gap := range v.Commit.Gaps() {
			c.document.Unchecked = append(c.document.Unchecked, "what depends on "+gap)
		}
	}
	c.document.Unchecked = schema.SortSet(c.document.Unchecked)
	return c.document, nil
}

func (c *contrast) add(r *ResourceChange) {
	if r != nil {
		c.document.ResourceChanges = append(c.document.ResourceChanges, *r)
	}
}

// doubted makes a change count as widening, for a reason that no field shows.
func doubted(r *ResourceChange, reason string) *ResourceChange {
	if r.Change.Actions == nil || r.Action() == NoOp {
		r.Change.Actions, r.Causes = []Action{Update}, []Cause{ByConfiguration}
	}
	r.Access, r.Notes = schema.Widens, append(r.Notes, reason)
	return r
}

func (c *contrast) resourceChange(address schema.Address) *ResourceChange {
	was, is := c.before.resources[address], c.after.resources[address]
	if (is == nil || address == address.Block()) && c.after.leavesOut(address) {
		return nil // its block's change stands for it
	}
	change := &Change{Address: address, Site: &Site{}, Action: NoOp}
	var before, after schema.Subject
	if was != nil {
		before, change.Site.Name = schema.Subject{Address: was.Address, Spec: was.Spec}, was.Site
	}
	if is != nil {
		after, change.Site.Name, change.Resource = schema.Subject{Address: address, Spec: is.Spec}, is.Site, is
	}
	r := change.header()
	if was != nil && was.Address != address {
		r.PreviousAddress = was.Address
	}
	r.Differences = schema.Diff(before.Spec, after.Spec)
	if was != nil {
		r.Differences = append(r.Differences, newSites(c.before.sitesOf[was.Address], c.after.sitesOf[address])...)
	}
	r.Access = accessOf(r.Differences)
	switch {
	case was == nil:
		change.Action = Create
	case is == nil:
		change.Action = c.removal(&r, was.Address)
	case replaces(r.Differences):
		change.Action = Replace
	case len(r.Differences) > 0:
		change.Action = Update
	}
	if r.Change = (Values{Actions: change.Actions(), Before: Value{subject: &before}, After: Value{subject: &after}}); change.Action != NoOp {
		r.Causes = []Cause{ByConfiguration}
	}
	if at := slices.IndexFunc(r.Differences, func(d schema.Difference) bool { return d.Access == r.Access }); at >= 0 && was != nil {
		r.Place = change.place(r.Differences[at].Path)
	}
	if is != nil {
		c.weighTheRest(&r, was, is)
	}
	return &r
}

// bareChange stands for the default profile, which grants to a run though no sandbox is declared.
func (c *contrast) bareChange() *ResourceChange {
	const address schema.Address = "profile.default"
	switch {
	case !c.after.Config.HasDefaultProfile(), c.after.resources[schema.DefaultSandbox] != nil, c.after.leavesOut(schema.DefaultSandbox):
		return nil
	case c.after.Bare == nil && len(c.after.Commit.Gaps()) > 0:
		return doubted(&ResourceChange{Address: address, Type: string(address.Kind()), Name: address.Name()}, c.after.doubt())
	case c.after.Bare == nil:
		c.document.Unchecked = append(c.document.Unchecked, "what profile.default gives a run that names no sandbox")
		return nil
	}
	for _, v := range []*committed{c.before, c.after} {
		if v.Bare != nil {
			bare := *v.Bare
			bare.Address = address
			v.file(&bare)
		}
	}
	r := c.resourceChange(address)
	if r == nil || r.Access == schema.Same {
		return nil
	}
	r.Change.Actions, r.Notes = []Action{Update}, append(r.Notes, "for a run that names no sandbox")
	return r
}

// removal settles what becomes of something that is no longer declared.
func (c *contrast) removal(r *ResourceChange, was schema.Address) Action {
	r.Differences = nil
	switch {
	case forgets(c.after.Config, was):
		r.Access = accessOfForgetting(was)
		return Forget
	case was.Kind() == schema.KindVolume:
		r.Kept = true
		return NoOp
	}
	return Delete
}

// weighTheRest adds what bears on access and is in no field.
func (c *contrast) weighTheRest(r *ResourceChange, was, is *schema.Resource) {
	if was == nil && c.before.leavesOut(r.Address) {
		doubted(r, c.before.doubt())
	}
	var known []string
	if was != nil {
		known = c.before.links(was.Spec)
		if fields := newlyIgnored(was.Lifecycle.IgnoreChanges, is.Lifecycle.IgnoreChanges); fields != nil {
			doubted(r, "it now ignores changes in "+strings.Join(fields, ", ")+", so nothing undoes drift there")
		}
	}
	for _, link := range c.after.links(is.Spec) {
		if !slices.Contains(known, link) {
			doubted(r, link)
		}
	}
	if was != nil && slices.ContainsFunc(r.Differences, func(d schema.Difference) bool { return is.Spec.Image != nil || d.Path == "image" }) {
		c.document.Unchecked = append(c.document.Unchecked, fmt.Sprintf("the user and the volumes that come with the new image of %s", r.Address.Block()))
	}
}

// newlyIgnored names the fields that bear on access, and whose changes were not ignored before.
func newlyIgnored(was, is []schema.FieldPath) (fields []string) {
	for _, path := range is {
		covers := func(outer schema.FieldPath) bool {
			return len(outer) <= len(path) && slices.Equal(outer, path[:len(outer)])
		}
		if path.BearsOnAccess() && !slices.ContainsFunc(was, covers) {
			fields = append(fields, strings.Join(path, "."))
		}
	}
	return schema.SortSet(fields)
}

func (c *contrast) projectChange(bothExist bool) (*ResourceChange, error) {
	after, err := c.after.guardrails(c.before)
	if err != nil {
		return nil, err
	}
	before, err := c.before.guardrails(c.after)
	if err != nil {
		c.before.Err = err
	}
	r := ProjectChange(before, after)
	if r != nil {
		if at := c.after.Config.GuardrailAt(r.Differences); at != nil {
			r.Place = Place{at.Filename, at.Start.Line}
		}
	}
	doubt := func(reason string) {
		if r == nil {
			r = &ResourceChange{Address: schema.ProjectAddress, Type: TypeProject}
		}
		doubted(r, reason)
	}
	if c.before.Err != nil {
		doubt("there is nothing sound at " + c.before.Name + " to compare with")
		c.document.Unchecked = append(c.document.Unchecked, fmt.Sprintf("the configuration at %s (%s)", c.before.Name, firstMistake(c.before.Err)))
	}
	for _, v := range []*committed{c.before, c.after} {
		if slices.Contains(v.Config.Unresolved, schema.ProjectAddress) {
			doubt(v.doubt())
		}
	}
	if bothExist && !slices.Equal(c.before.Commit.Gaps(), c.after.Commit.Gaps()) || !bothExist && len(c.after.Commit.Gaps()) > 0 {
		doubt("it takes other things from outside the repository than it did")
	}
	if was, is := c.before.Config, c.after.Config; bothExist && was.Project.Name != is.Project.Name {
		doubt(fmt.Sprintf("it was called %s; under a new name it has no record, and leaves what it had running", was.Project.Name))
	} else if bothExist && was.Anchors.Dir != is.Anchors.Dir {
		doubt("its folder has moved, so its relative paths mean other places")
	}
	return r, nil
}

func (c *contrast) notePolicies() {
	for _, p := range c.after.Config.Policies {
		if p.ReadsUnnamedFiles() {
			c.document.Unchecked = append(c.document.Unchecked, "the files that policy."+p.Name+" names only as it judges")
		}
	}
}

// noteWrittenFiles points out changes to what Sandform writes for committing, whose effect takes an engine to see.
func (c *contrast) noteWrittenFiles() {
	for file, unchecked := range map[string]string{
		images.PinsFile:  "the images that " + images.PinsFile + " pins anew",
		schema.SitesFile: "the sites, and their approval rules, that the change to " + schema.SitesFile + " lets it leave",
	} {
		id := func(v *committed) string {
			_, id := v.Commit.Resolve(filepath.Join(v.Config.Anchors.Dir, file))
			return id
		}
		if id(c.before) != id(c.after) {
			c.document.Unchecked = append(c.document.Unchecked, unchecked)
		}
	}
}
