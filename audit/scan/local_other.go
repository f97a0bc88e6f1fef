//go:build !linux

package scan

import "context"

// Local returns ErrNotLocal: containers run on Linux.
func Local(context.Context, int, string, Request) (Report, error) { return Report{}, ErrNotLocal }
