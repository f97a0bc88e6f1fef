package wire

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Exit codes of the helper's own.
const (
	ExitTimeout     = 124
	ExitFailure     = 125
	ExitCannotStart = 126
	ExitNotFound    = 127
	// ExitNoSuchExec is how signal and end say that the exec has not started yet, or is over.
	ExitNoSuchExec = 3
)

// Recording is the verb that prints what a watched exec did.
const Recording = "recording"

// Exec is the command line that supervises one command.
type Exec struct {
	Token         string        // names this exec to SignalArgs and EndArgs
	Timeout       time.Duration // 0 for none
	Workdir       string        // "" for the sandbox's
	Env           []string      // NAME=VALUE, for a runtime that cannot set them itself
	Keep          []string      // variables that Environment must not replace
	Rows, Columns int           // the terminal's size, which the engine sets too late for a quick command
	Suspends      bool          // when the command is stopped, write StopMark and leave it so
	Watch         bool          // leave a recording for the verb Recording
	Command       []string
}

// Args returns the command line.
func (e Exec) Args() []string {
	args := []string{Program, "exec", e.Token}
	if e.Timeout > 0 {
		args = append(args, "-timeout="+e.Timeout.String())
	}
	if e.Workdir != "" {
		args = append(args, "-workdir="+e.Workdir)
	}
	if e.Rows > 0 && e.Columns > 0 {
		args = append(args, fmt.Sprintf("-size=%dx%d", e.Rows, e.Columns))
	}
	if e.Suspends {
		args = append(args, "-suspends")
	}
	if e.Watch {
		args = append(args, "-watch")
	}
	for _, entry := range e.Env {
		args = append(args, "-env="+entry)
	}
	for _, name := range e.Keep {
		args = append(args, "-keep="+name)
	}
	return append(append(args, "--"), e.Command...)
}

// ParseExec is the inverse of Exec.Args.
func ParseExec(args []string) (parsed Exec, ok bool) {
	end := slices.Index(args, "--")
	if end < 3 || end == len(args)-1 || args[0] != Program || args[1] != "exec" {
		return Exec{}, false
	}
	parsed = Exec{Token: args[2], Command: args[end+1:]}
	for _, arg := range args[3:end] {
		var err error
		switch name, value, _ := strings.Cut(arg, "="); name {
		case "-timeout":
			parsed.Timeout, err = time.ParseDuration(value)
		case "-workdir":
			parsed.Workdir = value
		case "-size":
			_, err = fmt.Sscanf(value, "%dx%d", &parsed.Rows, &parsed.Columns)
		case "-watch":
			parsed.Watch = true
		case "-suspends":
			parsed.Suspends = true
		case "-env":
			parsed.Env = append(parsed.Env, value)
		case "-keep":
			parsed.Keep = append(parsed.Keep, value)
		default:
			return Exec{}, false
		}
		if err != nil {
			return Exec{}, false
		}
	}
	return parsed, true
}

// TimeoutMark is what the helper writes to standard error before it exits with
// ExitTimeout, which a command may also do by itself. Its first byte occurs in it once.
func (e Exec) TimeoutMark() string { return "\x00" + e.Token }

// StopMark is what the helper writes to standard error, with Suspends, when the command is stopped.
func (e Exec) StopMark() string { return "\x01" + e.Token }

// SignalArgs returns the command line that sends a Linux signal to an exec's command.
func SignalArgs(token string, signal int) []string {
	return []string{Program, "signal", token, strconv.Itoa(signal)}
}

// EndArgs returns the command line that kills an exec and all that it started.
func EndArgs(token string) []string { return []string{Program, "end", token} }

// ScanArgs returns the command line that reads a scan.Request and prints its findings.
func ScanArgs() []string { return []string{Program, "scan"} }

// PackArgs returns the command line that prints a file or a folder as an archive.
func PackArgs(path string) []string { return []string{Program, "pack", path} }

// UnpackArgs returns the command line that reads an archive into destination, or under name in it if it is a folder.
func UnpackArgs(destination, name string) []string {
	return []string{Program, "unpack", destination, name}
}
