//go:build linux && (amd64 || arm64)

package headstart

import (
	"os"
	"strings"

	"github.com/sandform/sandform/sandbox/process/child"
)

// A wrong guess costs only time.
func init() {
	for _, arg := range os.Args[min(1, len(os.Args)):] {
		if arg == "run" {
			child.ForkAhead()
		}
		if !strings.HasPrefix(arg, "-") {
			return
		}
	}
}
