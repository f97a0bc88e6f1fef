package audit

import "github.com/sandform/sandform/schema"

// Renamed returns the baseline with each instance under the address that it has moved to. It is nil for nil.
func (b *Baseline) Renamed(to func(schema.Address) schema.Address) *Baseline {
	if b == nil || len(b.instances) == 0 {
		return b
	}
	renamed := *b
	renamed.instances = map[schema.Address]variation{}
	for address, own := range b.instances {
		if _, taken := b.instances[to(address)]; taken {
			renamed.instances[address] = own
		} else {
			renamed.instances[to(address)] = own
		}
	}
	return &renamed
}
