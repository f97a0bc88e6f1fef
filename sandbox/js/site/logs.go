package site

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/state/local"
)

// A log's lines are TIME TEXT. At largestLog it becomes the older log, in place of the one before.
const (
	logFile      = "log"
	olderLogFile = "log.1"
	largestLog   = 8 << 20
	timeFormat   = "2006-01-02T15:04:05.000000000Z "
)

// log takes the entries of one call. It drops what it cannot store, as a full disk is for the heap to report.
type log struct {
	folder folder
	file   *os.File
}

func (f folder) openLog() *log { return &log{folder: f} }

func (l *log) write(text string) {
	if l.file == nil {
		l.file, _ = os.OpenFile(l.folder.path(logFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	}
	now := time.Now().UTC().Format(timeFormat)
	_, _ = l.file.WriteString(now + strings.ReplaceAll(text, "\n", "\n"+now) + "\n")
	if size, _ := l.file.Seek(0, io.SeekCurrent); size > largestLog {
		l.close()
		_ = os.Rename(l.folder.path(logFile), l.folder.path(olderLogFile))
	}
}

func (l *log) close() {
	l.file.Close()
	l.file = nil
}

// beside returns a host whose guest's console.log also goes to the log.
func (l *log) beside(host Host) Host {
	store, pass := Printing(l.write).OnLog, host.OnLog
	host.OnLog = func(args []json.RawMessage) {
		if store(args); pass != nil {
			pass(args)
		}
	}
	return host
}

// Logs implements sandbox.Access. Following ends when the sandbox is removed.
func (s *Site) Logs(ctx context.Context, id string, request sandbox.LogRequest) error {
	reader := logReader{folder: s.folder(id)}
	for tail := request.Tail; ; tail = -1 {
		lines, err := reader.next()
		if err != nil {
			return err
		}
		if tail >= 0 {
			lines = lines[max(len(lines)-tail, 0):]
		}
		text := printable.Text(string(joinLines(lines, request.Timestamps))) // also for a pipe, as a call's log is
		if _, err := io.WriteString(request.Stdout, text); err != nil || !request.Follow || reader.folder.gone() {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func joinLines(lines [][]byte, timestamps bool) (text []byte) {
	for _, line := range lines {
		if !timestamps {
			_, line, _ = bytes.Cut(line, []byte(" "))
		}
		text = append(text, line...)
	}
	return text
}

// logReader keeps no file open, as on Windows that would stop a log from being renamed.
type logReader struct {
	folder folder
	// read has how much of each file has been returned, by the time of its first line, which a rename does not change.
	read map[string]int64
}

// next returns the whole lines that are new.
func (r *logReader) next() (lines [][]byte, err error) {
	if r.read == nil {
		r.read = map[string]int64{}
	}
	for _, name := range []string{olderLogFile, logFile} {
		text, err := r.rest(r.folder.path(name))
		if local.UnlessMissing(err) != nil {
			return nil, err
		}
		lines = slices.AppendSeq(lines, bytes.Lines(text))
	}
	return lines, nil
}

func (r *logReader) rest(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	first, err := io.ReadAll(io.LimitReader(file, int64(len(timeFormat))))
	if err != nil {
		return nil, err
	}
	if _, err := file.Seek(r.read[string(first)], io.SeekStart); err != nil || len(first) < len(timeFormat) {
		return nil, err
	}
	text, err := io.ReadAll(file)
	text = text[:bytes.LastIndexByte(text, '\n')+1]
	r.read[string(first)] += int64(len(text))
	return text, err
}

// withLastWords adds the end of the log to the failure of a sandbox that is about to be deleted with it.
func (f folder) withLastWords(failure error) error {
	const most, widest = 10, 300
	lines, _ := (&logReader{folder: f}).next() // the failure stands without them
	if len(lines) == 0 {
		return failure
	}
	var words strings.Builder
	for line := range strings.Lines(string(joinLines(lines[max(len(lines)-most, 0):], false))) {
		words.WriteString("\n  | " + printable.Line(line[:min(len(line)-1, widest)]))
	}
	return fmt.Errorf("%w\nIts last output:%s", failure, &words)
}
