package policy

import (
	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/schema"
)

// Audit is the outcome of the built-ins and the pack on an engine's containers.
type Audit struct {
	// Engine holds what is no one container's.
	Engine     []Finding          `json:"engine"`
	Containers []AuditedContainer `json:"containers"`
	Passed     int                `json:"passed"`
	Warned     int                `json:"warned"`
	Failed     int                `json:"failed"`
	Unchecked  int                `json:"unchecked"`
}

// AuditedContainer holds nothing of a container's environment but names.
type AuditedContainer struct {
	Name  string `json:"name"`
	ID    string `json:"id"`
	Image string `json:"image"`
	State string `json:"state"`
	// Project and Address are what its labels say, if it is Sandform's.
	Project  string         `json:"project,omitempty"`
	Address  schema.Address `json:"address,omitempty"`
	Findings []Finding      `json:"findings"`
}

// Finding is a policy that was not met, or could not be checked.
type Finding struct {
	Policy   string      `json:"policy"`
	Status   plan.Status `json:"status"`
	Messages []string    `json:"messages"`
}

// JudgeContainers puts containers to the rules that a plan with the pack would face, with no waivers.
func JudgeContainers(containers []*sandbox.Container, engine sandbox.Surveyor, host sandbox.Host) *Audit {
	anchors := schema.AnchorsAt("/") // no folder is a project's own
	j := &judge{rules: append(builtinRules(anchors), cisRules(anchors, false)...)}
	audit := &Audit{Containers: []AuditedContainer{}}
	audit.Engine = audit.count(j.checks([]*subject{{target: schema.TargetPlan, surveyor: engine}}))
	for _, c := range containers {
		s := &subject{
			target: schema.TargetSandbox, spec: schema.Spec{Sandbox: c.Spec}, seccomp: c.Seccomp,
			host: func() sandbox.Host { return host }, surveyor: engine, container: c,
		}
		if c.RootUnknown {
			s.unknown = []string{"user"}
		}
		audit.Containers = append(audit.Containers, AuditedContainer{
			Name: c.Name, ID: c.ID, Image: c.Spec.Image, State: c.State, Project: c.Project, Address: c.Address,
			Findings: audit.count(j.checks([]*subject{s})),
		})
	}
	return audit
}

// count adds one subject's checks to the totals, and returns those that did not pass.
func (a *Audit) count(checks []plan.Check) []Finding {
	findings := []Finding{}
	for _, check := range checks {
		a.Passed += check.Passed
		for _, instance := range check.Instances {
			finding := Finding{Policy: check.Address.Name, Status: instance.Status, Messages: []string{}}
			for _, problem := range instance.Problems {
				finding.Messages = append(finding.Messages, problem.Message)
			}
			switch findings = append(findings, finding); instance.Status {
			case plan.Warned:
				a.Warned++
			case plan.Unknown:
				a.Unchecked++
			default:
				a.Failed++
			}
		}
	}
	return findings
}
