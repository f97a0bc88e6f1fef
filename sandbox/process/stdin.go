//go:build linux && (amd64 || arm64)

package process

import (
	"io"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// isHostFile reports whether a stream is a regular file. Landlock does not restrict chmod, utime or setxattr,
// nor before its third version truncate, so whoever holds such a stream can do those, even if it is open only to read.
func isHostFile(stream io.Writer) bool {
	file, _ := stream.(*os.File)
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}

// lentInput passes a file on through a pipe, and leaves it positioned after what the command has read.
type lentInput struct {
	file, reader, writer *os.File
	start                int64
	sent                 chan int64
}

func lend(file *os.File) (*lentInput, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	start, _ := file.Seek(0, io.SeekCurrent)
	l := &lentInput{file, reader, writer, start, make(chan int64, 1)}
	go func() {
		sent, _ := io.Copy(struct{ io.Writer }{writer}, io.NewSectionReader(file, start, math.MaxInt64-start)) // a command need not read it all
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
