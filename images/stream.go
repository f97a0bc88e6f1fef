package images

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
)

const bufferSize = 128 << 10

// opener starts reading something that can be read many times.
type opener func() (io.ReadCloser, error)

func copyFrom(w io.Writer, open opener) error {
	source, err := open()
	if err != nil {
		return err
	}
	defer source.Close()
	_, err = io.Copy(w, source)
	return err
}

// spooled is a temporary file that has been written.
type spooled struct {
	*io.SectionReader
	file *os.File
}

func spool(write func(io.Writer) error) (*spooled, error) {
	file, err := os.CreateTemp("", "sandform-image-")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(file.Name()) // where an open file can go, a killed process leaves nothing behind
	done := &spooled{file: file}
	var size int64
	if err = buffered(file, write); err == nil {
		size, err = file.Seek(0, io.SeekCurrent)
	}
	if err != nil {
		_ = done.Close()
		return nil, err
	}
	done.SectionReader = io.NewSectionReader(file, 0, size)
	return done, nil
}

func (s *spooled) Close() error {
	defer os.Remove(s.file.Name()) // only Windows still has it
	return s.file.Close()
}

func buffered(w io.Writer, write func(io.Writer) error) error {
	buffer := bufio.NewWriterSize(w, bufferSize)
	if err := write(buffer); err != nil {
		return err
	}
	return buffer.Flush()
}

// feed streams what produce writes into consume. A failure to produce is the cause of whatever consume then says.
func feed(produce func(io.Writer) error, consume func(io.Reader) error) error {
	reader, writer := io.Pipe()
	produced := make(chan error, 1)
	go func() {
		err := buffered(writer, produce)
		writer.CloseWithError(err)
		produced <- err
	}()
	err := consume(reader)
	_ = reader.Close()
	if cause := <-produced; cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		return cause
	}
	return err
}

// interruptible ends a long local copy when its context does.
func interruptible(ctx context.Context, w io.Writer) io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
		return w.Write(p)
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
