package policy

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sandform/sandform/schema"
)

func TestEveryWaivableItemHasARule(t *testing.T) {
	var names []string
	for _, r := range cisRules(schema.Anchors{}, false) {
		names = append(names, r.name)
	}
	if diff := cmp.Diff(schema.CISPolicies(), names); diff != "" {
		t.Error(diff)
	}
}
