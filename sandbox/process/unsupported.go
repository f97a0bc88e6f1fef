//go:build !linux || !(amd64 || arm64)

package process

import (
	"errors"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/sandbox"
)

// Open fails on this platform.
func Open(string, func() (images.Writer, error)) (sandbox.Runtime, error) {
	return nil, errors.New(`the process runtime needs Linux on amd64 or arm64; here, give the sandbox an image and runtime = "docker"`)
}

// Holds is false on this platform.
func Holds(string) bool { return false }
