package docker

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sandform/sandform/internal/printable"
)

// splitFrames sorts a container's output into its two streams. Docker's own stdcopy takes a stream that is cut inside a frame for a whole one.
func splitFrames(stdout, stderr io.Writer, stream io.Reader) error {
	var header [8]byte // the stream's number, padding, and the length
	var complaint strings.Builder
	targets, buffer := []io.Writer{stdout, stdout, stderr, &complaint}, make([]byte, 32<<10)
	for {
		if _, err := io.ReadFull(stream, header[:]); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if int(header[0]) >= len(targets) {
			return fmt.Errorf("the engine sent output for a stream %d, which does not exist", header[0])
		}
		frame := &io.LimitedReader{R: stream, N: int64(binary.BigEndian.Uint32(header[4:]))}
		// Hiding ReadFrom keeps a file from making a buffer for each frame.
		switch _, err := io.CopyBuffer(struct{ io.Writer }{targets[header[0]]}, frame, buffer); {
		case err != nil:
			return err
		case frame.N > 0:
			return io.ErrUnexpectedEOF
		case complaint.Len() > 0:
			return fmt.Errorf("the engine broke off the output: %s", printable.Line(strings.TrimSpace(complaint.String())))
		}
	}
}
