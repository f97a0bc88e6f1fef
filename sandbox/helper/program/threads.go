//go:build linux

package main

import (
	"runtime"
	"sync"
	"syscall"
)

// reserveThreads brings the process up to a number of threads before the workload starts.
// The Go runtime crashes if it needs a new thread while the sandbox is at its
// pids limit, but it keeps idle threads for good and uses those first.
func reserveThreads(total int) error {
	var pipe [2]int
	if err := syscall.Pipe2(pipe[:], syscall.O_CLOEXEC); err != nil {
		return err
	}
	var blocked sync.WaitGroup
	for threads() < total {
		started := make(chan struct{})
		blocked.Go(func() {
			close(started)
			_, _ = syscall.Read(pipe[0], make([]byte, 1)) // holds a thread until the pipe closes
		})
		<-started
	}
	// Every thread is busy now, so a call that could hand the processor over would make one too many.
	_, _, _ = syscall.RawSyscall(syscall.SYS_CLOSE, uintptr(pipe[1]), 0, 0)
	blocked.Wait()
	return syscall.Close(pipe[0])
}

func threads() int {
	count, _ := runtime.ThreadCreateProfile(nil)
	return count
}
