//go:build linux

package egress

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// io.Copy would hold a pipe of 1 MiB for each direction of each connection, even an idle one, which soon uses up
// the user's allowance for pipes. Here a pipe or a buffer is held only while it has data in it, and pipes are few.
const (
	mostPipes  = 16
	pipeSize   = 1 << 20
	bufferSize = 32 << 10
)

type bufferPool struct{ sync.Pool }

var buffers = &bufferPool{sync.Pool{New: func() any { return new([bufferSize]byte) }}}

func (p *bufferPool) Get() []byte       { return p.Pool.Get().(*[bufferSize]byte)[:] }
func (p *bufferPool) Put(buffer []byte) { p.Pool.Put((*[bufferSize]byte)(buffer)) }

var (
	idlePipes = make(chan [2]int, mostPipes)
	pipeCount atomic.Int32
)

func takePipe() (pipe [2]int, ok bool) {
	select {
	case pipe = <-idlePipes:
		return pipe, true
	default:
	}
	if pipeCount.Add(1) > mostPipes || unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		pipeCount.Add(-1)
		return pipe, false
	}
	_, _ = unix.FcntlInt(uintptr(pipe[0]), unix.F_SETPIPE_SZ, pipeSize) // a smaller one is only slower
	return pipe, true
}

// peek looks for data or an end without taking it. With wait, it returns once there is either.
func peek(connection net.Conn, wait bool) (ready bool, err error) {
	socket, isSocket := connection.(syscall.Conn)
	if !isSocket {
		return false, nil
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return false, err
	}
	var failure error
	err = raw.Read(func(fd uintptr) bool {
		var one [1]byte
		_, _, failure = unix.Recvfrom(int(fd), one[:], unix.MSG_PEEK|unix.MSG_DONTWAIT)
		ready = !errors.Is(failure, unix.EAGAIN)
		return ready || !wait
	})
	if err == nil && ready { // the kernel reports a reset only once
		err = failure
	}
	return ready, err
}

func awaitData(connection net.Conn) error {
	_, err := peek(connection, true)
	return err
}

// isIdle reports whether the other side has neither spoken nor left.
func isIdle(connection net.Conn) bool {
	ready, err := peek(connection, false)
	return !ready && err == nil
}

// copyStream passes on so many bytes, or returns io.EOF. A failure to write is a net.OpError that says so.
func copyStream(to, from net.Conn, length int64) error {
	for bulk := false; length > 0; {
		moved, err := -1, error(nil)
		if bulk { // more has probably arrived
			moved, err = splice(to, from, int(min(length, pipeSize)))
		}
		if moved < 0 {
			if err := awaitData(from); err != nil {
				return err
			}
		}
		if moved < 0 && bulk {
			moved, err = splice(to, from, int(min(length, pipeSize)))
		}
		if moved < 0 {
			buffer := buffers.Get()
			if moved, err = from.Read(buffer[:min(length, bufferSize)]); moved > 0 {
				_, err = to.Write(buffer[:moved])
			}
			buffers.Put(buffer)
		}
		if length, bulk = length-int64(moved), moved >= bufferSize; err != nil {
			return err
		}
	}
	return nil
}

// splice moves what has arrived without copying it. It returns -1 if it cannot be used.
func splice(to, from net.Conn, most int) (moved int, err error) {
	source, fromTCP := from.(*net.TCPConn)
	sink, toTCP := to.(*net.TCPConn)
	if !fromTCP || !toTCP {
		return -1, nil
	}
	pipe, ok := takePipe()
	if !ok {
		return -1, nil
	}
	in, _ := source.SyscallConn() // these fail only for nil
	out, _ := sink.SyscallConn()
	var held int64
	var failure error
	err = in.Read(func(fd uintptr) bool {
		held, failure = unix.Splice(int(fd), nil, pipe[1], nil, most, unix.SPLICE_F_NONBLOCK)
		return true
	})
	if moved = int(held); err != nil || held <= 0 {
		idlePipes <- pipe
		if err == nil && (failure == nil || errors.Is(failure, unix.EAGAIN)) { // nothing yet, an end, or urgent data
			return -1, nil
		}
		return 0, errors.Join(err, failure)
	}
	err = out.Write(func(fd uintptr) bool {
		for held > 0 && (failure == nil || errors.Is(failure, unix.EAGAIN)) {
			var written int64
			if written, failure = unix.Splice(pipe[0], nil, int(fd), nil, int(held), unix.SPLICE_F_NONBLOCK); errors.Is(failure, unix.EAGAIN) {
				return false
			}
			held -= max(written, 0)
		}
		return true
	})
	if held == 0 {
		idlePipes <- pipe
		return moved, nil
	}
	unix.Close(pipe[0])
	unix.Close(pipe[1])
	pipeCount.Add(-1)
	return moved, &net.OpError{Op: "write", Net: "tcp", Err: errors.Join(err, os.NewSyscallError("splice", failure), io.ErrShortWrite)}
}
