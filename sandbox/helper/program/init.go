//go:build linux

package main

import (
	"os"
	"os/signal"
	"syscall"
	"unsafe"

	"github.com/sandform/sandform/sandbox/helper/guard"
	"github.com/sandform/sandform/sandbox/helper/wire"
)

// runInit is a sandbox's first process.
func runInit(request wire.Init) (int, error) {
	// Signals hold three threads and the runtime's monitor one; then one runs Go code, and one is spare.
	threads := 6
	if request.Link || request.Waits() {
		threads++ // to wait in the poller
	}
	if len(request.Guard) > 0 || request.Veiled {
		threads++
	}
	received, exited := make(chan os.Signal, 32), make(chan os.Signal, 1)
	stopSignal := wire.SignalNamed(request.StopSignal)
	signal.Notify(received, append(catchable(), stopSignal)...)
	signal.Notify(exited, syscall.SIGCHLD)
	if err := reserveThreads(threads); err != nil {
		return 0, err
	}
	keeper := guard.Guard{Deciding: &ending, Exit: func(lost error) { os.Exit(fail(lost)) }}
	if request.Veiled {
		folders, err := awaitVeils(keeper.End)
		if request.Guard = append(request.Guard, folders...); err != nil {
			return 0, err
		}
	}
	if err := keeper.Watch(request.Guard); err != nil {
		return 0, err
	}
	if request.Link {
		go serveGateway(wire.LinkSocket, func(error) {})
	}
	if request.WayOut {
		if err := awaitWayOut(); err != nil {
			return 0, err
		}
	}
	if err := announceReady(request); err != nil {
		return 0, err
	}
	child := 0
	if len(request.Command) > 0 {
		var err error
		if child, err = launch(request.Command, nil); err != nil {
			return 0, err
		}
	}
	return attend(child, stopSignal, received, exited), nil
}

// attend passes signals on and reaps orphans until child ends, or with no child until it is stopped.
// A sandbox that was stopped never exits with 0, which is kept for a job that has finished.
func attend(child int, stopSignal syscall.Signal, received, exited <-chan os.Signal) int {
	stopped := 0
	for child != 0 || stopped == 0 {
		select {
		case arrived := <-received:
			number, _ := arrived.(syscall.Signal)
			if number == stopSignal || number == syscall.SIGTERM {
				stopped = signalCode(number)
			}
			if child != 0 {
				_ = syscall.Kill(child, number) // it may have just ended
			}
		case <-exited:
			if code, ended := reap(child); ended && code != 0 {
				return code
			} else if ended {
				return stopped
			}
		}
	}
	return stopped
}

// reap collects every process that has ended, and reports whether child is one.
func reap(child int) (code int, ended bool) {
	const anyChild = ^uintptr(0)
	for {
		// A raw call does not hand the processor to another thread, which might have to be made first.
		var status syscall.WaitStatus
		pid, _, errno := syscall.RawSyscall6(syscall.SYS_WAIT4, anyChild, uintptr(unsafe.Pointer(&status)), syscall.WNOHANG, 0, 0, 0)
		switch {
		case errno != 0 || pid == 0:
			return 0, false
		case int(pid) == child:
			return exitCode(status), true
		}
	}
}
