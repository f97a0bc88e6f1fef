//go:build linux && (amd64 || arm64)

package process

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandform/sandform/sandbox/process/child"
	"github.com/sandform/sandform/sandbox/process/veil"
	"github.com/sandform/sandform/schema"
)

// veilHiddenFiles takes the mount off each hidden file, and has the file's folder served through a veil instead.
func (l *layout) veilHiddenFiles() {
	masksFile := func(m child.Mount) bool { return m.Kind == child.Inner && m.Covers }
	if !slices.ContainsFunc(l.Mounts, masksFile) {
		return
	}
	slices.SortStableFunc(l.Mounts, func(a, b child.Mount) int { return depth(a.Target) - depth(b.Target) })
	at := map[string]int{}
	for i, m := range l.Mounts {
		at[m.Target] = i
	}
	around := func(target string) *child.Mount {
		for dir := filepath.Dir(target); dir != "/"; dir = filepath.Dir(dir) {
			if i, mounted := at[dir]; mounted {
				return &l.Mounts[i]
			}
		}
		return &child.Mount{Kind: child.Memory}
	}
	for _, m := range l.Mounts {
		outer, folder := around(m.Target), filepath.Dir(m.Target)
		if !masksFile(m) || outer.Kind != child.Grant {
			continue
		}
		veiled := child.Mount{
			Kind: child.Veiled, Source: outer.Source + folder[len(outer.Target):], Target: folder, Writable: outer.Writable, Covered: map[string]bool{},
		}
		if l.Guard = append(l.Guard, folder); outer.Target == folder {
			*outer = veiled
		} else {
			at[folder], l.Mounts = len(l.Mounts), append(l.Mounts, veiled)
		}
	}
	// Every mount point is covered, since a veil that failed to find one would lose the mount.
	unmounted := map[string]bool{}
	for _, m := range l.Mounts {
		if outer := around(m.Target); outer.Kind == child.Veiled {
			info, err := os.Stat(m.Source)
			outer.Covered[m.Target[len(outer.Target)+1:]] = m.Kind == child.Memory || err == nil && info.IsDir()
			unmounted[m.Target] = masksFile(m)
		}
	}
	l.Mounts = slices.DeleteFunc(l.Mounts, func(m child.Mount) bool { return unmounted[m.Target] })
	l.Guard = slices.DeleteFunc(l.Guard, func(target string) bool { return unmounted[target] })
}

// serveVeils serves a launch's veiled folders for as long as they are mounted, and returns the first process's socket.
func serveVeils(launch child.Launch, user schema.User) (*os.File, error) {
	var folders []veil.Folder
	for _, m := range launch.Mounts {
		if m.Kind == child.Veiled {
			folders = append(folders, veil.Folder{Source: m.Source, Covered: m.Covered})
		}
	}
	link, theirs, err := child.Pair()
	if err != nil {
		return nil, err
	}
	uid, gid, _ := user.IDs()
	server, err := veil.Open(folders, uid, gid, func(path string) {
		_ = child.Send(link, child.Event{Error: fmt.Sprintf("%q was moved out of its folder on the host, so the sandbox was ended", path)})
	})
	if err != nil {
		link.Close()
		theirs.Close()
		return nil, err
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
