//go:build linux && (amd64 || arm64)

package fork

import (
	"os"
	"syscall"
)

// Self is this program, even after its file has been deleted, as go run does.
const Self = "/proc/self/exe"

// Name is the argument zero that makes this program a first process.
const Name = "sandform-init"

// The numbers of capabilities(7).
const (
	capDACOverride = 1
	capSetPCap     = 8
	capNetAdmin    = 12
	capSysAdmin    = 21
)

// Process is a first process that waits for its user to be mapped, and then for a launch.
type Process struct {
	PID    int // a child of this process, so the number cannot be reused before it is waited for
	Socket int // the other end is its first descriptor after the standard streams
}

type forked struct {
	Process
	err error
}

// ahead holds a process that was started before anybody asked.
var ahead chan forked

// Ahead starts a first process in the background, for the next Take. Making namespaces and starting
// Go take as long as this program needs to read its configuration. One that is not taken ends with this program.
// It must be called before any other goroutine could call Take.
func Ahead() {
	ahead = make(chan forked, 1)
	go func() {
		process, err := start()
		ahead <- forked{process, err}
		close(ahead)
	}()
}

// Take returns the process that was started ahead, or else starts one.
func Take() (Process, error) {
	if ahead != nil {
		if early, waiting := <-ahead; waiting {
			return early.Process, early.err
		}
	}
	return start()
}

// RaceOptions is the variable that tells the race detector, in a build that has one, where a process with no streams reports.
func RaceOptions() string { return "GORACE=" + os.Getenv("GORACE") }

func start() (Process, error) {
	null, err := syscall.Open(os.DevNull, syscall.O_RDWR|syscall.O_CLOEXEC, 0)
	if err != nil {
		return Process{}, err
	}
	defer syscall.Close(null)
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return Process{}, err
	}
	defer syscall.Close(ends[1])
	pid, err := syscall.ForkExec(Self, []string{Name}, &syscall.ProcAttr{
		Env: []string{"GOMAXPROCS=2", "GOGC=50", RaceOptions()}, Files: []uintptr{uintptr(null), uintptr(null), uintptr(null), uintptr(ends[1])},
		Sys: &syscall.SysProcAttr{
			// Go copies this process for a new user namespace, which is needed only if it is to map the users too.
			Cloneflags: syscall.CLONE_VM | syscall.CLONE_VFORK | syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS |
				syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWIPC | syscall.CLONE_NEWUTS,
			// These are for building the sandbox, and mean nothing outside it.
			AmbientCaps: []uintptr{capSysAdmin, capNetAdmin, capSetPCap, capDACOverride},
		},
	})
	if err != nil {
		syscall.Close(ends[0])
		return Process{}, err
	}
	return Process{PID: pid, Socket: ends[0]}, nil
}
