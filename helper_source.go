package sandform

import (
	"embed"

	"github.com/sandform/sandform/sandbox/docker"
	"github.com/sandform/sandform/sandbox/helper"
)

// helperSource lets an installed binary compile its helper with no checkout.
// It is here because a package can embed only what lies below it.
//
//go:embed audit/procfs/*.go audit/scan/*.go sandbox/helper/archive/*.go sandbox/helper/program/*.go
//go:embed sandbox/helper/guard/*.go sandbox/helper/relay/*.go sandbox/helper/wire/*.go sandbox/learn/watch/*.go
//go:embed go.mod go.sum internal/netrule/*.go sandbox/egress/*.go sandbox/egress/program/*.go sandbox/egress/trap/*.go
//go:embed internal/mounting/*.go sandbox/veil/*.go sandbox/veil/program/*.go
var helperSource embed.FS

func helperPrograms() docker.Programs {
	return docker.Programs{Helper: helper.New(helperSource), Egress: helper.NewEgress(helperSource), Warden: helper.NewWarden(helperSource)}
}
