//go:build linux && (amd64 || arm64)

package child

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Conn carries messages and descriptors over a Unix stream socket, without package net's cost at start.
type Conn struct {
	*os.File
	sending sync.Mutex
}

const (
	longestMessage  = 256 << 20
	mostDescriptors = 16
)

// NewConn takes over a socket.
func NewConn(fd int) *Conn {
	unix.CloseOnExec(fd)
	_ = unix.SetNonblock(fd, true) // it fails only for a bad descriptor, as every later call then does
	return &Conn{File: os.NewFile(uintptr(fd), "sandbox")}
}

// CloseWrite tells the other side that nothing more will come.
func (c *Conn) CloseWrite() {
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_WR) }) // it may be closed
	}
}

// Pair returns one end of a new socket pair, and the other as a file for a child process.
func Pair() (*Conn, *os.File, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	return NewConn(ends[0]), os.NewFile(uintptr(ends[1]), "link"), nil
}

// Send writes one message, with copies of the descriptors.
func Send[T any](c *Conn, message T, descriptors ...int) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return c.write(append(binary.LittleEndian.AppendUint32(nil, uint32(len(body))), body...), descriptors)
}

func (c *Conn) write(data []byte, descriptors []int) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	var rights []byte
	if len(descriptors) > 0 {
		rights = unix.UnixRights(descriptors...)
	}
	var sent int
	var failure error
	err = raw.Write(func(fd uintptr) bool {
		sent, failure = unix.SendmsgN(int(fd), data, rights, nil, unix.MSG_NOSIGNAL)
		return !errors.Is(failure, unix.EAGAIN)
	})
	if err = errors.Join(err, failure); err == nil && sent < len(data) {
		_, err = c.Write(data[sent:])
	}
	return err
}

// Receive reads one message. The caller owns the descriptors.
func Receive[T any](c *Conn) (message T, descriptors []int, err error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return message, nil, err
	}
	header, control := make([]byte, 4), make([]byte, unix.CmsgSpace(4*mostDescriptors))
	var read, controlSize int
	var failure error
	err = raw.Read(func(fd uintptr) bool {
		read, controlSize, _, _, failure = unix.Recvmsg(int(fd), header, control, unix.MSG_CMSG_CLOEXEC)
		return !errors.Is(failure, unix.EAGAIN)
	})
	if err = errors.Join(err, failure); err != nil {
		return message, nil, err
	}
	if controls, _ := unix.ParseSocketControlMessage(control[:controlSize]); len(controls) > 0 {
		descriptors, _ = unix.ParseUnixRights(&controls[0])
	}
	_, err = io.ReadFull(c, header[read:])
	if err == nil {
		body := make([]byte, min(binary.LittleEndian.Uint32(header), longestMessage))
		if _, err = io.ReadFull(c, body); err == nil {
			err = json.Unmarshal(body, &message)
		}
	}
	if err != nil {
		CloseAll(descriptors)
		return message, nil, err
	}
	return message, descriptors, nil
}

// CloseAll closes descriptors.
func CloseAll(descriptors []int) {
	for _, fd := range descriptors {
		_ = unix.Close(fd)
	}
}

// Accept waits for a connection at a listening socket.
func (c *Conn) Accept() (*Conn, error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return nil, err
	}
	var accepted int
	var failure error
	err = raw.Read(func(fd uintptr) bool {
		accepted, _, failure = unix.Accept4(int(fd), unix.SOCK_CLOEXEC)
		return !errors.Is(failure, unix.EAGAIN)
	})
	if err = errors.Join(err, failure); err != nil {
		return nil, err
	}
	return NewConn(accepted), nil
}
