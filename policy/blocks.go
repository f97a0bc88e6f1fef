package policy

import (
	"fmt"

	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/schema"
)

// judgeBy evaluates a policy block. The instances of a block are mostly alike, so
// one that agrees with an earlier one in all that the condition reads passes as that did.
func judgeBy(policy *schema.Policy) func(*subject) verdict {
	if policy.LacksVariable() {
		return func(*subject) verdict { return verdict{status: plan.Unknown} }
	}
	paths, bounded := policy.Reads()
	if !bounded {
		return func(s *subject) verdict { return evaluate(policy, s) }
	}
	settled := map[string]plan.Status{}
	return func(s *subject) verdict {
		key := ""
		for _, path := range paths {
			key += s.fingerprint(path) + "\n"
		}
		if status, known := settled[key]; known {
			return verdict{status: status}
		}
		v := evaluate(policy, s)
		if len(v.messages) == 0 { // a message may read more than the condition does
			settled[key] = v.status
		}
		return v
	}
}

func evaluate(policy *schema.Policy, s *subject) verdict {
	switch met, decided, message, err := policy.Judge(s.value()); {
	case err != nil:
		return verdict{status: plan.Errored, messages: []string{
			fmt.Sprintf("The policy at %s line %d cannot be evaluated. %s", policy.At.Filename, policy.At.Start.Line, err),
		}}
	case !decided:
		return verdict{status: plan.Unknown}
	case !met:
		return verdict{status: plan.Fail, messages: []string{message}}
	}
	return verdict{status: plan.Pass}
}

// remembered lets the policies that read one field share its fingerprint.
func remembered(fingerprint func(path string) string) func(path string) string {
	known := map[string]string{}
	return func(path string) string {
		if known[path] == "" {
			known[path] = fingerprint(path)
		}
		return known[path]
	}
}
