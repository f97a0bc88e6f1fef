//go:build linux

package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"github.com/sandform/sandform/sandbox/helper/wire"
)

// launch starts a command in a process group of its own, with the sandbox's
// secrets in its environment, except for the variables named in keep.
func launch(command, keep []string) (pid int, err error) {
	if err := loadSecrets(keep); err != nil {
		return 0, err
	}
	program, err := exec.LookPath(command[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return 0, cannotStart(command[0], err)
	}
	pid, err = syscall.ForkExec(program, command, &syscall.ProcAttr{
		Env:   os.Environ(),
		Files: []uintptr{0, 1, 2},
		Sys:   &syscall.SysProcAttr{Setpgid: true, Foreground: hasTerminal()},
	})
	switch {
	case errors.Is(err, syscall.ENOENT):
		return 0, exitError{wire.ExitNotFound, fmt.Errorf("%q cannot start: its interpreter or loader is not in the sandbox", command[0])}
	case errors.Is(err, syscall.EAGAIN):
		return 0, exitError{wire.ExitCannotStart, fmt.Errorf("%q cannot start: the sandbox is at its pids limit", command[0])}
	case err != nil:
		return 0, cannotStart(command[0], err)
	}
	return pid, nil
}

func cannotStart(name string, err error) error {
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return exitError{wire.ExitNotFound, fmt.Errorf("there is no program %q in the sandbox's PATH", name)}
	case errors.Is(err, fs.ErrNotExist):
		return exitError{wire.ExitNotFound, fmt.Errorf("there is no program %q in the sandbox", name)}
	}
	if errno := new(syscall.Errno); errors.As(err, errno) {
		err = *errno
	} else if errors.Is(err, fs.ErrPermission) {
		err = fs.ErrPermission
	}
	return exitError{wire.ExitCannotStart, fmt.Errorf("%q cannot start: %w", name, err)}
}

func loadSecrets(keep []string) error {
	entries, err := os.ReadFile(wire.Environment)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	} else if err != nil {
		return fmt.Errorf("the sandbox's secrets cannot be read: %w", err)
	}
	for entry := range strings.SplitSeq(string(entries), "\x00") {
		if name, value, found := strings.Cut(entry, "="); found && !slices.Contains(keep, name) {
			if err := os.Setenv(name, value); err != nil {
				return fmt.Errorf("the secret %q cannot be a variable: %w", name, err)
			}
		}
	}
	return nil
}

// hasTerminal reports whether standard input is the controlling terminal.
func hasTerminal() bool {
	var group int32
	_, _, errno := syscall.Syscall(syscall.SYS_IOCTL, 0, syscall.TIOCGPGRP, uintptr(unsafe.Pointer(&group)))
	return errno == 0
}

func setTerminalSize(rows, columns int) {
	size := [4]uint16{uint16(rows), uint16(columns)}
	_, _, _ = syscall.Syscall(syscall.SYS_IOCTL, 0, syscall.TIOCSWINSZ, uintptr(unsafe.Pointer(&size)))
}

// exitCode spells a status as a shell does.
func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return signalCode(status.Signal())
	}
	return status.ExitStatus()
}

func signalCode(signal syscall.Signal) int { return 128 + int(signal) }
