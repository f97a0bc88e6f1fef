package watch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"
	"unicode/utf8"
	"unsafe"
)

// unnamedFile is the bit of O_TMPFILE.
const unnamedFile = 0x400000

// mostPaths bounds a recording.
const mostPaths = 200_000

// From linux/seccomp.h.
const (
	setFilter, newListener, waitKillable = 1, 1 << 3, 1 << 5
	retAllow, retNotify, retErrno        = 0x7fff0000, 0x7fc00000, 0x00050000
	receive, send, setFlags              = 0xc0502100, 0xc0182101, 0x40082104
	goOn, syncWakeUp                     = 1, 1
)

// Watcher hears the calls of one command.
type Watcher struct {
	listener uintptr
	calls    map[int32]call
	numbers  architecture

	mutex     sync.Mutex
	recording Recording
	launched  bool // the command's own execve has been heard
	buffer    [syscall.PathMax]byte
}

type architecture struct {
	audit            uint32
	seccomp, readMem uintptr
	of               func(call) int
}

// setGCPercent is debug.SetGCPercent. Go initialises packages in the order of their names, so importing
// runtime/debug would hold a sandbox's first process back until regexp and its users are done.
//
//go:linkname setGCPercent runtime/debug.setGCPercent
func setGCPercent(percent int32) (before int32)

// Start has what start launches watched. The calling thread stays watched, so it must be locked for good.
func Start(start func() error) (*Watcher, error) {
	numbers, known := map[string]architecture{
		"amd64": {0xc000003e, 317, 310, func(c call) int { return c.amd64 }},
		"arm64": {0xc00000b7, 277, 270, func(c call) int { return c.arm64 }},
	}[runtime.GOARCH]
	if !known {
		return nil, errors.New("learning needs amd64 or arm64")
	}
	w := &Watcher{calls: map[int32]call{}, numbers: numbers, recording: Recording{Paths: map[string]Use{}, Listened: map[string]bool{}}}
	// A fork holds its processor until the child's execve is answered, so that needs another, and no pause for the collector.
	runtime.GOMAXPROCS(max(2, runtime.GOMAXPROCS(0)))
	defer setGCPercent(setGCPercent(-1))
	filter := w.filter()
	program := syscall.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	listener, _, errno := syscall.RawSyscall(numbers.seccomp, setFilter, newListener|waitKillable, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return nil, fmt.Errorf("the command cannot be watched, as seccomp gives no listener here: %w", errno)
	}
	w.listener = listener
	_, _, _ = syscall.RawSyscall(syscall.SYS_IOCTL, listener, setFlags, syncWakeUp) // from Linux 6.6, and only for speed
	listening := make(chan struct{})
	go w.listen(listening)
	<-listening
	return w, start()
}

func (w *Watcher) filter() []syscall.SockFilter {
	const number, arch, arguments, emptyPath, openat2, ringSetup = 0, 4, 16, 0x1000, 437, 425
	load := func(offset int) syscall.SockFilter {
		return syscall.SockFilter{Code: syscall.BPF_LD | syscall.BPF_W | syscall.BPF_ABS, K: uint32(offset)}
	}
	unless := func(test uint16, value uint32, skip uint8) syscall.SockFilter {
		return syscall.SockFilter{Code: syscall.BPF_JMP | test, K: value, Jf: skip}
	}
	answer := func(with uint32) syscall.SockFilter { return syscall.SockFilter{Code: syscall.BPF_RET, K: with} }
	filter := []syscall.SockFilter{load(arch), {Code: syscall.BPF_JMP | syscall.BPF_JEQ, K: w.numbers.audit, Jt: 1}, answer(retNotify), load(number)}
	for _, c := range calls {
		own := w.numbers.of(c)
		if w.calls[int32(own)] = c; own == noCall {
			continue
		}
		if c.flags > 0 && c.paths[0].use != opens { // that is how fstat is made
			filter = append(filter, unless(syscall.BPF_JEQ, uint32(own), 4),
				load(arguments+8*c.flags), unless(syscall.BPF_JSET, emptyPath, 1), answer(retAllow), answer(retNotify))
		} else {
			filter = append(filter, unless(syscall.BPF_JEQ, uint32(own), 1), answer(retNotify))
		}
	}
	for _, unseen := range []uint32{openat2, ringSetup} { // programs fall back from these
		filter = append(filter, unless(syscall.BPF_JEQ, unseen, 1), answer(retErrno|uint32(syscall.ENOSYS)))
	}
	return append(filter, answer(retAllow))
}

// notice is struct seccomp_notif.
type notice struct {
	id         uint64
	pid, flags uint32
	number     int32
	arch       uint32
	_          uint64
	args       [6]uint64
}

func (w *Watcher) listen(listening chan<- struct{}) {
	runtime.LockOSThread()
	close(listening)
	for {
		var n notice
		if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, w.listener, receive, uintptr(unsafe.Pointer(&n))); errno == syscall.EINTR {
			continue
		} else if errno == syscall.ENOENT { // the caller was killed; or nothing is watched any more, and then this never waits again
			time.Sleep(time.Millisecond)
			continue
		} else if errno != 0 {
			w.missed(errno)
			return
		}
		w.mutex.Lock()
		err := w.note(&n)
		w.mutex.Unlock()
		reply := [3]uint64{n.id, 0, goOn << 32}
		_, _, errno := syscall.RawSyscall(syscall.SYS_IOCTL, w.listener, send, uintptr(unsafe.Pointer(&reply)))
		if errno == 0 && err != nil { // otherwise it has been killed, and the call never happened
			w.missed(err)
		}
	}
}

