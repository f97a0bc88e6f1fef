//go:build linux

package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"github.com/sandform/sandform/sandbox/learn/watch"
)

// recordingFile is in memory that every sandbox has. The command could spoil it, but it chooses what is recorded anyway.
const recordingFile = "/dev/shm/.sandform-recording"

type recorder struct{ watcher *watch.Watcher }

// launch starts a command from a thread of its own, which is watched with it.
func (r *recorder) launch(command, keep []string) (pid int, err error) {
	started := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		r.watcher, err = watch.Start(func() (err error) {
			pid, err = launch(command, keep)
			return err
		})
		close(started)
		select {} // the thread must not run anything else
	}()
	<-started
	if err == nil {
		program, _ := exec.LookPath(command[0]) // launch has found it
		if program, err := filepath.Abs(program); err == nil {
			r.watcher.Ran(program)
		}
	}
	return pid, err
}

func (r *recorder) save() {
	if r.watcher != nil {
		text, _ := json.Marshal(r.watcher.Finish())  // plain data
		_ = os.WriteFile(recordingFile, text, 0o600) // Sandform says that it is missing
	}
}
