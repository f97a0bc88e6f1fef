package docker

import "syscall"

// detached keeps a process out of the Ctrl-C that its parent's console gets.
func detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}
