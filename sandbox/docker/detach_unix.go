//go:build unix

package docker

import "syscall"

// detached keeps a process out of the signals that its parent's terminal and group get.
func detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
