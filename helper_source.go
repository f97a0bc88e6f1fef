package sandform

import (
	"embed"

	"github.com/sandform/sandform/sandbox/helper"
)

// helperSource lets an installed binary compile its helper with no checkout.
// It is here because a package can embed only what lies below it.
//
//go:embed audit/procfs/*.go audit/scan/*.go sandbox/helper/archive/*.go sandbox/helper/program/*.go
//go:embed sandbox/helper/guard/*.go sandbox/helper/relay/*.go sandbox/helper/wire/*.go
var helperSource embed.FS

func helperProgram() *helper.Program { return helper.New(helperSource) }
