package schema

import "slices"

// hostSources returns the host paths whose contents come into a sandbox with no grant, by the field that names them.
func hostSources(spec Spec) map[string][]HostPath {
	switch i, s := spec.Image, spec.Sandbox; {
	case i != nil:
		return map[string][]HostPath{
			"from": (&Image{From: i.From}).Sources(), "copy": (&Image{Copy: i.Copy}).Sources(), "build.context": (&Image{Build: i.Build}).Sources(),
		}
	case s != nil && s.Snapshot != "":
		return map[string][]HostPath{"snapshot": {s.Snapshot}}
	}
	return nil
}

// weighSources counts a new source as a read of it. A folder does not cover what is in it,
// as a source that is a link is followed, and a link inside a source is not.
func weighSources(differences []Difference, before, after Spec) []Difference {
	was, is := hostSources(before), hostSources(after)
	exceeds := func(x, y []HostPath) bool {
		return slices.ContainsFunc(x, func(source HostPath) bool { return !slices.Contains(y, source) })
	}
	for i := range differences {
		if d := &differences[i]; exceeds(is[d.Path], was[d.Path]) {
			d.Access = Widens
		} else if exceeds(was[d.Path], is[d.Path]) {
			d.Access = Narrows
		}
	}
	return differences
}
