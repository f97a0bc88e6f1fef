//go:build linux

// Package guard ends a sandbox when the host uncovers a path that a mount was covering. Replacing
// the file drops its mount, and renaming it, or a folder above it, takes the mount along.
// It runs in a sandbox's first process, and imports only what the helper is built from.
package guard

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"unsafe"

	"github.com/sandform/sandform/audit/procfs"
)

type watch struct {
	paths   []string
	proc    *os.Root
	table   int // the kernel wakes those who poll it at every change to the mounts
	renames int // inotify
	names   map[entry]bool
}

// entry is a name in a watched folder.
type entry struct {
	folder int32
	name   string
}

// Guard can end the sandbox.
type Guard struct {
	// Deciding is held from the first sign, so that the processes' deaths are not reported as their own.
	Deciding *sync.Mutex
	Exit     func(reason error) // must not return
}

// End kills every other process, and exits.
func (g Guard) End(reason error) {
	g.Deciding.Lock()
	g.end(reason)
}

func (g Guard) end(reason error) {
	signalOthers(syscall.SIGKILL)
	g.Exit(reason)
}

// Watch ends the sandbox when one of the mount points is lost.
func (g Guard) Watch(paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	w := &watch{names: map[entry]bool{}}
	if err := w.open(paths); err != nil {
		return fmt.Errorf("watching what is hidden: %w", err)
	}
	go func() {
		for {
			w.await()
			// Stopping comes before looking, which takes longer than a read of the uncovered file.
			g.Deciding.Lock()
			signalOthers(syscall.SIGSTOP)
			if err := w.lost(); err != nil {
				g.end(err)
			}
			signalOthers(syscall.SIGCONT)
			g.Deciding.Unlock()
		}
	}()
	return w.lost()
}

func signalOthers(signal syscall.Signal) {
	if os.Getpid() == 1 { // and so they are the sandbox's
		_ = syscall.Kill(-1, signal)
	}
}

func (w *watch) open(paths []string) (err error) {
	if w.proc, err = os.OpenRoot("/proc"); err != nil {
		return err
	}
	if w.table, err = syscall.Open("/proc/self/mountinfo", syscall.O_RDONLY|syscall.O_CLOEXEC, 0); err != nil {
		return err
	}
	if w.renames, err = syscall.InotifyInit1(syscall.IN_CLOEXEC | syscall.IN_NONBLOCK); err != nil {
		return fmt.Errorf("%w; raise fs.inotify.max_user_instances", err)
	}
	for _, path := range paths {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			path = resolved
		}
		for w.paths = append(w.paths, path); path != "/"; path = filepath.Dir(path) {
			folder, err := syscall.InotifyAddWatch(w.renames, filepath.Dir(path), syscall.IN_MOVED_FROM)
			if err != nil && !errors.Is(err, syscall.ENOENT) { // then it is lost already, and is reported so
				return fmt.Errorf("%s: %w", filepath.Dir(path), err)
			}
			w.names[entry{int32(folder), filepath.Base(path)}] = true
		}
	}
	return nil
}

type poll struct {
	fd               int32
	events, happened int16
}

const readable, urgent = 0x1, 0x2

// await returns when a mount has changed, or something on the way to one has been renamed.
func (w *watch) await() {
	for {
		polled := [2]poll{{fd: int32(w.table), events: urgent}, {fd: int32(w.renames), events: readable}}
		_, _, _ = syscall.Syscall6(syscall.SYS_PPOLL, uintptr(unsafe.Pointer(&polled)), uintptr(len(polled)), 0, 0, 0, 0)
		if polled[0].happened != 0 || w.renamed() {
			return
		}
	}
}

func (w *watch) renamed() bool {
	var buffer [4096]byte
	size, _ := syscall.Read(w.renames, buffer[:])
	for events := buffer[:max(size, 0)]; len(events) >= syscall.SizeofInotifyEvent; {
		folder, mask := int32(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[4:])
		end := syscall.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[12:])
		if mask&syscall.IN_Q_OVERFLOW != 0 || w.names[entry{folder, string(bytes.TrimRight(events[syscall.SizeofInotifyEvent:end], "\x00"))}] {
			return true
		}
		events = events[end:]
	}
	return false
}

func (w *watch) lost() error {
	points, err := procfs.MountPoints(w.proc, os.Getpid())
	if err != nil {
		return fmt.Errorf("the sandbox's masks cannot be checked: %w", err)
	}
	mounted := make(map[string]bool, len(points))
	for _, point := range points {
		mounted[point] = true
	}
	for _, path := range w.paths {
		if !mounted[path] {
			return fmt.Errorf("%q was replaced on the host and lost its mask, which kept it hidden or read-only, so the sandbox was ended", path)
		}
	}
	return nil
}
