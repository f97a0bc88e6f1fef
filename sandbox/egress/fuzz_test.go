//go:build linux

package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandform/sandform/internal/bounded"
)

// unanswered is a connection that keeps what it is sent, and never answers.
type unanswered struct {
	net.Conn
	sent bytes.Buffer
}

func (o *unanswered) Write(p []byte) (int, error) { return o.sent.Write(p) }
func (*unanswered) Read([]byte) (int, error)      { return 0, io.EOF }

// sending returns a connection on which a client has sent that much, and left.
func sending(t *testing.T, sent []byte) net.Conn {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	near, far := os.NewFile(uintptr(ends[0]), ""), os.NewFile(uintptr(ends[1]), "")
	connection, err := net.FileConn(near)
	_, writeErr := far.Write(sent)
	if err := errors.Join(err, writeErr, near.Close(), far.Close()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { connection.Close() })
	return connection
}

// FuzzServerNames has Go's own servers read what the inspector lets through. They must find no name that it refuses.
func FuzzServerNames(f *testing.F) {
	const refused = "no.test"
	for _, name := range []string{"ok.test", refused} {
		var greeting unanswered
		_ = tls.Client(&greeting, &tls.Config{ServerName: name, CurvePreferences: []tls.CurveID{tls.X25519}}).Handshake() // nobody answers
		f.Add(greeting.sent.Bytes())
		next := "GET http://" + name + "/ HTTP/1.1\r\nHost: ok.test\r\n\r\nGET / HTTP/1.1\r\nHost: " + name + ":80\r\n\r\n"
		f.Add([]byte("POST / HTTP/1.1\r\nHost: ok.test\r\nTransfer-Encoding: chunked\r\n\r\n1;a\r\nb\r\n0\r\nA: b\r\n\r\n" + next))
		f.Add([]byte("PUT / HTTP/1.0\r\nContent-Length: 2\r\n\r\nabGET / HTTP/1.1\r\nHost: " + name + "\r\n\r\n"))
	}
	f.Add([]byte("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x09\x01\x04\x00\x00\x00\x01\x41\x07ok.test"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		if len(sent) > 2*longestHead { // a socket would not hold it
			return
		}
		bounded.Check(t, len(sent))
		client, server := sending(t, sent), &unanswered{}
		i := &inspector{client: client, from: bufio.NewReader(client), to: server, claims: func(name string) error {
			if name == refused {
				return errors.New("refused")
			}
			return nil
		}}
		if i.run() == nil {
			_, _ = io.Copy(&server.sent, i.from)
		}
		passed := server.sent.Bytes()
		if !bytes.HasPrefix(sent, passed) {
			t.Fatalf("the server gets other bytes: %q", passed)
		}
		_ = tls.Server(&overheard{from: bytes.NewReader(passed)}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if hello.ServerName == refused {
				t.Error("a TLS server hears the name")
			}
			return nil, io.EOF
		}}).Handshake()
		for requests := bufio.NewReader(bytes.NewReader(passed)); ; {
			request, err := http.ReadRequest(requests)
			if err != nil || request.ProtoMajor != 1 {
				return
			}
			if hostOf(request.Host) == refused {
				t.Fatalf("an HTTP server hears the name in %q", passed)
			}
			if _, err := io.Copy(io.Discard, request.Body); err != nil {
				return
			}
		}
	})
}
