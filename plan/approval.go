package plan

import "github.com/sandform/sandform/schema"

// Approval says how far a plan is from having the signatures that it needs.
type Approval struct {
	Required int `json:"required"`
	// Gated lists the changes that need them.
	Gated []schema.Address `json:"gated"`
	// Digest is what is signed.
	Digest string `json:"digest"`
	// Signers are those who have approved.
	Signers []string `json:"signers"`
	// Ignored says why each other signature for this digest does not count.
	Ignored []string `json:"ignored,omitempty"`
}

// Pending reports whether signatures are lacking. It is false of nil.
func (a *Approval) Pending() bool { return a != nil && len(a.Signers) < a.Required }
