//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/sandform/sandform/sandbox/helper/wire"
)

var errTimeout = errors.New("out of time")

func runExec(request wire.Exec) (int, error) {
	if request.Workdir != "" {
		if err := syscall.Chdir(request.Workdir); err != nil {
			return 0, fmt.Errorf("%q cannot be the working directory: %w", request.Workdir, err)
		}
	}
	for _, entry := range request.Env {
		name, value, _ := strings.Cut(entry, "=")
		if err := os.Setenv(name, value); err != nil {
			return 0, fmt.Errorf("%q cannot be a variable: %w", name, err)
		}
	}
	if request.Rows > 0 {
		setTerminalSize(request.Rows, request.Columns)
	}
	if err := adoptOrphans(); err != nil && request.Timeout > 0 {
		return 0, fmt.Errorf("a timeout cannot be enforced here, as the kernel will not track the command's children: %w", err)
	}
	start := launch
	if request.Watch {
		var r recorder
		defer r.save()
		start = r.launch
	}
	stopMark := ""
	if request.Suspends {
		stopMark = request.StopMark()
	}
	code, err := supervise(func() (int, error) { return start(request.Command, request.Keep) }, request.Timeout, stopMark)
	if errors.Is(err, errTimeout) {
		_, err = os.Stderr.WriteString(request.TimeoutMark())
		return wire.ExitTimeout, err
	}
	return code, err
}

func runHealth(timeout time.Duration, command []string) (int, error) {
	_ = adoptOrphans() // without it a check still fails on time, though what it has daemonised lives on
	code, err := supervise(func() (int, error) { return launch(command, nil) }, timeout, "")
	if errors.Is(err, errTimeout) {
		return 0, exitError{wire.ExitTimeout, fmt.Errorf("the health check took longer than %s", timeout)}
	}
	return code, err
}

// adoptOrphans keeps what daemonises among this process's descendants. An older gVisor cannot.
func adoptOrphans() error {
	const setChildSubreaper = 36
	if _, _, errno := syscall.RawSyscall(syscall.SYS_PRCTL, setChildSubreaper, 1, 0); errno != 0 {
		return errno
	}
	return nil
}

// supervise runs a command. At the timeout it kills all that the command started and returns errTimeout.
func supervise(start func() (pid int, err error), timeout time.Duration, stopMark string) (int, error) {
	// The runtime's monitor, one to wait for children, one to run Go code, and one for the timer.
	if err := reserveThreads(4); err != nil {
		return 0, err
	}
	child, err := start()
	if err != nil {
		return 0, err
	}
	signal.Ignore(catchable()...) // only now, or the command would inherit it

	result := make(chan int, 1)
	go awaitChildren(child, result, stopMark)
	var expired <-chan time.Time
	if timeout > 0 {
		expired = time.After(timeout)
	}
	select {
	case code := <-result:
		return code, nil
	case <-expired:
		// This frees pids at once, should the search for the rest need a thread.
		_ = syscall.Kill(-child, syscall.SIGKILL)
		if err := killDescendants(os.Getpid()); err != nil {
			return 0, fmt.Errorf("the command ran out of time, but %w", err)
		}
		return 0, errTimeout
	}
}

// awaitChildren reaps until no child is left, and sends the exit code of one.
func awaitChildren(child int, result chan<- int, stopMark string) {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WUNTRACED, nil)
		switch {
		case errors.Is(err, syscall.ECHILD):
			return
		case pid != child:
		case !status.Stopped():
			result <- exitCode(status)
			child = 0
		case stopMark != "":
			_, _ = os.Stderr.WriteString(stopMark)
		case status.StopSignal() == syscall.SIGTSTP:
			// No shell is there to resume it after Ctrl-Z.
			_ = syscall.Kill(-child, syscall.SIGCONT)
		}
	}
}
