//go:build linux && (amd64 || arm64)

package child

import (
	"bufio"
	"errors"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandform/sandform/sandbox/helper/archive"
	"github.com/sandform/sandform/sandbox/helper/wire"
)

// session serves one Request.
func (f *first) session(c *Conn) {
	request, descriptors, err := Receive[Request](c)
	for ; request.Sockets && len(descriptors) == 1; request, descriptors, err = Receive[Request](c) {
		go f.sideSession(NewConn(descriptors[0]))
	}
	switch {
	case err != nil:
		return
	case request.Run != nil:
		err = f.run(c, request.Run, descriptors)
	case request.Root:
		err = f.sendRoot(c)
	case request.Sockets:
		f.sendSockets(c)
	case len(descriptors) == 1:
		if err = f.copy(request, os.NewFile(uintptr(descriptors[0]), "archive")); err == nil {
			err = Send(c, Event{Exited: true})
		}
	default:
		err = errors.New("this sandbox was started by an older Sandform; replace it")
	}
	if err != nil {
		failure, _ := errors.AsType[cannotStart](err)
		_ = Send(c, Event{Error: err.Error(), Code: failure.code, BrokenOff: errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET)})
	}
}

func (f *first) run(c *Conn, run *Run, descriptors []int) error {
	command, err := f.begin(c, run, descriptors)
	if err != nil {
		return err
	}
	controls := make(chan Control, 1)
	go func() {
		defer close(controls)
		for {
			control, side, err := Receive[Control](c)
			if err != nil || control.End {
				return
			}
			if len(side) == 1 {
				go f.sideSession(NewConn(side[0]))
				continue
			}
			if run.SharesGroup {
				time.Sleep(10 * time.Millisecond) // for the same signal to get here directly, if it went to the group
			}
			f.spawner.do(func() { f.spawner.signal(command, unix.Signal(control.Signal)) })
		}
	}()
	var expired <-chan time.Time
	if run.Timeout > 0 {
		expired = time.After(run.Timeout)
	}
	end := func() {
		f.spawner.do(func() { f.spawner.signal(command, unix.SIGKILL) })
		if f.launch.Listens {
			killTagged(command)
		}
	}
	for timedOut := false; ; {
		select {
		case <-expired:
			timedOut = true
			end()
		case <-controls:
			controls = nil
			end()
		case event := <-command.events:
			if event.TimedOut = timedOut; event.Exited {
				f.spawner.ending.Lock() // the guard says why, if it was its doing
				defer f.spawner.ending.Unlock()
				if !f.launch.Listens {
					f.spawner.do(f.spawner.killAll)
				}
				if command.watcher != nil {
					event.Recording = command.watcher.Finish()
				}
				return Send(c, event)
			}
			_ = Send(c, event) // if the caller has gone, controls says so
		}
	}
}

// begin starts the command on the streams that came with it, and on a new terminal for the others.
func (f *first) begin(c *Conn, run *Run, descriptors []int) (started *command, err error) {
	defer func() { CloseAll(descriptors) }()
	attributes := &syscall.SysProcAttr{Setsid: !run.SharesGroup}
	var onTerminal [3]bool
	var toCaller []int
	given, terminal := descriptors, -1
	if run.Terminal != nil {
		var control int
		if control, terminal, err = newTerminal(run.Terminal); err != nil {
			return nil, err
		}
		descriptors, toCaller, onTerminal = append(descriptors, control, terminal), []int{control}, run.Terminal.Streams
	}
	var streams [3]int
	for i := range streams {
		switch {
		case onTerminal[i]:
			streams[i], attributes.Setctty, attributes.Ctty = terminal, true, i
		case len(given) == 0 || len(run.Args) == 0:
			return nil, errors.New("the request is incomplete")
		default:
			streams[i], given = given[0], given[1:]
			if !f.launch.Listens {
				allowStream(f.ruleset, streams[i])
			}
		}
	}
	if terminal >= 0 && !f.launch.Listens {
		// The kernel lets Ctrl-Z stop a group only if its parent is in the terminal's session.
		_, err = unix.Setsid()
		if err = errors.Join(err, unix.IoctlSetInt(terminal, unix.TIOCSCTTY, 0)); err != nil {
			return nil, err
		}
		attributes = &syscall.SysProcAttr{Foreground: true, Ctty: terminal}
	}
	f.spawner.do(func() { started, err = f.spawner.start(run, streams, attributes) })
	if err == nil {
		_ = Send(c, Event{Started: true}, toCaller...) // if the caller has gone, the command is ended next
	}
	return started, err
}

func newTerminal(wanted *Terminal) (control, terminal int, err error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	if control, err = unix.Open("/dev/pts/ptmx", flags, 0); err != nil {
		return -1, -1, err
	}
	number, err := unix.IoctlGetInt(control, unix.TIOCGPTN)
	size := &unix.Winsize{Row: uint16(wanted.Rows), Col: uint16(wanted.Columns)}
	if err = errors.Join(err, unix.IoctlSetPointerInt(control, unix.TIOCSPTLCK, 0), unix.IoctlSetWinsize(control, unix.TIOCSWINSZ, size)); err == nil {
		terminal, err = unix.Open("/dev/pts/"+strconv.Itoa(number), flags, 0)
	}
	if err != nil {
		return -1, -1, errors.Join(err, unix.Close(control))
	}
	if modes, err := unix.IoctlGetTermios(terminal, unix.TCGETS); err == nil {
		modes.Iflag |= unix.IUTF8 // so that erasing takes a whole character
		_ = unix.IoctlSetTermios(terminal, unix.TCSETS, modes)
	}
	return control, terminal, nil
}

func (f *first) sendRoot(c *Conn) error {
	root, err := unix.Open("/", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(root)
	var event Event
	f.spawner.do(func() {
		for pid, running := range f.spawner.commands {
			if running.Health {
				event.Health = append(event.Health, pid)
			}
		}
	})
	return Send(c, event, root)
}

// sendSockets makes sockets in the sandbox's network namespace, for published ports and for the way out.
func (f *first) sendSockets(c *Conn) {
	for want := make([]byte, 1); ; {
		if _, err := c.Read(want); err != nil {
			return
		}
		var sockets []int // an answer with none refuses this one request
		if want[0] == wire.WantNetfilter {
			if socket, made := <-f.netfilter; made {
				sockets = []int{socket}
			}
		} else if socket, err := wire.NewSocket(want[0]); err == nil {
			sockets = []int{socket}
		}
		_ = c.write(want, sockets)
		CloseAll(sockets)
	}
}

// copy packs or unpacks on a thread that can do no more than the sandbox's commands.
func (f *first) copy(request Request, stream *os.File) error {
	defer stream.Close()
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // and never unlocked, so that the thread ends here
		err := confineThread(f.ruleset)
		if err == nil && request.Unpack != nil {
			err = archive.Unpack(bufio.NewReader(stream), request.Unpack.Destination, request.Unpack.Name, archive.AnyLinks)
		} else if err == nil {
			out := bufio.NewWriterSize(stream, 64<<10)
			err = errors.Join(archive.Pack(out, request.Pack), out.Flush())
		}
		done <- err
	}()
	return <-done
}
