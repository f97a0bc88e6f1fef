//go:build linux

package main

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/sandform/sandform/audit/procfs"
	"github.com/sandform/sandform/sandbox/helper/wire"
)

// signalExec signals the process group of another exec's command, as a terminal would.
func signalExec(token string, signal syscall.Signal) (int, error) {
	supervisor, table, err := findExec(token)
	children := slices.DeleteFunc(table, func(process procfs.Process) bool { return process.Parent != supervisor })
	if err != nil || supervisor == 0 || len(children) == 0 {
		return wire.ExitNoSuchExec, err
	}
	// The supervisor's other children are orphans that it has inherited since.
	command := slices.MinFunc(children, func(a, b procfs.Process) int {
		return cmp.Or(cmp.Compare(a.Started, b.Started), cmp.Compare(a.PID, b.PID))
	})
	_ = syscall.Kill(supervisor, syscall.SIGCONT) // in case the command has stopped it
	if syscall.Kill(-command.PID, signal) != nil {
		return 0, syscall.Kill(command.PID, signal)
	}
	return 0, nil
}

// endExec kills another exec. It needs nothing of that exec's supervisor, which the command can stop.
func endExec(token string) (int, error) {
	supervisor, _, err := findExec(token)
	if err != nil || supervisor == 0 {
		return wire.ExitNoSuchExec, err
	}
	// Left running, it would exit with the command and let the rest go.
	if err := syscall.Kill(supervisor, syscall.SIGSTOP); err != nil {
		return wire.ExitNoSuchExec, nil //nolint:nilerr // it has just ended
	}
	err = killDescendants(supervisor)
	_ = syscall.Kill(supervisor, syscall.SIGKILL)
	return 0, err
}

// findExec returns the PID of an exec's supervisor, or 0, and the process table.
func findExec(token string) (int, []procfs.Process, error) {
	proc, err := os.OpenRoot("/proc")
	if err != nil {
		return 0, nil, err
	}
	defer proc.Close()
	table, err := procfs.Processes(proc)
	for _, process := range table {
		// The sandbox can copy a command line, but not the lack of a parent.
		if process.Parent == 0 {
			if exec, ok := wire.ParseExec(procfs.Args(proc, process.PID)); ok && exec.Token == token {
				return process.PID, table, nil
			}
		}
	}
	return 0, table, err
}

// killDescendants kills until nothing is alive below a subreaper.
func killDescendants(ancestor int) error {
	proc, err := os.OpenRoot("/proc")
	if err != nil {
		return err
	}
	defer proc.Close()
	// A process that forks and exits can slip past one reading of the table, so it takes two that agree.
	for deadline, calm := time.Now().Add(5*time.Second), 0; calm < 2; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return errors.New("some of its processes could not be killed")
		}
		table, err := procfs.Processes(proc)
		if err != nil {
			return err
		}
		calm++
		for _, process := range procfs.Descendants(table, ancestor) {
			// A signal to a group also reaches those that are being forked.
			if process.Group > 1 && process.Group != ancestor && process.Group != syscall.Getpgrp() {
				_ = syscall.Kill(-process.Group, syscall.SIGKILL)
			}
			if !process.Dead {
				_ = syscall.Kill(process.PID, syscall.SIGKILL)
				calm = 0
			}
		}
	}
	return nil
}
