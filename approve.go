package sandform

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/plan/approval"
	"github.com/sandform/sandform/schema"
)

// ErrUnapproved means that a change lacks the signatures that the project's approval rule asks for.
var ErrUnapproved = errors.New("not approved; a signer runs sandform approve -key=KEY, and commits what that writes")

// ErrNothingToApprove means that no change of a plan is gated.
var ErrNothingToApprove = errors.New("nothing in the plan needs approval")

// unapprovedRun refuses a run that goes beyond what was applied. No signature helps, as a run could use it for ever.
func unapprovedRun(a *plan.Approval) error {
	var fields []string
	for _, d := range a.Changes[0].Describe().Differences {
		if d.Access == schema.Widens && a.Changes[0].Before.Exists() {
			fields = append(fields, d.Path)
		}
	}
	what := "has not been applied"
	if len(fields) > 0 {
		what = "would have more access than was applied (" + strings.Join(fields, ", ") + ")"
	}
	return fmt.Errorf("%s %s, and the project needs approval for that; have it approved and applied first", a.Gated[0], what)
}

// ApproveOptions say how to sign.
type ApproveOptions struct {
	// Key is the file of an SSH private key, or of a public key that an agent can sign for.
	Key string
	// Lasts is how long the approval can be used.
	Lasts time.Duration
	// Confirm, if set, is shown exactly what will be signed. Its error ends the approval.
	Confirm func(signed *plan.Document) error
}

// Approve signs the gated changes of a plan, and returns the files that it wrote. It needs no engine.
func Approve(ctx context.Context, source Source, document *plan.Document, options ApproveOptions) (written []string, err error) {
	location, err := source.Find()
	if err != nil {
		return nil, err
	}
	changes := slices.Concat(cmp.Or(document.Approval, &plan.Approval{}).Changes, document.Approvable)
	if len(changes) == 0 {
		return nil, ErrNothingToApprove
	}
	// Nothing else of a saved plan is shown, as its author could have made that differ from what is signed.
	signed := &plan.Document{FormatVersion: plan.FormatVersion, Project: document.Project, Mode: plan.ModePlan}
	for _, change := range changes {
		signed.ResourceChanges = append(signed.ResourceChanges, change.Describe())
	}
	if options.Confirm != nil {
		if err := options.Confirm(signed); err != nil {
			return nil, err
		}
	}
	return approval.Sign(ctx, location.Dir, document.Project, changes, options.Key, time.Now().Add(options.Lasts))
}
