//go:build linux && (amd64 || arm64)

package process

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandform/sandform/sandbox/process/child"
	"github.com/sandform/sandform/sandbox/veil"
	"github.com/sandform/sandform/schema"
)

// veilHiddenFiles has the folder of each hidden file served through a veil.
func (l *layout) veilHiddenFiles(hidden []string) {
	if len(hidden) == 0 {
		return
	}
	at, mounts := map[string]int{}, map[string]bool{}
	for i, m := range l.Mounts {
		info, err := os.Stat(m.Source)
		at[m.Target], mounts[m.Target] = i, m.Kind == child.Memory || err == nil && info.IsDir()
	}
	around := func(folder string) *child.Mount {
		for ; folder != "/"; folder = filepath.Dir(folder) {
			if mounts[folder] {
				return &l.Mounts[at[folder]]
			}
		}
		return &child.Mount{Kind: child.Memory}
	}
	hidden = slices.DeleteFunc(hidden, func(file string) bool { return around(file).Kind != child.Grant }) // under a tmpfs
	for folder, covered := range veil.Arrange(hidden, nil, mounts) {
		outer := around(folder)
		veiled := child.Mount{Kind: child.Veiled, Source: outer.Source + folder[len(outer.Target):], Target: folder, Writable: outer.Writable, Covered: covered}
		if l.Guard = append(l.Guard, folder); outer.Target == folder {
			*outer = veiled
		} else {
			l.Mounts = append(l.Mounts, veiled)
		}
	}
}

// watchVeils keeps the server of the latest start, which knows where the host moves hidden files after that has ended.
func (v *supervisor) watchVeils(server *veil.Server) {
	if server.Keep(); v.veils != nil {
		v.veils.Close()
	}
	v.veils = server
}

// restart is a start that nobody has asked for, so it must not show what the last one hid.
func (v *supervisor) restart() (*life, error) {
	if v.veils != nil {
		if err := v.veils.Astray(); err != nil {
			return nil, err
		}
	}
	return v.start()
}

// serveVeils serves a launch's veiled folders for as long as they are mounted, and returns the first process's socket.
func serveVeils(launch child.Launch, user schema.User, watch func(*veil.Server)) (*os.File, error) {
	link, theirs, err := child.Pair()
	if err != nil {
		return nil, err
	}
	var folders []veil.Folder
	var unopened error
	for _, m := range launch.Mounts {
		if m.Kind == child.Veiled {
			fd, err := child.OpenGrant(m.Source)
			if folders = append(folders, veil.Folder{Name: m.Source, Descriptor: fd, Covered: m.Covered}); err != nil {
				unopened = fmt.Errorf("granting %s: %w", m.Source, err)
			}
		}
	}
	uid, gid, _ := user.IDs()
	server, err := veil.Open(folders, uid, gid, func(reason error) { _ = child.Send(link, eventOf(reason)) })
	if err != nil {
		link.Close()
		theirs.Close()
		return nil, cmp.Or(unopened, err)
	}
	server.ShedsCapabilities = os.Geteuid() == 0
	if watch != nil {
		watch(server)
	}
	go func() {
		defer link.Close()
		defer server.Close()
		if _, device, err := child.Receive[child.Event](link); err == nil && len(device) == 1 {
			_ = server.Serve(device[0]) // the first process says that its mounts failed
		}
	}()
	return theirs, nil
}
