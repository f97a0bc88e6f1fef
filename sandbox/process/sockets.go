//go:build linux && (amd64 || arm64)

package process

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandform/sandform/sandbox/process/child"
)

// The sockets in a sandbox's folder.
const (
	controlSocket = "control.sock" // the supervisor's
	sessionSocket = "session.sock" // the first process's
)

// socket makes a socket, and has use bind or connect it by a path that is short whatever the folder's is.
func (f folder) socket(name string, use func(fd int, address unix.Sockaddr) error) (int, error) {
	dir, err := unix.Open(string(f), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(dir)
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if err := use(fd, &unix.SockaddrUnix{Name: child.ByDescriptor(dir) + "/" + name}); err != nil {
		return -1, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

func (f folder) listen(name string) (int, error) {
	os.Remove(f.path(name))
	return f.socket(name, func(fd int, address unix.Sockaddr) error {
		return errors.Join(unix.Bind(fd, address), unix.Listen(fd, unix.SOMAXCONN))
	})
}

func (f folder) dial(name string) (*child.Conn, error) {
	fd, err := f.socket(name, unix.Connect)
	if err != nil {
		return nil, err
	}
	return child.NewConn(fd), nil
}

var errNotRunning = errors.New("the sandbox is not running; sandform status says why")

// session connects to the sandbox's first process.
func (f folder) session() (*child.Conn, error) {
	c, err := f.dial(sessionSocket)
	if errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.ENOENT) {
		return nil, errNotRunning
	}
	return c, err
}
