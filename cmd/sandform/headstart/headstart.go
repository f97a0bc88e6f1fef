//go:build linux && (amd64 || arm64)

package headstart

import (
	"os"

	"github.com/sandform/sandform/sandbox/process/fork"
)

// A wrong guess costs only time.
func init() {
	for _, arg := range os.Args[min(1, len(os.Args)):] {
		if arg == "run" {
			fork.Ahead()
		}
		if arg == "" || arg[0] != '-' {
			return
		}
	}
}
