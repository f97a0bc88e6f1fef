package site

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/js"
	"github.com/sandform/sandform/schema"
)

// timeoutError is a limit like the others, and a timeout like a command's.
type timeoutError schema.Duration

func (e timeoutError) Error() string {
	return fmt.Sprintf("time limit reached: the call took more than %s", schema.Duration(e))
}

func (timeoutError) Is(target error) bool {
	return target == js.ErrLimit || target == sandbox.ErrTimeout || target == context.DeadlineExceeded
}

// Explain adds the first frames of the guest's stack to the text of its exception.
func Explain(err error) error {
	const mostFrames = 10
	thrown, ok := errors.AsType[*js.GuestError](err)
	if !ok || thrown.Stack == "" {
		return err
	}
	frames := strings.SplitN(strings.TrimRight(thrown.Stack, "\n"), "\n", mostFrames+1)
	return fmt.Errorf("%w\n%s", err, strings.Join(frames[:min(len(frames), mostFrames)], "\n"))
}

// The exit codes of a call that failed.
const (
	exitThrown = 1
	exitLimit  = 124
)

// ExitCode returns 124 for a limit, 1 for a guest's exception, and 0 for what is not the guest's doing.
func ExitCode(err error) int {
	if errors.Is(err, js.ErrLimit) {
		return exitLimit
	}
	if _, thrown := errors.AsType[*js.GuestError](err); thrown {
		return exitThrown
	}
	return 0
}
