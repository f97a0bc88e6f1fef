//go:build !linux

package images

import (
	"io/fs"
	"os"
)

func stampOf(fs.FileInfo) stamp { return stamp{} }

// staysStamped is false where nothing tells whether a file is being written, so every scan reads it.
func staysStamped(*os.File, fs.FileInfo) bool { return false }
