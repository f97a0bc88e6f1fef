//go:build !prebuilt

package helper

import "embed"

// built is empty in a build from source.
var built embed.FS
