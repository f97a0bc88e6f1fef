package schema

import (
	"slices"

	"github.com/hashicorp/hcl/v2"
)

// Unplanned returns the resource with all that only a plan settles left unknown: what its image adds, and what its host paths come to.
func (r *Resource) Unplanned() Subject {
	subject := r.declared()
	if s := r.Spec.Sandbox; s != nil {
		if s.Image != "" {
			subject.Unknown = append(subject.Unknown, "env", "labels", "mount", "health")
		}
		if uid, gid, numeric := s.User.IDs(); numeric {
			subject.Spec = r.Spec.Clone()
			subject.Spec.Sandbox.User = UserOf(uid, gid)
		}
	}
	return subject
}

// LacksVariable reports whether the condition names something that Options.AllowUnset has left out.
func (p *Policy) LacksVariable() bool {
	return slices.ContainsFunc(p.condition.expr.Variables(), func(use hcl.Traversal) bool {
		if use.RootName() == "self" {
			return false
		}
		_, diagnostics := use[:min(2, len(use))].TraverseAbs(p.condition.ctx)
		return diagnostics.HasErrors()
	})
}
