//go:build linux

// Command program is the warden: the container that puts veils into a Docker sandbox, and serves them. It is built
// apart from the part of the helper that is in every sandbox. Package wire has its command line and its messages.
package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandform/sandform/sandbox/helper/relay"
	"github.com/sandform/sandform/sandbox/helper/wire"
	"github.com/sandform/sandform/sandbox/veil"
)

// serverName is the argument zero of the process that serves one start of the sandbox, on the connection at descriptor 3.
// Descriptor 4 is the listener.
const serverName = "server"

func main() {
	run := listen
	if os.Args[0] == serverName {
		run = serve
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "sandform:", err)
		os.Exit(wire.ExitFailure)
	}
}

// listen hears one connection at a time. The first process's lasts as long as the sandbox, so no other is heard.
func listen() error {
	listener, err := relay.Listen("unixpacket", wire.WardenSocket)
	if err != nil {
		return err
	}
	waiting, err := listener.File()
	if err != nil {
		return err
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	go func() {
		for ; ; time.Sleep(time.Millisecond) {
			if connection, err := listener.AcceptUnix(); err == nil {
				if file, err := connection.File(); connection.Close() == nil && err == nil {
					server := &exec.Cmd{Path: wire.Program, Args: append([]string{serverName}, os.Args[1:]...), ExtraFiles: []*os.File{file, waiting}, Stderr: os.Stderr}
					_ = server.Run() // it has told the sandbox
					file.Close()
				}
			}
		}
	}()
	<-stop
	return nil
}

func serve() error {
	connection, err := net.FileConn(os.NewFile(3, "sandbox"))
	if err != nil {
		return err
	}
	sandbox, control := connection.(*net.UnixConn), make([]byte, syscall.CmsgSpace(4))
	_, size, _, _, err := sandbox.ReadMsgUnix(make([]byte, 1), control)
	namespace := relay.Descriptors(control[:size])
	if err != nil || len(namespace) != 1 {
		return errors.New("the sandbox did not pass its namespace")
	}
	var uid, gid int
	tell := func(reason error) { _, _ = fmt.Fprintf(sandbox, "%c%s", wire.CannotSetUp, reason) } // it may have ended
	_, err = fmt.Sscanf(os.Args[1], "%d:%d", &uid, &gid)
	var server *veil.Server
	var veiled []string
	if err == nil {
		split := slices.Index(os.Args, "--")
		server, veiled, err = place(namespace[0], os.Args[2:split], os.Args[split+1:], uid, gid, tell)
	}
	if err == nil {
		err = become(uid, gid)
	}
	if err != nil {
		tell(fmt.Errorf("hiding a single file, and list, cannot be had here: %w", err))
		return nil
	}
	for _, folder := range veiled {
		_, _ = io.WriteString(sandbox, folder)
	}
	_, _ = sandbox.Write([]byte{wire.SetUp})
	_, _ = sandbox.Read(make([]byte, 1)) // until the sandbox ends
	refuseRestarts(server)
	return nil
}

// refuseRestarts goes on watching for as long as the engine may take to restart the sandbox, and turns away each start that would show what was hidden.
func refuseRestarts(server *veil.Server) {
	const listener, longestDelay = 4, 2 * time.Minute
	for {
		waiting, err := unix.Poll([]unix.PollFd{{Fd: listener, Events: unix.POLLIN}}, int(longestDelay.Milliseconds()))
		if err != nil { // a signal
			continue
		}
		reason := server.Astray()
		if reason == nil {
			return
		}
		if waiting == 0 {
			continue
		}
		if start, _, err := unix.Accept(listener); err == nil {
			_, _ = unix.Read(start, make([]byte, 1)) // closing with that unread would reset the connection
			_, _ = unix.Write(start, fmt.Appendf(nil, "%c%s", wire.CannotSetUp, reason))
			unix.Close(start)
		}
	}
}

// become leaves every thread with the sandbox's user and no capabilities, before the sandbox can ask for anything.
func become(uid, gid int) error {
	if err := errors.Join(syscall.Setgroups(nil), syscall.Setresgid(gid, gid, gid), syscall.Setresuid(uid, uid, uid)); err != nil {
		return err
	}
	header, none := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&none)), 0); errno != 0 {
		return errno
	}
	return nil
}
