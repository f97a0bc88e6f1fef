//go:build linux && (amd64 || arm64)

package process

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/state/local"
)

// A log's lines are TIME STREAM TEXT. STREAM is o or e, in upper case where the line goes on in the next.
const (
	largestLog  = 10 << 20
	longestLine = 16 << 10
	timeFormat  = "2006-01-02T15:04:05.000000000Z"
)

// logFiles are from the oldest to the one being written.
var logFiles = []string{"log.2", "log.1", "log"}

type logWriter struct {
	folder folder
	mutex  sync.Mutex
	file   *os.File
	size   int64
}

func openLog(f folder) (*logWriter, error) {
	w := &logWriter{folder: f}
	return w, w.open()
}

func (w *logWriter) open() (err error) {
	if w.file, err = os.OpenFile(w.folder.path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err == nil {
		w.size, err = w.file.Seek(0, io.SeekEnd)
	}
	return err
}

// write drops what it cannot store, as a full disk must not stop the sandbox.
func (w *logWriter) write(lines []byte) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.size+int64(len(lines)) > largestLog {
		w.file.Close()
		for i, name := range logFiles[1:] {
			_ = os.Rename(w.folder.path(name), w.folder.path(logFiles[i]))
		}
		_ = w.open()
	}
	written, _ := w.file.Write(lines)
	w.size += int64(written)
}

func (w *logWriter) complain(err error) {
	fmt.Fprintln(w.stream(true), "sandform:", err)
}

func (w *logWriter) stream(isError bool) io.Writer {
	if isError {
		return &logStream{log: w, name: 'e'}
	}
	return &logStream{log: w, name: 'o'}
}

type logStream struct {
	log  *logWriter
	name byte
}

func (s *logStream) Write(p []byte) (int, error) {
	now := time.Now().UTC().AppendFormat(nil, timeFormat)
	var lines []byte
	for line := range bytes.Lines(p) {
		for piece := range slices.Chunk(line, longestLine) {
			text, whole := bytes.CutSuffix(piece, []byte("\n"))
			name := s.name
			if !whole {
				name -= 'a' - 'A'
			}
			lines = append(append(append(append(lines, now...), ' ', name, ' '), text...), '\n')
		}
	}
	s.log.write(lines)
	return len(p), nil
}

func (s *site) Logs(ctx context.Context, id string, request sandbox.LogRequest) error {
	f := s.folder(id)
	var files []*os.File
	for _, name := range logFiles { // all at once, so that a rotation meanwhile loses nothing
		if file, err := os.Open(f.path(name)); err == nil {
			defer file.Close()
			files = append(files, file)
		}
	}
	reader := &logReader{request: request, tail: request.Tail}
	for _, file := range files {
		if err := reader.read(file); err != nil {
			return err
		}
	}
	if err := reader.flush(); err != nil || !request.Follow || len(files) == 0 {
		return err
	}
	return reader.follow(ctx, f, files[len(files)-1])
}

type logReader struct {
	request sandbox.LogRequest
	tail    int // negative once lines are printed as they come
	held    [][]byte
	partial []byte
	midLine [2]bool
}

func (r *logReader) read(file *os.File) error {
	for lines := bufio.NewReader(file); ; {
		line, err := lines.ReadBytes('\n')
		if r.partial = append(r.partial, line...); err != nil {
			return nil // the rest of the line is still to be written
		}
		line, r.partial = r.partial, nil
		if r.tail >= 0 {
			r.held = append(r.held, line)
			r.held = r.held[max(len(r.held)-r.tail, 0):]
		} else if err := r.print(line); err != nil {
			return err
		}
	}
}

func (r *logReader) flush() (err error) {
	for _, line := range r.held {
		if err = r.print(line); err != nil {
			break
		}
	}
	r.held, r.tail = nil, -1
	return err
}

func (r *logReader) print(line []byte) error {
	const nameAt = len(timeFormat) + 1
	if len(line) < nameAt+3 {
		return nil
	}
	name, text := line[nameAt], line[nameAt+2:]
	to, midLine := r.request.Stdout, &r.midLine[0]
	if name == 'e' || name == 'E' {
		to, midLine = r.request.Stderr, &r.midLine[1]
	}
	if r.request.Timestamps && !*midLine {
		text = slices.Concat(line[:nameAt], text)
	}
	if *midLine = name == 'O' || name == 'E'; *midLine {
		text = text[:len(text)-1]
	}
	_, err := to.Write(text)
	return err
}

// follow goes on until the supervisor ends.
func (r *logReader) follow(ctx context.Context, f folder, file *os.File) error {
	for {
		going := f.supervised()
		open, err := file.Stat()
		latest, _ := os.Stat(f.path("log"))
		if err != nil {
			return err
		}
		if err := r.read(file); err != nil {
			return err
		}
		if latest != nil && !os.SameFile(open, latest) {
			file.Close()
			if file, err = os.Open(f.path("log")); err != nil {
				return local.UnlessMissing(err)
			}
			continue
		}
		if !going {
			return file.Close()
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(50 * time.Millisecond):
		}
	}
}
