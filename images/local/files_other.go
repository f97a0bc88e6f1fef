//go:build !linux

package local

import (
	"errors"
	"os"
)

// Roots are unpacked only where a sandbox can use one.

func share(string) (*os.File, error) { return nil, errors.ErrUnsupported }
func syncAll(string) error           { return errors.ErrUnsupported }

func makePipe(*os.Root, string) error { return errors.ErrUnsupported }
