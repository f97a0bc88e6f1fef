//go:build !linux

package hostfs

import "io/fs"

// ownerOf knows no owner here: the engine's virtual machine maps shared files to whoever uses them.
func ownerOf(fs.FileInfo) (uid, gid int, known bool) { return 0, 0, false }

func canWrite(string) bool { return true }
