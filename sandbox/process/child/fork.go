//go:build linux && (amd64 || arm64)

package child

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Self is this program, even after its file has been deleted, as go run does.
const Self = "/proc/self/exe"

// Process is a first process that waits for its user to be mapped, and then for a Launch.
type Process struct {
	PID  int // a child of this process, so the number cannot be reused before it is waited for
	Link *Conn
}

type forked struct {
	Process
	err error
}

// ahead holds a process that was started before anybody asked.
var ahead chan forked

// ForkAhead starts a first process in the background, for the next Fork to take. Making namespaces and starting
// Go take as long as this program needs to read its configuration. One that is not taken ends with this program.
// It must be called before any other goroutine could call Fork.
func ForkAhead() {
	ahead = make(chan forked, 1)
	go func() {
		process, err := fork()
		ahead <- forked{process, err}
		close(ahead)
	}()
}

// Fork starts a first process in new namespaces.
func Fork() (Process, error) {
	if ahead != nil {
		if early, waiting := <-ahead; waiting {
			return early.Process, early.err
		}
	}
	return fork()
}

func fork() (Process, error) {
	link, theirs, err := Pair()
	if err != nil {
		return Process{}, err
	}
	defer theirs.Close()
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		link.Close()
		return Process{}, err
	}
	defer unix.Close(null)
	pid, err := syscall.ForkExec(Self, []string{Name}, &syscall.ProcAttr{
		Env: []string{"GOMAXPROCS=2", "GOGC=50"}, Files: []uintptr{uintptr(null), uintptr(null), uintptr(null), theirs.Fd()},
		Sys: &syscall.SysProcAttr{
			// Go copies this process for a new user namespace, which is needed only if it is to map the users too.
			Cloneflags: unix.CLONE_VM | unix.CLONE_VFORK |
				unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
			// These are for building the sandbox, and mean nothing outside it.
			AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SETPCAP, unix.CAP_DAC_OVERRIDE},
		},
	})
	if err != nil {
		link.Close()
	}
	return Process{PID: pid, Link: link}, err
}
