package docker

import (
	"bytes"
	"testing"

	"github.com/sandform/sandform/sandbox"
)

func TestLogsFollowAndTail(t *testing.T) {
	t.Parallel()
	b := startBox(t, "echo one; echo oops >&2; usleep 500000; echo two")
	var stdout, stderr bytes.Buffer
	err := b.engine.Logs(t.Context(), b.id, sandbox.LogRequest{Follow: true, Tail: -1, Stdout: &stdout, Stderr: &stderr})
	if err != nil || stdout.String() != "one\ntwo\n" || stderr.String() != "oops\n" {
		t.Errorf("%v, stdout %q, stderr %q", err, &stdout, &stderr)
	}
	stdout.Reset()
	if err := b.engine.Logs(t.Context(), b.id, sandbox.LogRequest{Tail: 1, Stdout: &stdout}); err != nil || stdout.String() != "two\n" {
		t.Errorf("the last line: %v, %q", err, &stdout)
	}
}
