package schema

import (
	"strings"

	"github.com/hashicorp/hcl/v2"
)

// Move is a moved block. Each address is of a block, an instance or a module, from the root.
type Move struct {
	From, To Address
	At       hcl.Range
}

// Apply returns where an address is after the move.
func (m Move) Apply(address Address) (Address, bool) {
	if !m.From.Covers(address) {
		return address, false
	}
	rest := address[len(m.From):]
	// A block that gains a key is only the one that had none.
	if strings.HasPrefix(string(rest), "[") && strings.HasSuffix(string(m.To), "]") {
		return address, false
	}
	return m.To + rest, true
}

// Removal is a removed block: what it covers is forgotten, unless Destroy is set.
type Removal struct {
	From    Address
	Destroy bool
	At      hcl.Range
}
