//go:build linux && (amd64 || arm64)

package process

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandform/sandform/sandbox/process/child"
	"github.com/sandform/sandform/sandbox/process/fork"
	"github.com/sandform/sandform/sandbox/veil"
	"github.com/sandform/sandform/schema"
)

func nonce() string { return strings.ToLower(rand.Text()[:12]) }

// first is a running first process.
type first struct {
	PID     int
	Link    *child.Conn
	limiter limiter
	cgroup  string
	// watch, if set, is given the server of its veils, if it has any, before that can be closed.
	watch func(*veil.Server)
}

// spawn starts a first process, in whose namespace this process's user is the given one.
func spawn(user schema.User) (*first, error) {
	process, err := fork.Take()
	if err != nil {
		return nil, cmp.Or(withheldNamespaces(),
			fmt.Errorf("the kernel refuses a new user namespace (%w); inside a container, its seccomp profile must allow one", err))
	}
	f := &first{PID: process.PID, Link: child.NewConn(process.Socket)}
	uid, gid, _ := user.IDs()
	write := func(name, text string) error {
		return os.WriteFile(fmt.Sprintf("/proc/%d/%s", f.PID, name), []byte(text), 0)
	}
	users, groups := fmt.Sprintln(uid, os.Geteuid(), 1), fmt.Sprintln(gid, os.Getegid(), 1)
	if err := cmp.Or(write("uid_map", users), write("setgroups", "deny"), write("gid_map", groups)); err != nil {
		f.end()
		return nil, cmp.Or(withheldNamespaces(), fmt.Errorf("giving the sandbox its user: %w", err))
	}
	return f, nil
}

// launch sends the launch, with the limits. listener is -1 unless the launch listens.
func (f *first) launch(launch child.Launch, l limiter, cgroup string, spec *schema.Sandbox, listener int) (err error) {
	var descriptors []int
	limits := spec.Limits
	if launch.Cgroups, descriptors, err = l.create(cgroup, limits); err != nil {
		return err
	}
	defer child.CloseAll(descriptors)
	f.limiter, f.cgroup = l, cgroup
	if launch.Rlimits = l.rlimits(limits); l.enforcer(memory) == byRlimit {
		launch.MemorySize = int64(limits.Memory)
	}
	if launch.HasVeil() {
		theirs, err := serveVeils(launch, spec.User, f.watch)
		if err != nil {
			return err
		}
		defer theirs.Close()
		descriptors = append([]int{int(theirs.Fd())}, descriptors...)
	}
	if launch.Listens = listener >= 0; launch.Listens {
		descriptors = append([]int{listener}, descriptors...)
	}
	return child.Send(f.Link, launch, descriptors...)
}

// end closes the link, which ends the sandbox, and waits until it has.
func (f *first) end() {
	f.Link.Close()
	_, err := unix.Wait4(f.PID, nil, 0, nil)
	for errors.Is(err, unix.EINTR) {
		_, err = unix.Wait4(f.PID, nil, 0, nil)
	}
	f.limiter.remove(f.cgroup)
}

// withheldNamespaces returns the setting that keeps this user from using user namespaces, with its remedy.
func withheldNamespaces() error { return withheldBy(os.DirFS("/proc"), os.Geteuid() == 0) }
