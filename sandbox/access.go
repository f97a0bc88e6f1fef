package sandbox

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/sandform/sandform/sandbox/egress"
	"github.com/sandform/sandform/sandbox/learn/watch"
)

// Access lets a user into a sandbox, which is named by its object's ID.
type Access interface {
	// Exec runs a command with the sandbox's user, environment and secrets, and
	// returns its exit code. At the timeout it returns ErrTimeout. Then, and when
	// ctx ends, the command and all that it started are ended.
	Exec(ctx context.Context, id string, command Command) (int, error)
	// Logs writes what the sandbox has printed.
	Logs(ctx context.Context, id string, request LogRequest) error
	// NetworkLog returns what the sandbox has tried to reach, if it has a way out.
	NetworkLog(ctx context.Context, id string) ([]egress.Entry, error)
	// CopyIn and CopyOut copy a file or a folder as cp -R does: into the
	// destination if that is a folder, else under its name. CopyOut writes
	// nothing outside the destination, whatever the sandbox sends.
	CopyIn(ctx context.Context, id, hostPath, innerPath string) error
	CopyOut(ctx context.Context, id, innerPath, hostPath string) error
}

// ErrTimeout means that a command was ended for taking too long.
var ErrTimeout = errors.New("the command ran out of time and was ended")

// Command is one run of a program in a sandbox.
type Command struct {
	Args    []string
	Env     []string      // NAME=VALUE, on top of the sandbox's
	Workdir string        // "" for the sandbox's
	Timeout time.Duration // 0 for none

	Stdin          io.Reader // nil for none
	Stdout, Stderr io.Writer
	Terminal       *Terminal        // nil for pipes
	Signals        <-chan os.Signal // passed on to the command
	// Tried, if set, is given the network log at the end of a Run.
	Tried func([]egress.Entry)
	// Watched, if set, has a Run watched, and is given what it did.
	Watched func(*watch.Recording)
}

// Terminal asks for a pseudo-terminal.
type Terminal struct {
	Size    Size
	Resized <-chan Size
	// Suspend, if set, is called when the command of a Run is stopped, as by Ctrl-Z. It goes on when that returns.
	Suspend func()
	// OwnStderr keeps standard error off the terminal, where the runtime can.
	OwnStderr bool
}

// Size is a terminal's size in characters.
type Size struct{ Rows, Columns int }

// LogRequest selects log lines and says where they go.
type LogRequest struct {
	Follow         bool
	Tail           int // negative for all
	Timestamps     bool
	Stdout, Stderr io.Writer
}
