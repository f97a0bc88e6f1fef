package hostfs

import (
	"io/fs"
	"syscall"
)

func ownerOf(info fs.FileInfo) (uid, gid int, known bool) {
	if info == nil {
		return 0, 0, false
	}
	stat := info.Sys().(*syscall.Stat_t)
	return int(stat.Uid), int(stat.Gid), true
}

func canWrite(path string) bool {
	const writeAccess = 2
	return syscall.Access(path, writeAccess) == nil
}
