package schema

import (
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// meaning compares one field of two wholes, such as two sandboxes. When in doubt it finds an excess.
type meaning func(x, y reflect.Value) excess

// excess reports whether, on account of an entry in which they differ, x permits something that y does not.
// The entry is a set's item as text, a map's key, or "" for a single value.
type excess func(entry string) bool

// meaningNamed returns what a by= tag names.
func meaningNamed(name string) meaning {
	switch name {
	case "allow":
		return over(allowExcess)
	case "deny":
		return over(denyExcess)
	case "pins":
		return over(pinExcess)
	case "credentials":
		return over(credentialExcess)
	case "ports":
		return granting(func(s *Sandbox) []Port { return s.Network.Publish }, Port.covers)
	case "read", "write", "list", "mounts":
		return over(func(x, y *Sandbox) excess { return grantExcess(x, y, name) })
	case "binds":
		return over(bindExcess)
	case "hide":
		return over(hideExcess)
	case "variables":
		return granting(func(s *Sandbox) []string { return s.PassEnv }, nameCovers)
	case "ignore":
		return granting(func(s *Sandbox) []Pattern { return orEmpty(s.Audit).Ignore }, ignoreCovers)
	case "capabilities":
		return granting(func(s *Sandbox) []Capability { return s.Privileges.Capabilities }, func(outer, _ Capability) bool { return outer == "ALL" })
	case "devices":
		return granting(func(s *Sandbox) []Device { return s.Privileges.Devices }, Device.covers)
	case "user":
		return over(userExcess)
	case "seccomp":
		return over(seccompExcess)
	case "waivers":
		return granting(func(g *Guardrails) []string { return g.Waivers }, waiverCovers)
	case "baselines":
		return over(baselineExcess)
	}
	panic("schema: there is no meaning " + name)
}

func over[Whole any](compare func(x, y *Whole) excess) meaning {
	return func(x, y reflect.Value) excess {
		return compare(new(x.Interface().(Whole)), new(y.Interface().(Whole)))
	}
}

// granting is the meaning of a set in which an entry grants nothing new if one that was there covers it.
func granting[Whole any, Entry ~string](set func(*Whole) []Entry, covers func(outer, inner Entry) bool) meaning {
	return over(func(x, y *Whole) excess {
		return func(entry string) bool {
			return slices.Contains(set(x), Entry(entry)) && !slices.ContainsFunc(set(y), func(outer Entry) bool { return covers(outer, Entry(entry)) })
		}
	})
}

// BearsOnAccess reports whether a change at the path, or below it, can change a sandbox's access.
func (p FieldPath) BearsOnAccess() bool {
	f := fieldNamed(reflect.TypeFor[Sandbox](), p[0])
	return f == nil || f.bearing != neutral
}

func orEmpty[T any](block *T) *T {
	if block == nil {
		return new(T)
	}
	return block
}

const globMarks = `*?[]{}\`

// nameCovers reports whether one pattern with no slash surely matches every name that another does.
func nameCovers(outer, inner string) bool {
	switch {
	case strings.Contains(outer+inner, "/"), strings.ContainsAny(inner, `[]{}\`):
		return false
	case strings.ContainsAny(inner, "*?") && strings.ContainsAny(outer, `?[]{}\`): // only a star can stand for inner's own marks
		return false
	}
	return doublestar.MatchUnvalidated(outer, inner)
}

// hideCovers also knows that hiding a folder by its plain path hides what is in it.
func hideCovers(outer, inner Pattern) bool {
	o, i := string(outer), string(inner)
	return nameCovers(o, i) || strings.Contains(o, "/") && plainlyAbove(o, i)
}

func ignoreCovers(outer, inner Pattern) bool {
	folder, whole := strings.CutSuffix(string(outer), "/**")
	return nameCovers(string(outer), string(inner)) || whole && path.IsAbs(folder) && plainlyAbove(folder, string(inner))
}

func plainlyAbove(folder, pattern string) bool {
	rest, below := strings.CutPrefix(pattern, folder+"/")
	return below && !strings.ContainsAny(folder, globMarks) && !strings.Contains(rest, "..")
}

func (d Device) covers(inner Device) bool {
	host, _, permissions := d.Split()
	innerHost, _, wanted := inner.Split()
	return host == innerHost && strings.Trim(wanted, permissions) == ""
}

// userExcess is false only for leaving root, and not even then where the new user may own files that outlive the sandbox.
func userExcess(x, y *Sandbox) excess {
	ownsFiles := len(x.Filesystem.Read)+len(x.Filesystem.Write)+len(x.Filesystem.List) > 0 ||
		slices.ContainsFunc(x.Mounts, func(m Mount) bool { return m.Tmpfs == 0 })
	return func(string) bool { return x.User.IsRoot() || !y.User.IsRoot() || ownsFiles }
}

// seccompExcess cannot order two profiles, but any is tighter than none.
func seccompExcess(x, y *Sandbox) excess {
	sameProfile := x.Privileges.SeccompHash != "" && x.Privileges.SeccompHash == y.Privileges.SeccompHash
	return func(string) bool { return y.Privileges.Seccomp != SeccompUnconfined && !sameProfile }
}
