//go:build linux

package egress

import (
	"bufio"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"time"
)

// serverFirst is how long a client that may need the proxy has to speak, before the server is taken to speak first.
const serverFirst = 300 * time.Millisecond

// connect reaches a TCP flow's target before the sandbox is answered, so that it hears of a failure
// as it would outside. It returns no connection where the way depends on what the sandbox will say.
func (f *flow) connect() (net.Conn, error) {
	if f.lookup || f.gateway.proxyFor(f.gateway.policy.Load(), f.target) != nil {
		return nil, nil
	}
	return f.noted(f.dial())
}

func (f *flow) noted(server net.Conn, err error) (net.Conn, error) {
	if f.ctx.Err() == nil {
		f.note("", err)
	}
	return server, err
}

// serve carries a TCP flow to its end. server is what connect returned.
func (f *flow) serve(client *net.TCPConn, server net.Conn) (err error) {
	if f.lookup {
		f.gateway.answerStream(f.ctx, client)
		return nil
	}
	credentials := f.gateway.credentialsFor(f.target)
	from := bufio.NewReader(client)
	var hello *clientHello
	spoke := false
	if server == nil || len(credentials) > 0 {
		if spoke = speaksFirst(client, from, server, f.target.port); spoke {
			if hello, err = readHello(from); err != nil {
				return err
			}
		}
	}
	if hello != nil {
		if err := f.claims(hello.serverName); err != nil {
			return err
		}
	}
	if server == nil && hello != nil {
		server, err = f.noted(f.dialTLS())
	} else if server == nil {
		server, err = f.noted(f.dial())
	}
	switch {
	case err != nil:
		return err
	case len(credentials) > 0 && hello != nil && hello.mayBeHTTP():
		return f.intercept(&replayed{client, io.MultiReader(hello.reader(), from)}, server, credentials, overTLS)
	case len(credentials) > 0 && hello == nil && spoke && isLoopback(server) && startsRequest(from):
		if start, _ := from.Peek(4); string(start) == "PRI " {
			return f.intercept(&replayed{client, from}, server, credentials, plainHTTP2)
		}
		return f.intercept(&replayed{client, from}, server, credentials, plainHTTP1)
	}
	return f.relay(client, from, hello, server)
}

func isLoopback(server net.Conn) bool {
	address, isTCP := server.RemoteAddr().(*net.TCPAddr)
	return isTCP && address.IP.IsLoopback()
}

// speaksFirst waits until either side has something to say, and reports whether the client has.
func speaksFirst(client net.Conn, from *bufio.Reader, server net.Conn, port uint16) bool {
	defer client.SetReadDeadline(time.Time{}) //nolint:errcheck // a deadline fails only once closed, as a read then does
	if server != nil {
		watched := make(chan struct{})
		go func() {
			defer close(watched)
			if !errors.Is(awaitData(server), os.ErrDeadlineExceeded) {
				_ = client.SetReadDeadline(time.Now())
			}
		}()
		defer func() {
			_ = server.SetReadDeadline(time.Now())
			<-watched
			_ = server.SetReadDeadline(time.Time{})
		}()
	} else if port != httpsPort {
		_ = client.SetReadDeadline(time.Now().Add(serverFirst))
	}
	_, err := from.Peek(1)
	return err == nil
}

// relay passes bytes both ways, and checks the server names among the client's. hello is one that has been read already.
func (f *flow) relay(client *net.TCPConn, from *bufio.Reader, hello *clientHello, server net.Conn) error {
	answered := make(chan error, 1)
	go func() { answered <- f.finish(client, pump(client, server)) }()
	var err error
	if hello != nil {
		_, err = server.Write(hello.raw)
	} else if f.gateway.policy.Load().readsServerNames(f.target) {
		err = (&inspector{from: from, to: server, claims: f.claims, client: client}).run()
	}
	if err == nil {
		err = forward(server, from, client, untilEnd)
	}
	err = f.finish(server, err)
	f.sending.Store(false)
	// A program that has closed its socket looks the same as one that awaits an answer, until a keep-alive probe fails.
	for probe := time.NewTicker(5 * time.Second); ; {
		select {
		case failure := <-answered:
			return errors.Join(err, failure)
		case <-probe.C:
			if _, gone := client.Write(nil); gone != nil {
				f.close(gone)
			}
		}
	}
}

// finish passes on an orderly end as one, which leaves the other direction open, and a failure as a failure.
func (f *flow) finish(to net.Conn, err error) error {
	failure, _ := errors.AsType[*net.OpError](err)
	switch half, closes := to.(interface{ CloseWrite() error }); {
	case closes && (err == nil || errors.Is(err, io.EOF)):
		_ = half.CloseWrite() // if it has gone, the other direction says so
	case failure != nil && failure.Op == "write":
		// What the peer sent before it left is still to be read, and the other direction ends after that.
	default:
		f.close(err)
		return err
	}
	return nil
}

// untilEnd is a length that no stream has.
const untilEnd = 1 << 62

// forward passes on so many bytes: first those that from has read ahead, and then straight from its connection.
func forward(to net.Conn, from *bufio.Reader, connection net.Conn, length int64) error {
	ahead, _ := from.Peek(int(min(int64(from.Buffered()), length)))
	if len(ahead) > 0 {
		if _, err := to.Write(ahead); err != nil {
			return err
		}
	}
	_, _ = from.Discard(len(ahead)) // they are buffered
	return copyStream(to, connection, length-int64(len(ahead)))
}

func pump(to, from net.Conn) error { return copyStream(to, from, untilEnd) }

// replayed is a connection whose first bytes have been read once already.
type replayed struct {
	net.Conn
	from io.Reader
}

func (r *replayed) Read(p []byte) (int, error) { return r.from.Read(p) }

func (h *clientHello) mayBeHTTP() bool {
	return len(h.protocols) == 0 || slices.ContainsFunc(h.protocols, func(name string) bool { return name == "h2" || name == "http/1.1" || name == "http/1.0" })
}
