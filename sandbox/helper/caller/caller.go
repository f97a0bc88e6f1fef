// Package caller drives the helper in a sandbox, through any means of starting a process there.
package caller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/helper/archive"
	"github.com/sandform/sandform/sandbox/helper/wire"
)

// Process is a command line of the helper's, with its streams.
type Process struct {
	Args           []string
	Stdin          io.Reader // nil for none
	Stdout, Stderr io.Writer
	Terminal       *sandbox.Terminal // nil for pipes
}

// Helper runs a process in one sandbox and returns its exit code. When ctx ends it hangs up, which need not end the process.
type Helper func(ctx context.Context, process Process) (int, error)

// Failure is the exit code and the complaint of one of the helper's own commands.
type Failure struct {
	Code      int
	Complaint string
}

func (f Failure) Error() string {
	line, _, _ := strings.Cut(strings.TrimSpace(f.Complaint), "\n")
	return cmp.Or(printable.Line(strings.TrimPrefix(line, "sandform: ")), fmt.Sprintf("the helper in the sandbox exited with %d", f.Code))
}

// FirstBytes keeps the start of a stream of any length.
type FirstBytes []byte

func (b *FirstBytes) Write(p []byte) (int, error) {
	const most = 1024
	*b = append(*b, p[:min(len(p), most-len(*b))]...)
	return len(p), nil
}

// Run runs one of the helper's own commands.
func (h Helper) Run(ctx context.Context, args []string, stdin io.Reader, stdout io.Writer) error {
	var complaint FirstBytes
	code, err := h(ctx, Process{Args: args, Stdin: stdin, Stdout: stdout, Stderr: &complaint})
	if err == nil && code != 0 {
		return Failure{code, string(complaint)}
	}
	return err
}

// Answers reports whether the sandbox still runs.
func (h Helper) Answers(ctx context.Context) bool {
	return h.Run(ctx, []string{wire.Program, wire.Ready}, nil, io.Discard) == nil
}

// Read runs one of the helper's commands and has read take its output, which must show where it ends.
func (h Helper) Read(ctx context.Context, args []string, stdin io.Reader, read func(io.Reader) error) error {
	running, stop := context.WithCancel(ctx)
	defer stop()
	reader, writer := io.Pipe()
	ran := make(chan error, 1)
	go func() {
		err := h.Run(running, args, stdin, writer)
		ran <- err
		writer.CloseWithError(cmp.Or(err, io.ErrUnexpectedEOF))
	}()
	err := read(reader)
	defer reader.Close()
	select {
	case failure := <-ran: // it explains why the output ended early
		return cmp.Or(failure, err)
	default:
		return err
	}
}

// CopyIn copies a file or a folder into the sandbox, as the sandbox's user.
func (h Helper) CopyIn(ctx context.Context, hostPath, innerPath string) error {
	if _, err := os.Stat(hostPath); err != nil {
		return err
	}
	reader, writer := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := archive.Pack(writer, hostPath)
		writer.CloseWithError(err)
		packed <- err
	}()
	err := h.Run(ctx, wire.UnpackArgs(innerPath, archive.NameOf(filepath.ToSlash(hostPath))), reader, io.Discard)
	_ = reader.Close()
	if packErr := <-packed; packErr != nil && !errors.Is(packErr, io.ErrClosedPipe) {
		return packErr
	}
	return err
}

// CopyOut copies a file or a folder out of the sandbox, and trusts nothing that the sandbox sends.
func (h Helper) CopyOut(ctx context.Context, innerPath, hostPath string) error {
	return h.Read(ctx, wire.PackArgs(innerPath), nil, func(output io.Reader) error {
		return archive.Unpack(output, hostPath, archive.NameOf(innerPath), archive.InnerLinks)
	})
}
