//go:build linux

package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"github.com/sandform/sandform/sandbox/helper/guard"
	"github.com/sandform/sandform/sandbox/helper/relay"
	"github.com/sandform/sandform/sandbox/helper/wire"
)

// When the host replaces a hidden file, the kernel drops its mask a moment before the guard can end the sandbox.
// The warden is asked by the kernel about every open on the mounts that hold such files. It refuses those of
// their paths, and every one once a mask is gone, since that may have been renamed first.

// From linux/fanotify.h.
const (
	fanCloseOnExec, fanClassContent, fanUnlimitedQueue = 0x1, 0x4, 0x10
	fanMarkAdd, fanMarkMount                           = 0x1, 0x10
	fanOpenPermission                                  = 0x10000
	fanAllow, fanDeny                                  = 1, 2
	fanEventSize, fanEventFile                         = 24, 16
)

type warden struct {
	group  int
	hidden sync.Map // paths, as the sandbox has them
	masks  atomic.Pointer[maskCount]
}

// runWarden serves one connection at a time. The first process's lasts as long as the sandbox, so no other is ever heard.
func runWarden() error {
	listener, err := relay.Listen("unixpacket", wire.WardenSocket)
	if err != nil {
		return err
	}
	// A full queue would let opens through, and each event in it is a thread that waits.
	group, _, errno := syscall.Syscall(syscall.SYS_FANOTIFY_INIT, fanCloseOnExec|fanClassContent|fanUnlimitedQueue,
		syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	w := &warden{group: int(group)}
	if errno == 0 {
		go w.judge()
	}
	go func() {
		stop := make(chan os.Signal, 1)
		signal.Notify(stop, syscall.SIGTERM) // as a first process, it would ignore that
		<-stop
		os.Exit(0)
	}()
	for {
		sandbox, err := listener.AcceptUnix()
		if err != nil {
			return err
		}
		for name, control := make([]byte, 256), make([]byte, syscall.CmsgSpace(4)); err == nil; {
			var size, controlSize int
			if size, controlSize, _, _, err = sandbox.ReadMsgUnix(name, control); err == nil {
				_, err = sandbox.Write([]byte{byte(w.ward(string(name[:size]), relay.Descriptors(control[:controlSize]), errno))})
			}
		}
		sandbox.Close()
	}
}

func (w *warden) ward(name string, folder []int, unavailable syscall.Errno) syscall.Errno {
	for _, fd := range folder {
		defer syscall.Close(fd)
	}
	if unavailable != 0 || len(folder) != 1 {
		return max(unavailable, syscall.EPERM)
	}
	if name == wire.MountTable {
		table, err := syscall.Dup(folder[0])
		masks := &maskCount{table: os.NewFile(uintptr(table), "mountinfo"), fd: table}
		masks.atStart = masks.count()
		w.masks.Store(masks)
		errno, _ := errors.AsType[syscall.Errno](err)
		return errno
	}
	w.hidden.Store(filepath.Join(pathOf(folder[0]), name), true)
	_, _, errno := syscall.Syscall6(syscall.SYS_FANOTIFY_MARK, uintptr(w.group), fanMarkAdd|fanMarkMount, fanOpenPermission, uintptr(folder[0]), 0, 0)
	return errno
}

// maskCount follows a sandbox's mount table.
type maskCount struct {
	table   *os.File
	fd      int
	atStart int
	lost    bool
}

func (m *maskCount) count() int {
	table, _ := io.ReadAll(io.NewSectionReader(m.table, 0, math.MaxInt64))
	return bytes.Count(table, []byte("/"+wire.EmptyFile+" "))
}

// intact reads the table only when the kernel says that it has changed, which it does before the file can be reached.
func (m *maskCount) intact() bool {
	if guard.TableChanged(m.fd) {
		m.lost = m.lost || m.count() < m.atStart
	}
	return !m.lost
}

func pathOf(fd int) string {
	path, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
	return path
}

func (w *warden) judge() {
	for buffer := make([]byte, 64*fanEventSize); ; {
		size, _ := syscall.Read(w.group, buffer) // the kernel refuses an open that it could not report
		for events := buffer[:max(size, 0)]; len(events) >= fanEventSize; events = events[binary.NativeEndian.Uint32(events):] {
			file := binary.NativeEndian.Uint32(events[fanEventFile:])
			answer, path := [2]uint32{file, fanAllow}, pathOf(int(file))
			_, hidden := w.hidden.Load(strings.TrimSuffix(path, " (deleted)"))
			if masks := w.masks.Load(); hidden || path == "" || masks == nil || !masks.intact() {
				answer[1] = fanDeny
			}
			_, _ = syscall.Write(w.group, unsafe.Slice((*byte)(unsafe.Pointer(&answer)), unsafe.Sizeof(answer))) // its process may have gone
			syscall.Close(int(file))
		}
	}
}

// engageWarden returns once the warden stands before each hidden file, and calls lost if it ever leaves.
func engageWarden(hidden []string, lost func(error)) error {
	const patience = 30 * time.Second // after a restart of the engine, it may start later than the sandbox
	address := &net.UnixAddr{Name: wire.WardenSocket}
	connection, err := net.DialUnix("unixpacket", nil, address)
	for deadline := time.Now().Add(patience); err != nil; connection, err = net.DialUnix("unixpacket", nil, address) {
		if time.Sleep(5 * time.Millisecond); time.Now().After(deadline) {
			return errors.New("the sandbox's warden, which keeps its files hidden, does not answer; sandform apply starts it")
		}
	}
	answer := make([]byte, 1)
	tell := func(name, attached string) error {
		fd, err := syscall.Open(attached, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("%q: %w", attached, err)
		}
		defer syscall.Close(fd)
		if _, _, err = connection.WriteMsgUnix([]byte(name), syscall.UnixRights(fd), nil); err == nil {
			_, err = connection.Read(answer)
		}
		if err == nil && answer[0] != 0 {
			return fmt.Errorf("%w; that needs an engine that runs as root, on a kernel with fanotify's permission events", syscall.Errno(answer[0]))
		}
		return err
	}
	err = tell(wire.MountTable, "/proc/self/mountinfo")
	for _, path := range hidden {
		if err == nil {
			err = tell(filepath.Base(path), filepath.Dir(path))
		}
	}
	if err != nil {
		return fmt.Errorf("a single file cannot be kept hidden here (%w), so hide a folder instead", err)
	}
	go func() {
		_, _ = connection.Read(answer)
		lost(errors.New("the sandbox's warden, which keeps its files hidden, has stopped, so the sandbox was ended"))
	}()
	return nil
}
