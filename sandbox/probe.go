package sandbox

import (
	"context"

	"github.com/sandform/sandform/schema"
)

// NetworkProber is a Runtime whose site may accept network rules without enforcing them.
type NetworkProber interface {
	// ProbeNetwork tries the site out, with a sandbox's image. The caller holds the site's lock.
	ProbeNetwork(ctx context.Context, s *schema.Sandbox) error
	// NetworkLeaks says, in sentences, what is known to leave a sandbox open, and whether ProbeNetwork has run. It changes nothing.
	NetworkLeaks(address schema.Address, s *schema.Sandbox) (leaks []string, probed bool)
}

// UnenforcedNetwork is the name of the built-in policy that refuses those leaks.
const UnenforcedNetwork = "unenforced_network"
