// Package wire is what Sandform and its helper agree on: paths, command lines
// and messages. The helper is built from it, so it imports only the standard library.
//
// A sandbox keeps the helper that it was created with, so a change here must
// leave a newer Sandform able to talk to an older helper.
package wire

import (
	"slices"
	"strings"
)

// Where things are inside a sandbox.
const (
	Program = "/.sandform/helper"
	// LinkDir is shared by a sandbox, read-only, and its companions.
	LinkDir = "/.sandform/link"
	// Environment holds NAME=VALUE entries, each ended by a NUL, for every command in the sandbox.
	Environment = "/run/secrets/.environment"
)

// Init is the command line of a sandbox's first process.
type Init struct {
	StopSignal string   // as an image spells it; "" for SIGTERM
	Link       bool     // hand sockets to the gateway
	WayOut     bool     // and to the companion that is its way out
	Guard      []string // mount points that the sandbox must not outlive
	Veiled     bool     // have the warden hide files
	Command    []string // none idles
}

// Ready is the verb that only waits for the first process, as every other does before its work.
const Ready = "ready"

// Idle is the verb that does nothing until it is stopped.
const Idle = "idle"

// Waits reports whether nothing may run until the first process has met a companion.
func (i Init) Waits() bool { return i.Veiled || i.WayOut }

// Args returns the command line.
func (i Init) Args() []string {
	args := []string{Program, "init"}
	if i.StopSignal != "" {
		args = append(args, "-stop-signal="+i.StopSignal)
	}
	if i.Link {
		args = append(args, "-link")
	}
	if i.WayOut {
		args = append(args, "-way-out")
	}
	for _, path := range i.Guard {
		args = append(args, "-guard="+path)
	}
	if i.Veiled {
		args = append(args, "-veiled")
	}
	return append(append(args, "--"), i.Command...)
}

// ParseInit is the inverse of Init.Args.
func ParseInit(args []string) (parsed Init, ok bool) {
	end := slices.Index(args, "--")
	if end < 2 || args[0] != Program || args[1] != "init" {
		return Init{}, false
	}
	for _, arg := range args[2:end] {
		switch name, value, _ := strings.Cut(arg, "="); name {
		case "-stop-signal":
			parsed.StopSignal = value
		case "-link":
			parsed.Link = true
		case "-way-out":
			parsed.WayOut = true
		case "-guard":
			parsed.Guard = append(parsed.Guard, value)
		case "-veiled":
			parsed.Veiled = true
		default:
			return Init{}, false
		}
	}
	parsed.Command = args[end+1:]
	return parsed, true
}

// HealthArgs returns the command line that runs a health check with the
// sandbox's secrets, and ends it after timeout, which is spelled as in Go.
func HealthArgs(timeout string, command []string) []string {
	return append([]string{Program, "health", timeout}, command...)
}

// WardenArgs returns the command line of a warden, for a sandbox's UID:GID, its hidden files and its listed folders.
func WardenArgs(user string, hidden, listed []string) []string {
	return slices.Concat([]string{Program, user}, hidden, []string{"--"}, listed)
}

// GatewayArgs returns the command line of a gateway. Each forward is
// LISTEN:PORT/PROTOCOL: a port of the gateway's, and the sandbox's that it leads to.
func GatewayArgs(forwards []string) []string {
	return append([]string{Program, "gateway"}, forwards...)
}