func (w *Watcher) missed(err error) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.recording.Incomplete = err.Error()
}

func (w *Watcher) note(n *notice) error {
	if n.arch != w.numbers.audit {
		return errors.New("a program is for another architecture")
	}
	c, launching := w.calls[n.number], !w.launched
	w.launched = w.launched || c.paths[0].use == Run
	if !w.launched { // the launcher's own calls, such as its chdir
		return nil
	}
	for _, operand := range c.paths {
		text, err := w.read(n.pid, n.args[operand.path], operand.use != binds)
		if err != nil && launching { // that memory is still the launcher's, which may be closed; see Ran
			return nil
		}
		if err != nil {
			return fmt.Errorf("a program's memory cannot be read (%w); it may forbid tracing", err)
		} else if operand.use == binds {
			w.noteBind(n, text)
		}
		if len(text) == 0 || operand.use == binds {
			continue
		}
		name := string(text)
		if name[0] != '/' {
			link := "/cwd"
			if operand.folder >= 0 && int32(n.args[operand.folder]) >= 0 {
				link = "/fd/" + strconv.Itoa(int(int32(n.args[operand.folder])))
			}
			folder, _ := os.Readlink("/proc/" + strconv.Itoa(int(n.pid)) + link) // with a bad descriptor, the call fails too
			name = folder + "/" + name
		}
		if name = path.Clean(name); !utf8.ValidString(name) || len(w.recording.Paths) >= mostPaths {
			return fmt.Errorf("%q is not UTF-8, or comes after %d other paths", name, mostPaths)
		}
		if operand.use == opens && n.args[c.flags]&unnamedFile != 0 {
			w.recording.Paths[path.Join(name, "(unnamed)")] |= Change
		}
		w.recording.Paths[name] |= useOf(operand.use, n.args[c.flags], name)
	}
	return nil
}

func useOf(use Use, flags uint64, name string) Use {
	const pathOnly = 0x200000
	exists := func() bool { return syscall.Access(name, 0) == nil }
	switch {
	case use == Make && exists(), use == removes && syscall.Lstat(name, new(syscall.Stat_t)) == syscall.ENOENT:
		return Look
	case use == removes:
		return Change
	case use != opens:
		return use
	case flags&pathOnly != 0:
		return Look
	case flags&syscall.O_DIRECTORY != 0:
		return Entries
	case flags&syscall.O_CREAT != 0 && !exists():
		return Change
	case flags&syscall.O_ACCMODE != syscall.O_RDONLY:
		return Write
	}
	return Read
}

func (w *Watcher) noteBind(n *notice, raw []byte) {
	var address []byte
	switch family := binary.NativeEndian.Uint16(append(raw, 0, 0)); {
	case family == syscall.AF_INET && len(raw) >= 8:
		address = raw[4:8]
	case family == syscall.AF_INET6 && len(raw) >= 24:
		address = raw[8:24]
	default:
		return
	}
	// The kernel names a socket's protocol in an attribute of its own.
	protocol := make([]byte, 16)
	_, _ = syscall.Getxattr(fmt.Sprintf("/proc/%d/fd/%d", n.pid, int32(n.args[0])), "system.sockprotoname", protocol)
	if port := binary.BigEndian.Uint16(raw[2:]); port != 0 && len(w.recording.Listened) < mostPaths {
		name := fmt.Sprintf("%d/%s", port, bytes.ToLower(protocol[:3]))
		w.recording.Listened[name] = w.recording.Listened[name] || bytes.Count(address, []byte{0}) == len(address)
	}
}

// read returns a string of a process's memory, or else the size of a socket's address. It is good until the next.
// A bad pointer gives nothing, as its call will fail.
func (w *Watcher) read(pid uint32, address uint64, isString bool) ([]byte, error) {
	for _, size := range []int{256, syscall.PathMax} {
		buffer := w.buffer[:size]
		local, remote := syscall.Iovec{Base: &buffer[0]}, [2]uint64{address, uint64(size)}
		local.SetLen(size)
		got, _, errno := syscall.Syscall6(w.numbers.readMem, uintptr(pid), uintptr(unsafe.Pointer(&local)), 1, uintptr(unsafe.Pointer(&remote)), 1, 0)
		if errno == syscall.EFAULT {
			return nil, nil
		} else if errno != 0 { // a container may forbid that call, and not this file
			memory, err := os.Open("/proc/" + strconv.Itoa(int(pid)) + "/mem")
			if err != nil {
				return nil, errors.Unwrap(err)
			}
			count, _ := memory.ReadAt(buffer, int64(address))
			got = uintptr(count)
			memory.Close()
		}
		if text, _, ended := bytes.Cut(buffer[:got], []byte{0}); !isString {
			return buffer[:got], nil
		} else if ended {
			return text, nil
		}
	}
	return nil, nil
}

// Ran records the command's own program, for a launcher that forbids tracing, as its execve cannot be read.
func (w *Watcher) Ran(program string) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.recording.Paths[program] |= Run
}

// Finish returns what has been recorded. It must not be called on the thread that called Start.
func (w *Watcher) Finish() *Recording {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	r := &Recording{Paths: maps.Clone(w.recording.Paths), Listened: maps.Clone(w.recording.Listened), Incomplete: w.recording.Incomplete}
	for name, use := range r.Paths {
		if use&^(Look|Entries) != 0 && errors.Is(syscall.Access(name, 0), syscall.ENOENT) {
			r.Paths[name] |= Absent
		}
	}
	return r
}
