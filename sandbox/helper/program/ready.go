//go:build linux

package main

import (
	"os"
	"strings"
	"time"

	"github.com/sandform/sandform/sandbox/helper/wire"
)

// The engine runs an exec as soon as the first process has started, which may be before that has met its companions.
// It says so by its name, which is the one thing that it can change and that everybody can read.
const readyName = "sandform"

func announceReady(request wire.Init) error {
	if !request.Waits() {
		return nil
	}
	return os.WriteFile("/proc/1/task/1/comm", []byte(readyName), 0)
}

// awaitReady needs no deadline: the first process either gets ready or ends the sandbox.
func awaitReady() error {
	line, _ := os.ReadFile("/proc/1/cmdline")
	for first, _ := wire.ParseInit(strings.Split(string(line), "\x00")); first.Waits(); time.Sleep(time.Millisecond) {
		if name, _ := os.ReadFile("/proc/1/comm"); string(name) == readyName+"\n" {
			return reenter()
		}
	}
	return nil
}
