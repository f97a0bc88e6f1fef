//go:build linux

package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/sandform/sandform/audit/procfs"
)

// guard ends the sandbox as soon as one of the paths is no longer a mount point.
// The kernel drops a mask when the host replaces the file beneath it, and the new file is then in plain view.
func guard(paths []string) error {
	proc, err := os.OpenRoot("/proc")
	if err != nil {
		return err
	}
	// The kernel wakes those who poll this file at every change to the mounts.
	table, err := os.Open("/proc/self/mountinfo")
	if err != nil {
		return err
	}
	changes, err := table.SyscallConn()
	if err != nil {
		return err
	}
	for i, path := range paths {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			paths[i] = resolved
		}
	}
	if err := checkMounted(proc, paths); err != nil {
		return err
	}
	go func() {
		var lost error
		err := changes.Read(func(uintptr) bool {
			lost = checkMounted(proc, paths)
			return lost != nil
		})
		ending.Lock() // keeps the command's death from ending this process before it has said why
		if os.Getpid() == 1 {
			_ = syscall.Kill(-1, syscall.SIGKILL) // exiting kills them too, but later
		}
		os.Exit(fail(cmp.Or(lost, err)))
	}()
	return nil
}

func checkMounted(proc *os.Root, paths []string) error {
	points, err := procfs.MountPoints(proc, os.Getpid())
	if err != nil {
		return fmt.Errorf("the sandbox's masks cannot be checked: %w", err)
	}
	mounted := make(map[string]bool, len(points))
	for _, point := range points {
		mounted[point] = true
	}
	for _, path := range paths {
		if !mounted[path] {
			return fmt.Errorf("%q was replaced on the host and lost its mask, so the sandbox was ended; apply again", path)
		}
	}
	return nil
}
