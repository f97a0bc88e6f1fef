//go:build linux && (amd64 || arm64)

package process

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/egress"
	"github.com/sandform/sandform/sandbox/process/child"
	"github.com/sandform/sandform/sandbox/process/fork"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state/local"
)

func (s *site) Create(ctx context.Context, request sandbox.Request) (*sandbox.Object, error) {
	asked := stored{
		Version: storedVersion, Address: request.Address, Spec: request.Spec,
		Anchors: request.Anchors, Supersedes: request.Supersedes, Created: time.Now(),
	}
	object := &sandbox.Object{Address: request.Address, Name: request.Address.ObjectName(s.project), Spec: request.Spec}
	if request.Spec.Volume != nil {
		dir := s.volumeDir(request.Address)
		object.ID = object.Name
		return object, cmp.Or(os.MkdirAll(dir, 0o700), os.MkdirAll(filepath.Join(dir, "data"), 0o755), local.WriteJSON(filepath.Join(dir, "volume.json"), asked))
	}

	object.ID, object.Running, object.Starting = nonce(), true, true
	f := s.folder(object.ID)
	err := local.WriteJSON(f.path("sandbox.json"), asked)
	if err == nil {
		err = s.supervise(ctx, f, request)
	}
	if err != nil {
		return nil, errors.Join(err, f.remove())
	}
	return object, nil
}

// supervise starts a detached supervisor, and returns when it has started the sandbox. The secrets are only ever in its memory.
func (s *site) supervise(ctx context.Context, f folder, request sandbox.Request) error {
	spec := request.Spec.Sandbox
	for _, secret := range spec.Secrets {
		if _, known := request.Secrets[secret.Name]; !known {
			return fmt.Errorf("starting it again needs the value of the secret %s, which is not kept on disk", secret.Name)
		}
	}
	link, theirs, err := child.Pair()
	if err != nil {
		return err
	}
	defer link.Close()
	defer theirs.Close()
	alive, err := os.OpenFile(f.path("alive"), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer alive.Close()
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	if err := unix.Flock(int(alive.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	files := []*os.File{null, null, null, theirs, alive, null}

	image, workdir := "", request.Anchors.Dir
	if spec.Image != "" {
		if image, files[5], err = s.Root(ctx, spec.ImageID); err != nil {
			return err
		}
		defer files[5].Close()
		workdir = ""
	}
	// One with no rules may be given some later, but gets nothing of the host's now, and a mistake there must not stop it.
	setup, err := request.NewGatewaySetup()
	inside := &setup
	if !spec.HasWayOut() {
		inside = &egress.Setup{}
	} else if err != nil {
		return err
	}
	launch := s.launchOf(request, image, workdir, inside)
	if launch.WritableRoot {
		launch.Changes = string(f)
	}
	supervisor, err := os.StartProcess(fork.Self, []string{supervisorName, string(f)}, &os.ProcAttr{
		Dir: "/", Env: []string{"GOMAXPROCS=1", "GOGC=50", fork.RaceOptions()}, Files: files, Sys: &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		return err
	}
	go supervisor.Wait() //nolint:errcheck // it is only reaped, should this program outlive it
	theirs.Close()
	return exchange(link, charge{launch, setup.Outside()})
}

// exchange sends a message, and returns the error that the answer holds.
func exchange[T any](c *child.Conn, message T) error {
	if err := child.Send(c, message); err != nil {
		return err
	}
	event, _, err := child.Receive[child.Event](c)
	if err == nil && event.Error != "" {
		return errors.New(event.Error)
	}
	return err
}

// order has the sandbox's supervisor do something. With none, there is nothing to stop.
func (f folder) order(what order) error {
	patience := time.Minute
	if asked, err := f.load(); err == nil {
		patience += time.Duration(asked.Spec.Sandbox.StopTimeout)
	}
	// One that has only just started is not listening yet, and one that is ending no longer is.
	for deadline := time.Now().Add(patience); f.supervised(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return errors.New("its supervisor does not answer")
		}
		control, err := f.dial(controlSocket)
		if err != nil {
			continue
		}
		_ = control.SetDeadline(deadline) // it is an open socket
		wake(control)
		err = exchange(control, what)
		control.Close()
		if what != quit {
			return err
		}
	}
	if what == start {
		return errors.New("its supervisor has ended; apply again")
	}
	return nil
}

// wake continues a supervisor that somebody has stopped. The kernel names it, as the owner of a live socket.
func wake(control *child.Conn) {
	if raw, err := control.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil && peer.Pid > 0 {
				_ = unix.Kill(int(peer.Pid), unix.SIGCONT)
			}
		})
	}
}

// edit changes what is stored of the sandbox.
func (f folder) edit(change func(*schema.Sandbox)) (stored, error) {
	asked, err := f.load()
	if err != nil {
		return asked, err
	}
	change(asked.Spec.Sandbox)
	return asked, local.WriteJSON(f.path("sandbox.json"), asked)
}

