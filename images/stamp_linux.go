package images

import (
	"io/fs"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func stampOf(info fs.FileInfo) stamp {
	status := info.Sys().(*syscall.Stat_t)
	return newStamp(uint64(status.Dev), status.Ino, status.Size, status.Mtim.Nano(), status.Ctim.Nano()) //nolint:unconvert // Dev varies by processor
}

// staysStamped reports whether every edit from now on will change the stamp in info.
func staysStamped(file *os.File, info fs.FileInfo) bool {
	if !settled(time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix()), time.Now()) {
		return false
	}
	// Other file systems have no time of change, take it from another machine, or do not move it for a write to mapped memory.
	var system unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &system) != nil {
		return false
	}
	switch uint32(system.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC:
	default:
		return false
	}
	// A mapped page that is already dirty can be written with no trace. A lease is refused while anything has the file open to write.
	_, refused := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if refused == nil {
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // closing the file would do it too
	}
	return refused == nil
}
