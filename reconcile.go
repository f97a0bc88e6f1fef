package sandform

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sandform/sandform/apply"
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/plan/approval"
	"github.com/sandform/sandform/plan/planfile"
	"github.com/sandform/sandform/policy"
	"github.com/sandform/sandform/sandbox/docker"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// Review is a plan with the verdicts of its policies.
type Review struct {
	Plan   *plan.Plan
	Checks []plan.Check
}

// ErrRefused means that a policy forbids the plan.
var ErrRefused = errors.New("a policy refused the plan; change the configuration, or add a waiver")

// Document returns the review as it is printed.
func (r *Review) Document() *plan.Document { return r.Plan.Document(r.Checks) }

// Err says why the plan must not be applied: ErrRefused, a *schema.Mistakes, both, or neither.
func (r *Review) Err() (err error) {
	if r.Plan.Problems.HasErrors() {
		err = &schema.Mistakes{Diagnostics: r.Plan.Problems, Sources: r.Plan.Config.Sources}
	}
	if plan.Refuses(r.Checks) {
		err = errors.Join(err, ErrRefused)
	}
	return err
}

func judge(p *plan.Plan) *Review {
	if p.Options.DriftOnly {
		return &Review{Plan: p}
	}
	return &Review{Plan: p, Checks: policy.Judge(p, time.Now())}
}

func (s *sites) review(ctx context.Context, config *schema.Config, options plan.Options) (*Review, error) {
	s.earlier = options.Rollback
	found, err := s.all(ctx, config)
	if err != nil {
		return nil, err
	}
	p, err := plan.Make(ctx, config, found, options)
	if err != nil {
		return nil, err
	}
	return judge(p), approval.Count(ctx, p, time.Now())
}

// Plan says what Apply would do, or with options.DriftOnly what has moved. It changes nothing and takes no lock.
func Plan(ctx context.Context, source Source, options plan.Options) (*Review, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := &sites{}
	defer s.close()
	// The site is read while the rest of the configuration is evaluated.
	config, err := source.load(schema.Options{Named: func(config *schema.Config, site string) {
		go s.visit(ctx, routeTo(config, site)).look() //nolint:errcheck // review gets the same result
	}})
	if err != nil {
		return nil, err
	}
	review, err := s.review(ctx, config, options)
	return review, plainly(err)
}

// ApplyOptions say what to apply, and how to keep the user informed.
type ApplyOptions struct {
	Plan plan.Options
	// Saved, if set, supplies the options and variables, and the apply is refused unless it comes to the same plan.
	Saved   *planfile.File
	Locking Locking
	// Show, if set, is given the review before anything changes, and again if what the images reveal is refused.
	Show func(*Review)
	// Approve, if set, is asked before any object changes. Its error ends the apply.
	Approve  func(context.Context, *Review) error
	Progress func(apply.Event)
}

// Apply plans under the project's lock, checks the policies, and carries the plan out.
// The result says what was done; it is nil if the apply did not begin.
func Apply(ctx context.Context, source Source, options ApplyOptions) (result *apply.Result, err error) {
	if options.Saved != nil {
		parallelism := options.Plan.Parallelism
		options.Plan, source.saved = options.Saved.Options, options.Saved.Variables
		options.Plan.Parallelism = parallelism
	}
	options.Plan.DriftOnly, options.Plan.SkipAudit = false, false
	config, err := source.load(schema.Options{})
	if err != nil {
		return nil, err
	}
	operation := "apply"
	if options.Plan.Destroy {
		operation = "destroy"
	}
	err = locked(ctx, operation, options.Locking, func(ctx context.Context, s *sites) error {
		review, err := s.review(ctx, config, options.Plan)
		if err != nil {
			return cmp.Or(context.Cause(ctx), err) // a lost lock, and not the request that it cancelled
		}
		if err := options.admit(ctx, review); err != nil {
			return err
		}
		result, err = apply.Run(ctx, review.Plan, s.runtimes, options.forRun(review))
		if err = errors.Join(err, s.announceList(ctx, result)); err != nil {
			return err
		}
		return removeTwin(ctx, config)
	})
	return result, plainly(err)
}

// plainly says once that an engine or the lock has gone, in place of each step and each undoing that failed for it.
func plainly(err error) error {
	if unreachable, is := errors.AsType[*docker.UnreachableError](err); is {
		return errors.Join(apartFromOutage(err), unreachable)
	} else if errors.Is(err, state.ErrLockLost) {
		return errors.Join(apartFromOutage(err), state.ErrLockLost)
	}
	return err
}

// apartFromOutage keeps the failures that had a cause of their own, as at another site.
func apartFromOutage(err error) (rest error) {
	if _, unreachable := errors.AsType[*docker.UnreachableError](err); !unreachable && !errors.Is(err, state.ErrLockLost) && !errors.Is(err, context.Canceled) {
		return err
	}
	if joined, is := err.(interface{ Unwrap() []error }); is {
		for _, part := range joined.Unwrap() {
			rest = errors.Join(rest, apartFromOutage(part))
		}
	}
	return rest
}

// admit decides whether a reviewed plan may begin.
func (o ApplyOptions) admit(ctx context.Context, review *Review) error {
	if o.Saved != nil && !plan.Refuses(review.Checks) {
		if err := o.Saved.Verify(review.Plan); err != nil {
			return err
		}
	}
	if o.Show != nil {
		o.Show(review)
	}
	if err := review.Err(); err != nil {
		return err
	}
	if review.Plan.Approval.Pending() {
		return ErrUnapproved
	}
	if err := review.Plan.RequireSecrets(); err != nil || o.Approve == nil || !review.Plan.Acts() {
		return err
	}
	return o.Approve(ctx, review)
}

func (o ApplyOptions) forRun(review *Review) apply.Options {
	return apply.Options{Parallelism: review.Plan.Options.Parallelism, Progress: o.Progress, Judge: func(ctx context.Context, p *plan.Plan) error {
		revealed := judge(p)
		err := errors.Join(revealed.Err(), approval.Count(ctx, p, time.Now()))
		if err == nil && p.Approval.Pending() {
			err = ErrUnapproved
		}
		if err != nil && o.Show != nil {
			o.Show(revealed)
		}
		return err
	}}
}
