package sandform

import (
	"github.com/sandform/sandform/sandbox/js"
	jssite "github.com/sandform/sandform/sandbox/js/site"
)

// PrintingHost answers no message, and gives show each message and each line of the log as text.
func PrintingHost(show func(text string)) ScriptHost { return jssite.Printing(show) }

// ScriptFailure returns the exit code for a call's error, and the error with the guest's stack. The code is 0 for what is not the guest's doing.
func ScriptFailure(err error) (code int, explained error) {
	return jssite.ExitCode(err), jssite.Explain(err)
}

// ReadSnapshot reads a heap from a file, for Script.Restore.
func ReadSnapshot(path string) (*js.Snapshot, error) { return jssite.ReadSnapshot(path) }

// WriteSnapshot replaces a private file with a heap, whole or not at all.
func WriteSnapshot(path string, heap *js.Snapshot) error { return jssite.WriteSnapshot(path, heap) }
