//go:build linux && (amd64 || arm64)

package child

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandform/sandform/sandbox/helper/guard"
	"github.com/sandform/sandform/sandbox/helper/wire"
	"github.com/sandform/sandform/sandbox/process/fork"
)

// linkDescriptor is the first after the standard streams.
const linkDescriptor = 3

func init() {
	if len(os.Args) != 1 || os.Args[0] != fork.Name || os.Getpid() != 1 {
		return
	}
	link := NewConn(linkDescriptor)
	if err := serve(link); err != nil {
		_ = Send(link, Event{Error: err.Error()}) // nobody may be left to tell
	}
	os.Exit(0)
}

// first is the sandbox's first process.
type first struct {
	launch  Launch
	link    *Conn
	veil    *Conn // nil without one
	cgroups []int // descriptors, as Launch describes them
	ruleset int   // Landlock's
	spawner *spawner
	// netfilter holds the sockets that were made ahead.
	netfilter chan int
}

func serve(link *Conn) error {
	// What the caller left open is not the sandbox's to inherit.
	if err := unix.CloseRange(linkDescriptor, ^uint(0)>>32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return fmt.Errorf("closing inherited files: %w", err)
	}
	f := &first{link: link}
	f.spawner = newSpawner(f)
	loopback := raiseLoopback()
	launch, descriptors, err := Receive[Launch](link)
	if f.launch, f.cgroups = launch, descriptors; launch.Listens {
		f.cgroups = f.cgroups[1:]
	}
	if launch.HasVeil() {
		f.veil, f.cgroups = NewConn(f.cgroups[0]), f.cgroups[1:]
	}
	// The sandbox's processes have the same user, and must not read or trace this one.
	if err := errors.Join(err, loopback, unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)); err != nil {
		return fmt.Errorf("setting up the sandbox's namespaces (%w); sandform doctor may say why", err)
	}
	if err := f.prepare(); err != nil {
		return err
	}
	if !launch.Listens {
		f.session(link)
		f.spawner.finish()
		return nil
	}

	go f.accept(NewConn(descriptors[0]))
	if err := Send(link, Event{Started: true}); err == nil {
		_, _ = link.Read(make([]byte, 1)) // until it closes
	}
	f.spawner.finish()
	return nil
}

func (f *first) prepare() (err error) {
	// The kernel takes as long to compile the filter as to mount everything, so the two go on at once.
	var filtered error
	f.spawner.work <- func() { filtered = restrictCalls(f.launch.ForbidModes) }
	if err := errors.Join(unix.Sethostname([]byte(f.launch.Hostname)), f.setSysctls()); err != nil {
		return fmt.Errorf("setting up the sandbox's namespaces: %w", err)
	}
	const tablesAndQueue = 2
	if f.netfilter = make(chan int, tablesAndQueue); f.launch.MayHaveWayOut {
		for range tablesAndQueue {
			if socket, err := wire.NewSocket(wire.WantNetfilter); err == nil { // otherwise the gateway says what is missing
				f.netfilter <- socket
			}
		}
	}
	close(f.netfilter)
	writable, err := buildRoot(&f.launch, f.veil)
	if err != nil {
		return err
	}
	if f.ruleset, err = newRuleset(writable); err != nil {
		return fmt.Errorf("setting up Landlock: %w", err)
	}
	keeper := guard.Guard{Deciding: &f.spawner.ending, Exit: func(lost error) {
		_ = Send(f.link, Event{Error: lost.Error()})
		os.Exit(0)
	}}
	if err := keeper.Watch(f.launch.Guard); err != nil {
		return err
	}
	if f.veil != nil {
		go func() {
			event, _, _ := Receive[Event](f.veil)
			keeper.End(errors.New(cmp.Or(event.Error, "the sandbox's files are no longer served")))
		}()
	}
	f.spawner.do(func() { err = errors.Join(filtered, shareRestrictions()) })
	if err != nil {
		return fmt.Errorf("setting up seccomp: %w", err)
	}
	return nil
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

func (f *first) setSysctls() error {
	write := func(name, value string) error {
		return os.WriteFile("/proc/sys/"+strings.ReplaceAll(name, ".", "/"), []byte(value), 0)
	}
	_ = write("net.ipv4.ip_unprivileged_port_start", "0") // as in Docker; where /proc/sys is read-only, low ports stay closed
	for name, value := range f.launch.Sysctls {
		if err := write(name, value); err != nil {
			return err
		}
	}
	return nil
}

func (f *first) accept(listener *Conn) {
	for {
		session, err := listener.Accept()
		if err != nil {
			time.Sleep(100 * time.Millisecond) // out of descriptors, until others close
			continue
		}
		go f.sideSession(session)
	}
}

func (f *first) sideSession(c *Conn) {
	defer c.Close()
	f.session(c)
}
