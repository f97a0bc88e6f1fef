package schema

import "github.com/hashicorp/hcl/v2"

// decodePack turns on a set of ready-made policies.
func (l *loader) decodePack(block *hcl.Block) {
	l.content(block.Body, &hcl.BodySchema{})
	l.Fail(&block.LabelRanges[0], "Unknown policy pack", "There is no pack %q.", block.Labels[0])
}
