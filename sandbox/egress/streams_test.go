//go:build linux

package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/http/httptest"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// tape is a connection that reads its pieces one at a time, and keeps what is written.
type tape struct {
	net.Conn
	pieces  io.Reader
	written bytes.Buffer
}

func (t *tape) Read(p []byte) (int, error)  { return t.pieces.Read(p) }
func (t *tape) Write(p []byte) (int, error) { return t.written.Write(p) }

func cut(t *rapid.T, text string) (pieces []string) {
	for text != "" {
		size := min(rapid.IntRange(1, 40).Draw(t, "size"), len(text))
		pieces, text = append(pieces, text[:size]), text[size:]
	}
	return pieces
}

// inspect returns what the server gets of a client's stream, where only a.test may be asked for.
func inspect(pieces ...string) (passed string, refused bool) {
	var readers []io.Reader
	for _, piece := range pieces {
		readers = append(readers, strings.NewReader(piece))
	}
	client, server := &tape{pieces: io.MultiReader(readers...)}, &tape{}
	from := bufio.NewReader(client)
	err := (&inspector{client: client, from: from, to: server, claims: func(name string) error {
		return new(policy).judgeServerName(target{name: "a.test"}, name)
	}}).run()
	if err == nil {
		err = forward(server, from, client, untilEnd)
	}
	_, refused = errors.AsType[*refusal](err)
	return server.written.String(), refused
}

func greeting(name string) string {
	wire := &tape{pieces: strings.NewReader("")}
	_ = tls.Client(wire, &tls.Config{ServerName: name, CurvePreferences: []tls.CurveID{tls.X25519}}).Handshake() // nobody answers
	return wire.written.String()
}

func TestHoweverAStreamIsCutItPassesWholeOrIsRefused(t *testing.T) {
	good := []string{
		"GET / HTTP/1.1\r\nHost: A.test.:80\r\n\r\n", "\r\nGET http://a.test/x HTTP/1.0\n\n",
		"POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 32\r\n\r\nGET / HTTP/1.1\r\nHost: b.test\r\n\r\n",
		"PUT / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n3;x\r\nabc\r\n0\r\nTrailer: yes\r\n\r\n",
	}
	endings := []string{"", greeting("a.test"), "\x81\x02hi", "get http://b.test/key\r\n", "SSH-2.0-client\r\n"}
	bad := []string{
		"GET / HTTP/1.1\r\nHost: b.test\r\n\r\n", "GET / HTTP/1.1\r\nHost: a.test\r\nhost: b.test\r\n\r\n", "GET / HTTP/1.1\r\nHost : b.test\r\n\r\n",
		"GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n", "CONNECT b.test:443 HTTP/1.1\r\n\r\n", "GET http://b.test/\r\n",
		"POST / HTTP/1.1\r\nContent-Length: 0\r\nTransfer-Encoding: chunked\r\n\r\n", "GET / HTTP/1.1\r\nX: y\rHost: b.test\r\n\r\n",
		greeting("b.test"), "\x15\x03\x03\x00\x02\x01\x5a" + greeting("b.test"), "\x16\x02" + greeting("b.test")[2:],
	}
	rapid.Check(t, func(t *rapid.T) {
		start := strings.Join(rapid.SliceOfN(rapid.SampledFrom(good), 0, 3).Draw(t, "requests"), "")
		whole := start + rapid.SampledFrom(endings).Draw(t, "ending")
		if passed, refused := inspect(cut(t, whole)...); passed != whole || refused {
			t.Fatalf("%q became %q; refused is %v", whole, passed, refused)
		}
		for _, ending := range bad {
			// A first line may have gone ahead, but never its end.
			if passed, refused := inspect(cut(t, start+ending)...); !refused || strings.ContainsAny(strings.TrimPrefix(passed, start), "\n\x16") {
				t.Fatalf("%q became %q; refused is %v", start+ending, passed, refused)
			}
		}
	})
}

func TestAMessageThatStartsWithItsLengthIsNotTakenForTLS(t *testing.T) {
	for length := range uint32(2000) {
		mongo := string(binary.LittleEndian.AppendUint32(nil, length)) + "\x07\x00\x00\x00\x00\x00\x00\x00\xd4\x07\x00\x00"
		mysql := string(binary.LittleEndian.AppendUint32(nil, length|1<<24)) + "\x85\xa6\xff\x01\x00\x00\x00\x01"
		for _, message := range []string{mongo, mysql} {
			if passed, refused := inspect(message); passed != message || refused {
				t.Errorf("%q became %q; refused is %v", message, passed, refused)
			}
		}
	}
}

func TestAnAnswerKeepsItsLengthAndLosesItsSecrets(t *testing.T) {
	const secret = "abababab-0123456789"
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{secret, "ab", "abababab-01", "x", "\n"})).Draw(t, "parts"), "")
		recorder := httptest.NewRecorder()
		masked := newMasker(recorder, []string{secret})
		for _, piece := range cut(t, text) {
			_, _ = masked.Write([]byte(piece))
		}
		masked.finish()
		got, want := recorder.Body.String(), strings.ReplaceAll(text, secret, strings.Repeat("*", len(secret)))
		if len(got) != len(want) || strings.Contains(got, secret[:shortestSecret+4]) {
			t.Fatalf("%q became %q", text, got)
		}
		for i := range got { // the first few bytes of a secret may have gone ahead, and nothing else may change
			if got[i] != want[i] && got[i] != text[i] {
				t.Fatalf("%q became %q", text, got)
			}
		}
	})
}