func (s *site) Update(ctx context.Context, object *sandbox.Object, request sandbox.Request) error {
	f, want := s.folder(object.ID), request.Spec.Sandbox
	asked, err := f.edit(func(spec *schema.Sandbox) {
		spec.Name, spec.Restart, spec.Limits, spec.Audit = want.Name, want.Restart, want.Limits, want.Audit
		sandbox.SetRules(&spec.Network, sandbox.RulesOf(want.Network))
	})
	if err == nil && object.Running {
		err = f.order(reload)
	}
	if err != nil {
		return err
	}
	keepsRunning := want.Restart != schema.RestartNo && want.Restart != schema.RestartOnFailure
	switch fine := object.Spec.Sandbox.Status == schema.StatusOK; {
	case want.Status != schema.StatusOK:
		return f.order(quit)
	case fine && object.Running:
		now, _ := f.status()
		if err := now.Limiter.write(f.cgroup(), want.Limits); err != nil {
			return fmt.Errorf("its limits could not be changed, perhaps as it uses more; -replace starts it afresh (%w)", err)
		}
		return nil
	case fine && !keepsRunning:
		return nil
	}
	object.Starting = true
	if f.supervised() && f.order(stop) == nil && f.order(start) == nil { // it still has the secrets
		return nil
	}
	request.Spec, request.Anchors = asked.Spec, asked.Anchors
	return cmp.Or(f.order(quit), s.supervise(ctx, f, request))
}

func (s *site) SetAside(_ context.Context, object *sandbox.Object) error {
	f := s.folder(object.ID)
	if _, err := f.edit(func(spec *schema.Sandbox) { spec.Name = object.Address.ObjectName(s.project) + asideSuffix }); err != nil {
		return err
	}
	return f.order(stop)
}

func (s *site) Restore(_ context.Context, object *sandbox.Object) error {
	f := s.folder(object.ID)
	_, err := f.edit(func(spec *schema.Sandbox) { spec.Name = object.Address.ObjectName(s.project) })
	if err != nil || !object.Running && !f.supervised() {
		return err
	}
	return f.order(start)
}

func (s *site) Remove(_ context.Context, object *sandbox.Object) error {
	if object.Spec.Volume == nil {
		return s.folder(object.ID).remove()
	}
	dir := s.volumeDir(object.Address)
	using := volumeLock(dir)
	defer using.Close()
	if free, err := using.TryLock(); err == nil && !free {
		return errVolumeInUse
	}
	doomed := filepath.Join(s.dir, "removed-"+nonce()) // so that a kill cannot leave half a volume
	return cmp.Or(local.UnlessMissing(os.Rename(dir, doomed)), removeTree(doomed))
}

var errVolumeInUse = errors.New("a run is using the volume; end it first")

// Move renames the data alone. Until then the new folder is no volume, and afterwards the old one is none.
func (s *site) Move(_ context.Context, object *sandbox.Object, request sandbox.Request) (*sandbox.Object, error) {
	from, to := s.volumeDir(object.Address), s.volumeDir(request.Address)
	using := volumeLock(from)
	defer using.Close()
	if free, err := using.TryLock(); err == nil && !free {
		return nil, errVolumeInUse
	}
	err := local.WriteJSON(filepath.Join(to, "volume.json"), stored{Version: storedVersion, Address: request.Address, Spec: request.Spec, Created: time.Now()})
	if err == nil && from != to {
		err = os.Rename(filepath.Join(from, "data"), filepath.Join(to, "data"))
	}
	if err == nil && from != to {
		err = os.RemoveAll(from)
	}
	if err != nil {
		return nil, err
	}
	return volumeObject(to)
}

// volumeLock is shared by the runs that have a volume mounted.
func volumeLock(dir string) *flock.Flock { return flock.New(dir, flock.SetFlag(os.O_RDONLY)) }

func (f folder) remove() error {
	if err := f.order(quit); err != nil {
		return err
	}
	now, _ := f.status()
	now.Limiter.remove(f.cgroup())
	return cmp.Or(local.UnlessMissing(os.Remove(f.path("sandbox.json"))), removeTree(string(f)))
}

// removeTree also removes the folders that a sandbox has made unwritable.
func removeTree(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	_ = fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = root.Chmod(path, 0o700) // the removal says if this failed
		}
		return nil
	})
	return os.RemoveAll(dir)
}

func (s *site) Sweep(context.Context) error {
	sandboxes, err := s.List("sandboxes", "")
	for _, dir := range sandboxes {
		if _, missing := os.Stat(folder(dir).path("sandbox.json")); errors.Is(missing, fs.ErrNotExist) {
			err = errors.Join(err, folder(dir).remove())
		}
	}
	s.Tidy()
	removed, _ := s.List("", "removed-")
	unwritten, _ := s.List("", ".tmp-")
	for _, path := range slices.Concat(removed, unwritten) {
		err = errors.Join(err, removeTree(path))
	}
	for _, dir := range []string{"sandboxes", "volumes", ""} {
		_ = unix.Rmdir(filepath.Join(s.dir, dir)) // if it is empty
	}
	return err
}
