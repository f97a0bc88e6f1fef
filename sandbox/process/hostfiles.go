//go:build linux && (amd64 || arm64)

package process

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// isHostFile reports whether a stream is a regular file. Landlock does not restrict chmod, utime or setxattr,
// nor before its third version truncate, so whoever holds such a stream can do those, even if it is open only to read.
func isHostFile(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}

func sameHostFile(a, b *os.File) bool {
	first, _ := a.Stat()
	second, _ := b.Stat()
	return isHostFile(a) && os.SameFile(first, second)
}

// lentInput passes a file on through a pipe, and leaves it positioned after what the command has read.
type lentInput struct {
	file, reader, writer *os.File
	start                int64
	sent                 chan int64
	unreadable           error // set before sent
}

func lend(file *os.File) (*lentInput, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	start, _ := file.Seek(0, io.SeekCurrent)
	l := &lentInput{file, reader, writer, start, make(chan int64, 1), nil}
	go func() {
		sent, err := io.Copy(struct{ io.Writer }{writer}, io.NewSectionReader(file, start, math.MaxInt64-start)) // a command need not read it all
		if failed, _ := errors.AsType[*os.PathError](err); failed != nil && failed.Op == "read" {
			l.unreadable = fmt.Errorf("the command's input was cut short: %w", err)
		}
		writer.Close()
		l.sent <- sent
	}()
	return l, nil
}

func (l *lentInput) Close() error {
	defer l.reader.Close()
	l.writer.Close()
	sent := <-l.sent
	unread, _ := unix.IoctlGetInt(int(l.reader.Fd()), unix.TIOCINQ)
	_, err := l.file.Seek(l.start+max(sent-int64(unread), 0), io.SeekStart) // it can write to the pipe too
	return err
}
