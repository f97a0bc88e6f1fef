package docker

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/sandform/sandform/sandbox/helper/archive"
	"github.com/sandform/sandform/sandbox/helper/wire"
)

// Copies go through the helper, because the engine's archive API cannot see a tmpfs and writes as root.

// CopyIn copies a file or a folder into a sandbox, as the sandbox's user.
func (e *Engine) CopyIn(ctx context.Context, id, hostPath, innerPath string) error {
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
	err := e.runHelper(ctx, id, wire.UnpackArgs(innerPath, archive.NameOf(filepath.ToSlash(hostPath))), reader, io.Discard)
	_ = reader.Close()
	if packErr := <-packed; packErr != nil && !errors.Is(packErr, io.ErrClosedPipe) {
		return packErr
	}
	return err
}

// CopyOut copies a file or a folder out of a sandbox, and trusts nothing that the sandbox sends.
func (e *Engine) CopyOut(ctx context.Context, id, innerPath, hostPath string) error {
	return e.readHelper(ctx, id, wire.PackArgs(innerPath), nil, func(output io.Reader) error {
		return archive.Unpack(output, hostPath, archive.NameOf(innerPath), archive.InnerLinks)
	})
}

// readHelper runs one of the helper's commands and has read take its output, which must show where it ends.
func (e *Engine) readHelper(ctx context.Context, id string, args []string, stdin io.Reader, read func(io.Reader) error) error {
	running, stop := context.WithCancel(ctx)
	defer stop()
	reader, writer := io.Pipe()
	ran := make(chan error, 1)
	go func() {
		err := e.runHelper(running, id, args, stdin, writer)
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
