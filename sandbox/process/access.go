//go:build linux && (amd64 || arm64)

package process

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/egress"
	"github.com/sandform/sandform/sandbox/helper/archive"
	"github.com/sandform/sandform/sandbox/hostfs"
	"github.com/sandform/sandform/sandbox/process/child"
	"github.com/sandform/sandform/schema"
)

func (s *site) Exec(ctx context.Context, id string, command sandbox.Command) (int, error) {
	return s.folder(id).exec(ctx, child.Run{}, command)
}

// exec gives the command pipes, never the caller's own files: the sandbox outlives it, and could keep them.
func (f folder) exec(ctx context.Context, run child.Run, command sandbox.Command) (int, error) {
	if len(command.Args) == 0 {
		return 0, errors.New("there is no command to run")
	}
	session, err := f.session()
	if err != nil {
		return 0, err
	}
	defer session.Close()
	if asked, err := f.load(); err == nil && !run.Main && asked.Spec.Sandbox.Health != nil {
		run.Health = slices.Equal(command.Args, asked.Spec.Sandbox.Health.Command)
	}
	return attend(ctx, session, run, command, nil)
}

// Run keeps everything in the sandbox's own memory, and the sandbox ends with its link to this process.
func (s *site) Run(ctx context.Context, request sandbox.Request, command sandbox.Command) (_ int, err error) {
	spec := request.Spec.Sandbox
	f, err := spawn(spec.User) // it starts up while the rest is worked out
	if err != nil {
		return 0, err
	}
	defer func() {
		if err != nil {
			f.end()
		} else { // every command is dead, and the first process tidies up by itself
			go f.end()
		}
	}()
	for _, m := range spec.Mounts {
		if address := schema.Address(m.Volume); m.Volume != "" && err == nil {
			if _, missing := volumeObject(s.volumeDir(address)); missing != nil {
				_, err = s.Create(ctx, sandbox.Request{Address: address, Spec: schema.Spec{Volume: &schema.Volume{}}})
			}
			using := volumeLock(s.volumeDir(address))
			defer using.Close()
			err = cmp.Or(err, using.RLock())
		}
	}
	image, workdir := "", command.Workdir
	if spec.Image != "" && err == nil {
		var hold *os.File
		image, hold, err = s.Root(ctx, spec.ImageID)
		defer hold.Close()
	} else if here, _ := os.Getwd(); workdir == "" {
		workdir = hostfs.Real(cmp.Or(here, "/"))
	}
	if err != nil {
		return 0, err
	}
	var setup *egress.Setup
	if spec.HasWayOut() {
		setup = new(egress.Setup)
		if *setup, err = request.NewGatewaySetup(); err != nil {
			return 0, err
		}
	}
	launch := s.launchOf(request, image, workdir, setup)
	if image == "" {
		launch.Env[0] = "PATH=" + visiblePath(launch)
	}
	if err := f.launch(launch, s.limiter(), runCgroup(), spec, -1); err != nil {
		return 0, err
	}
	var tried func() []egress.Entry
	if setup != nil {
		tried, err = f.openWayOut(spec, setup)
	} else if command.Tried != nil && len(spec.Network.Publish) == 0 { // a server may want the port
		tried = f.overhear()
	}
	if err != nil {
		return 0, err
	}
	defer func() {
		if tried == nil {
			return
		}
		if entries := tried(); command.Tried != nil {
			command.Tried(entries)
		}
	}()
	asked := make(chan struct{})
	if len(spec.Network.Publish) > 0 {
		closePorts, err := publish(func() (*child.Conn, error) {
			<-asked // the link takes nothing else before the command
			return f.sideSession()
		}, spec.Network.Publish)
		defer closePorts()
		if err != nil {
			close(asked)
			return 0, err
		}
	}
	s.limiter().sweepRuns()
	return attend(ctx, f.Link, child.Run{Main: true, SharesGroup: command.Terminal == nil}, command, asked)
}

// sideSession opens another session to a first process that does not listen.
func (f *first) sideSession() (*child.Conn, error) { return openSession(f.Link, child.Control{}) }

// earlySession does so before the command has been asked for.
func (f *first) earlySession() (*child.Conn, error) {
	return openSession(f.Link, child.Request{Sockets: true})
}

func openSession[T any](link *child.Conn, message T) (*child.Conn, error) {
	session, theirs, err := child.Pair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	if err := child.Send(link, message, int(theirs.Fd())); err != nil {
		return nil, errors.Join(err, session.Close())
	}
	return session, nil
}

func (s *site) CopyIn(_ context.Context, id, hostPath, innerPath string) error {
	if _, err := os.Stat(hostPath); err != nil {
		return err
	}
	request := child.Request{Unpack: &child.Unpack{Destination: innerPath, Name: archive.NameOf(filepath.ToSlash(hostPath))}}
	return s.folder(id).transfer(request, func(stream *os.File) error { return archive.Pack(stream, hostPath) })
}

func (s *site) CopyOut(_ context.Context, id, innerPath, hostPath string) error {
	return s.folder(id).transfer(child.Request{Pack: innerPath}, func(stream *os.File) error {
		return archive.Unpack(stream, hostPath, archive.NameOf(innerPath), archive.InnerLinks)
	})
}

// transfer has the first process pack or unpack while this side does the other.
func (f folder) transfer(request child.Request, other func(stream *os.File) error) error {
	session, err := f.session()
	if err != nil {
		return err
	}
	defer session.Close()
	stream, theirs, err := child.Pair()
	if err != nil {
		return err
	}
	err = child.Send(session, request, int(theirs.Fd()))
	if theirs.Close(); err == nil {
		err = other(stream.File)
	}
	stream.Close()
	event, _, answerErr := child.Receive[child.Event](session)
	// Whichever side failed first makes the other fail for want of it.
	unread := errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET)
	switch {
	case event.Error != "" && (err == nil || unread || request.Pack != "" && !event.BrokenOff):
		return errors.New(event.Error)
	case event.Exited && unread: // it had all but the archive's padding
		return nil
	}
	return cmp.Or(err, answerErr)
}
