package docker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const briefRequest = 2 * time.Minute

// transport bounds every wait for the engine, and asks again where a reply is lost and asking twice is harmless.
type transport struct {
	pulse
	next http.RoundTripper
	// An engine that answers pings can still be stuck on one object. These are how long it may take to begin a reply.
	brief, bulky time.Duration
}

func newTransport(next http.RoundTripper, at endpoint) *transport {
	t := &transport{next: next, brief: briefRequest, bulky: time.Hour}
	t.host, t.quiet = at.host, 5*time.Second
	t.ping = func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodHead, at.base()+"/_ping", nil)
		if err != nil {
			return err
		}
		response, err := next.RoundTrip(request)
		if err != nil {
			return err
		}
		return response.Body.Close()
	}
	return t
}

// RoundTrip implements http.RoundTripper.
func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	const attempts = 3
	for attempt := 1; ; attempt++ {
		response, err := t.send(request)
		if attempt == attempts || !wasDropped(err) || !repeatable(request) {
			return response, err
		}
		if request = request.Clone(request.Context()); request.GetBody != nil {
			if request.Body, err = request.GetBody(); err != nil {
				return nil, err
			}
		}
	}
}

// repeatable leaves out a start, which would run a short job twice.
func repeatable(r *http.Request) bool {
	harmless := slices.ContainsFunc([]string{"/stop", "/update", "/volumes/create"}, func(end string) bool { return strings.HasSuffix(r.URL.Path, end) })
	return (harmless || r.Method != http.MethodPost && r.Method != http.MethodPut) && (r.Body == nil || r.Body == http.NoBody || r.GetBody != nil)
}

// patience is longer for what copies or deletes files, and for a sandbox's time to stop.
func (t *transport) patience(r *http.Request) time.Duration {
	if r.Method == http.MethodDelete || slices.Contains([]string{"archive", "build", "create", "export", "get", "load", "logs"}, path.Base(r.URL.Path)) {
		return t.bulky
	}
	seconds, _ := strconv.Atoi(r.URL.Query().Get("t"))
	return t.brief + time.Duration(max(seconds, 0))*time.Second
}

func (t *transport) send(request *http.Request) (*http.Response, error) {
	ctx, release := t.guard(request.Context())
	var unreadable atomic.Bool // the request's own body
	blame := func(err error) error {
		if unreachable, is := errors.AsType[*UnreachableError](context.Cause(ctx)); is {
			return unreachable
		} else if ctx.Err() != nil || unreadable.Load() {
			return err
		}
		return t.dropped()
	}
	guarded := request.WithContext(ctx)
	if request.Body != nil && request.Body != http.NoBody && request.GetBody == nil {
		guarded.Body = &heardBody{ReadCloser: request.Body, heard: &t.heard, failed: func(err error) error { unreadable.Store(true); return err }}
	}
	patience := t.patience(request)
	overdue := time.AfterFunc(patience, func() {
		release(&UnreachableError{Host: t.host, how: fmt.Sprintf("has not answered %s %s for %s", request.Method, request.URL.Path, patience)})
	})
	response, err := t.next.RoundTrip(guarded)
	if overdue.Stop(); err != nil {
		defer release(nil)
		return nil, blame(err)
	}
	t.heard.Store(true)
	response.Body = &heardBody{ReadCloser: response.Body, heard: &t.heard, failed: blame, closed: release}
	return response, nil
}

// heardBody takes each byte that moves for a sign of life.
type heardBody struct {
	io.ReadCloser
	heard  *atomic.Bool
	failed func(error) error
	closed context.CancelCauseFunc
}

func (b *heardBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if n > 0 {
		b.heard.Store(true)
	}
	if err != nil && err != io.EOF { //nolint:errorlint // only io.EOF itself is an end
		err = b.failed(err)
	}
	return n, err
}

func (b *heardBody) Close() error {
	if b.closed != nil {
		defer b.closed(nil)
	}
	return b.ReadCloser.Close()
}
