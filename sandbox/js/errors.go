package js

import (
	"encoding/json"
	"errors"
	"fmt"
)

// ErrLimit matches the error of every limit.
var ErrLimit = errors.New("a limit was reached")

// The error of each limit.
var (
	ErrStepLimit    error = limitError("metering")
	ErrMemoryLimit  error = limitError("memory")
	ErrStackLimit   error = limitError("stack")
	ErrMessageLimit error = limitError("message")
	ErrLogLimit     error = limitError("log")
)

var (
	// ErrIncomplete matches a syntax error that more source could mend. None of the script has run.
	ErrIncomplete = errors.New("the script is incomplete")
	// ErrHalted refuses the use of a sandbox whose guest was stopped in the middle of a call.
	ErrHalted = errors.New("the sandbox was halted")
	// ErrFault halts a guest whose heap makes no sense to the engine, as a forged snapshot's may not.
	ErrFault = errors.New("the JavaScript engine failed")
	// ErrClosed refuses the use of a closed sandbox.
	ErrClosed = errors.New("the sandbox is closed")
	// ErrBadSnapshot matches the error of a snapshot that is damaged, or is not one.
	ErrBadSnapshot = errors.New("the snapshot cannot be read")
	// ErrNoEngine matches the error of an engine that cannot be found or fetched.
	ErrNoEngine = errors.New("the JavaScript engine is missing")
)

type limitError string

func (e limitError) Error() string      { return string(e) + " limit reached" }
func (limitError) Is(target error) bool { return target == ErrLimit }

func exceeded(limit error, subject string, size, allowed int64) error {
	return fmt.Errorf("%w: %s %d bytes, and the limit is %d", limit, subject, size, allowed)
}

// GuestError is an exception that the guest did not catch. The sandbox can still be used.
// All its text is the guest's, and may hold control characters.
type GuestError struct {
	// Name is that of an Error, such as "TypeError". It is empty for any other value.
	Name string
	// Message is that of an Error, or else the thrown value as text.
	Message string
	// Stack has a line for each of the guest's frames.
	Stack string
	// Value is what was thrown, if it has a JSON form. That of an Error holds only what the guest added to it.
	Value json.RawMessage
	// Unhandled marks the rejection of a promise that was neither handled nor returned.
	Unhandled bool

	kind error
}

func (e *GuestError) Error() string {
	prefix := "uncaught "
	if e.Unhandled {
		prefix = "unhandled rejection: "
	}
	if e.Name == "" || e.Message == "" {
		return prefix + e.Name + e.Message
	}
	return prefix + e.Name + ": " + e.Message
}

// Unwrap returns ErrIncomplete or ErrStackLimit where the exception stands for one.
func (e *GuestError) Unwrap() error { return e.kind }
