package docker

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"
)

func impatientClient(t *testing.T, serve http.HandlerFunc) (web *http.Client, bounded *transport, base string) {
	server := httptest.NewServer(serve)
	t.Cleanup(server.Close)
	bounded = newTransport(server.Client().Transport, endpoint{host: "tcp://" + server.Listener.Addr().String()})
	bounded.quiet = 200 * time.Millisecond
	return &http.Client{Transport: bounded}, bounded, server.URL
}

func ask(t *testing.T, web *http.Client, method, url string, body io.Reader) error {
	request, _ := http.NewRequestWithContext(t.Context(), method, url, body)
	response, err := web.Do(request)
	if err == nil {
		defer response.Body.Close()
		_, err = io.Copy(io.Discard, response.Body)
	}
	return err
}

func requireUnreachable(t *testing.T, err error, how string) {
	t.Helper()
	if unreachable, is := errors.AsType[*UnreachableError](err); !is || !strings.Contains(unreachable.Error(), how) {
		t.Fatalf("got %v, not an engine that %s", err, how)
	}
}

func TestAHangEndsEveryWaitUntilTheEngineIsBack(t *testing.T) {
	t.Parallel()
	var hangs atomic.Bool
	web, _, base := impatientClient(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/events" {
			_ = http.NewResponseController(w).Flush()
			hangs.Store(true)
		}
		if hangs.Load() {
			<-r.Context().Done()
		}
	})
	requireUnreachable(t, ask(t, web, http.MethodGet, base+"/events", nil), "has not answered")
	hangs.Store(false)
	for deadline := time.Now().Add(time.Minute); ask(t, web, http.MethodGet, base+"/info", nil) != nil; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the engine is back, and still taken for hung")
		}
	}
}

func TestAStuckRequestEndsThoughPingsAreAnswered(t *testing.T) {
	t.Parallel()
	web, bounded, base := impatientClient(t, func(_ http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/start") {
			<-r.Context().Done()
		} else if r.URL.Path != "/_ping" {
			time.Sleep(1500 * time.Millisecond)
		}
	})
	bounded.brief = time.Second
	requireUnreachable(t, ask(t, web, http.MethodPost, base+"/containers/c/start", nil), "POST /containers/c/start")
	for _, slow := range []string{"/containers/c/stop?t=60", "/images/load"} {
		if err := ask(t, web, http.MethodPost, base+slow, nil); err != nil {
			t.Error(err)
		}
	}
}

func TestOnlyWhatIsHarmlessIsAskedAgain(t *testing.T) {
	var asked atomic.Int64
	web, _, base := impatientClient(t, func(_ http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); string(body) != "{}" || asked.Add(1)%2 == 1 {
			panic(http.ErrAbortHandler)
		}
	})
	if err := ask(t, web, http.MethodPost, base+"/volumes/create", strings.NewReader("{}")); err != nil {
		t.Error(err)
	}
	requireUnreachable(t, ask(t, web, http.MethodPost, base+"/containers/c/start", strings.NewReader("{}")), "broke the connection")
	unreadable := errors.New("a file of the context cannot be read")
	if err := ask(t, web, http.MethodPost, base+"/build", iotest.ErrReader(unreadable)); !errors.Is(err, unreadable) {
		t.Errorf("the engine was blamed: %v", err)
	}
}

func TestOutputThatIsCutIsNotTakenForWhole(t *testing.T) {
	const first, stream = 11, "\x01\x00\x00\x00\x00\x00\x00\x03out\x02\x00\x00\x00\x00\x00\x00\x03err"
	for length := range len(stream) + 1 {
		var stdout, stderr bytes.Buffer
		err := splitFrames(&stdout, &stderr, strings.NewReader(stream[:length]))
		if (err == nil) != (length%first == 0) || length == len(stream) && stdout.String()+"/"+stderr.String() != "out/err" {
			t.Errorf("%d bytes: %q, %q, %v", length, &stdout, &stderr, err)
		}
	}
	if err := splitFrames(io.Discard, io.Discard, strings.NewReader("\x03\x00\x00\x00\x00\x00\x00\x03why")); err == nil || !strings.HasSuffix(err.Error(), "why") {
		t.Errorf("the engine's complaint became %v", err)
	}
}

func TestATCPAddressGetsDockersPort(t *testing.T) {
	t.Setenv("DOCKER_HOST", "tcp://engine.test")
	for verify, want := range map[string]string{"": "tcp://engine.test:2375", "1": "tcp://engine.test:2376"} {
		t.Setenv("DOCKER_TLS_VERIFY", verify)
		if at, err := defaultEndpoint(); err != nil || at.host != want {
			t.Errorf("got %s, %v", at.host, err)
		}
	}
}
