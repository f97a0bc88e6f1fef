//go:build linux

package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/textproto"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/net/http2/hpack"
)

// longestHead bounds what is held back while a server name is looked for.
const longestHead = 64 << 10

func unreadable(what string) error {
	return &refusal{reason: "its " + what + " is too long or malformed, so its server name cannot be checked"}
}

// clientHello opens a TLS connection.
type clientHello struct {
	serverName string
	protocols  []string
	raw        []byte
}

func (h *clientHello) reader() io.Reader { return bytes.NewReader(h.raw) }

// startsTLS looks at more than the record's type, since other protocols start with a length that could be anything.
// It also takes what a lenient server would: any version, and an alert or an empty record before the greeting.
func startsTLS(from *bufio.Reader) bool {
	const changeCipher, handshake, greeting = 20, 22, 1
	start, _ := from.Peek(1)
	if len(start) == 0 || start[0] < changeCipher || start[0] > handshake {
		return false
	}
	if start, _ = from.Peek(2); len(start) < 2 || start[1] >= 0x10 {
		return false
	}
	if start, _ = from.Peek(6); len(start) < 6 {
		return false
	}
	switch length := int(start[3])<<8 | int(start[4]); {
	case start[0] != handshake:
		return start[1] == 3 && start[2] != 0 && length <= 2
	case length == 0:
		return start[5] >= changeCipher && start[5] <= handshake
	case start[5] != greeting || length < 5:
		return start[5] == greeting
	}
	start, _ = from.Peek(10)
	return len(start) == 10 && start[6] == 0 && start[9] >= 3 // the greeting's own length and version
}

// readHello returns nil, having consumed nothing, if the stream is not TLS.
func readHello(from *bufio.Reader) (*clientHello, error) {
	if !startsTLS(from) {
		return nil, nil
	}
	var raw bytes.Buffer
	var hello *clientHello
	_ = tls.Server(&overheard{from: io.TeeReader(io.LimitReader(from, longestHead), &raw)}, &tls.Config{
		GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
			hello = &clientHello{info.ServerName, info.SupportedProtos, raw.Bytes()}
			return nil, io.EOF // it has been heard
		},
	}).Handshake()
	if hello == nil {
		return nil, unreadable("TLS greeting")
	}
	return hello, nil
}

// overheard is a connection that is never answered.
type overheard struct {
	net.Conn
	from io.Reader
}

func (o *overheard) Read(p []byte) (int, error) { return o.from.Read(p) }
func (*overheard) Write(p []byte) (int, error)  { return len(p), nil }

// inspector passes on what a client sends, unchanged, once each server name in it has been judged.
type inspector struct {
	client net.Conn
	from   *bufio.Reader // reads client
	to     net.Conn
	claims func(name string) error
	unsent int // how much of the latest first line is still in from
}

// run returns nil when the rest is neither TLS nor HTTP, or is encrypted.
func (i *inspector) run() error {
	for {
		if hello, err := readHello(i.from); err != nil {
			return err
		} else if hello != nil {
			return i.pass(hello.raw, hello.serverName)
		}
		line, err := i.firstLine()
		if line == nil || err != nil {
			return err
		}
		if string(line) == "PRI * HTTP/2.0\r\n" {
			return i.frames()
		}
		if err := i.request(line); err != nil {
			return err
		}
	}
}

func (i *inspector) pass(data []byte, names ...string) error {
	for _, name := range names {
		if name != "" {
			if err := i.claims(name); err != nil {
				return err
			}
		}
	}
	_, err := i.to.Write(data)
	return err
}

// These are looser than the standard, as servers are.
var (
	couldBeRequest = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\s*[!#-'*+.^-z|~0-9A-Z-]*(\s|$)`) })
	requestLine    = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)^\s*\S+\s+\S.*\shttp/\d`) })
	// oldRequest is HTTP/0.9, which has no headers, asking for a host.
	oldRequest = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\s*GET\s+\w+://([^/?\s]*)`) })
)

// startsRequest judges by what has arrived, which for any real client is the whole first line.
func startsRequest(from *bufio.Reader) bool {
	arrived, _ := from.Peek(from.Buffered())
	return requestLine().Match(arrived)
}

// firstLine returns a request's first line, or nil if this is another protocol. It passes on the start of a line as
// it comes, since another protocol may wait for an answer, but leaves the end of a request's for the caller to pass on.
func (i *inspector) firstLine() (line []byte, err error) {
	for {
		if _, err := i.from.Peek(1); err != nil {
			return nil, err
		}
		arrived, _ := i.from.Peek(i.from.Buffered())
		end := bytes.IndexByte(arrived, '\n')
		if end >= 0 {
			arrived = arrived[:end+1]
		}
		sent := len(line)
		switch line = append(line, arrived...); {
		case end >= 0 && len(bytes.TrimSpace(line)) == 0:
			line = nil
		case end >= 0 && requestLine().Match(line):
			i.unsent = len(line) - sent
			return line, nil
		case end >= 0 && oldRequest().Match(line):
			return nil, i.claims(hostOf(string(oldRequest().FindSubmatch(line)[1])))
		case end >= 0 || !couldBeRequest().Match(line[:min(len(line), 64)]):
			return nil, nil
		case len(line) > longestHead && bytes.ContainsAny(line, " \t"):
			return nil, unreadable("HTTP request")
		case len(line) > longestHead:
			return nil, nil
		}
		if _, err := i.to.Write(arrived); err != nil {
			return nil, err
		}
		_, _ = i.from.Discard(len(arrived)) // they are buffered
	}
}

// lines reads a line, or with block all of them up to an empty one.
func (i *inspector) lines(block bool) (text []byte, err error) {
	for start := 0; len(text) <= longestHead; {
		piece, err := i.from.ReadSlice('\n')
		if text = append(text, piece...); errors.Is(err, bufio.ErrBufferFull) {
			continue
		} else if err != nil {
			return nil, err
		}
		line := bytes.TrimSuffix(text[start:len(text)-1], []byte("\r"))
		if start = len(text); bytes.IndexByte(line, '\r') >= 0 {
			break
		} else if !block || len(line) == 0 {
			return text, nil
		}
	}
	return nil, unreadable("HTTP request")
}

// request passes on one request. It refuses one that a server could take to end elsewhere, and so to hold another.
func (i *inspector) request(line []byte) error {
	rest, err := i.lines(false)
	if err != nil {
		return err
	}
	head, err := i.lines(true)
	if err != nil {
		return err
	}
	header, err := textproto.NewReader(bufio.NewReaderSize(bytes.NewReader(head), len(head))).ReadMIMEHeader()
	lengths, codings := header["Content-Length"], header["Transfer-Encoding"]
	length, lengthErr := strconv.ParseUint(header.Get("Content-Length"), 10, 62)
	chunked := len(codings) == 1 && strings.EqualFold(codings[0], "chunked") && bytes.Contains(line, []byte("HTTP/1.1"))
	for key := range header {
		if strings.Contains(key, " ") {
			err = io.ErrUnexpectedEOF
		}
	}
	if err != nil || len(lengths)+len(codings) > 1 || len(lengths) == 1 && lengthErr != nil || len(codings) == 1 && !chunked {
		return unreadable("HTTP request")
	}
	var names []string
	for _, host := range header["Host"] {
		names = append(names, hostOf(host))
	}
	if wanted := string(bytes.Fields(line)[1]); wanted[0] != '/' && wanted != "*" { // as to a proxy
		if _, after, absolute := strings.Cut(wanted, "://"); absolute {
			wanted, _, _ = strings.Cut(after, "/")
		}
		names = append(names, hostOf(wanted))
	}
	if err := i.pass(append(rest, head...), names...); err != nil || !chunked {
		if err == nil {
			err = forward(i.to, i.from, i.client, int64(length))
		}
		return err
	}
	return i.chunks()
}

func hostOf(authority string) string { return (&url.URL{Host: authority}).Hostname() }

func (i *inspector) chunks() error {
	for {
		line, err := i.lines(false)
		if err != nil {
			return err
		}
		digits, _, _ := strings.Cut(strings.TrimSuffix(string(line), "\r\n"), ";")
		size, err := strconv.ParseUint(digits, 16, 60)
		if err != nil || !bytes.HasSuffix(line, []byte("\r\n")) {
			return unreadable("HTTP request")
		}
		if err := i.pass(line); err != nil {
			return err
		}
		if err := forward(i.to, i.from, i.client, int64(size)); err != nil {
			return err
		}
		end, err := i.lines(size == 0)
		if err == nil && size > 0 && string(end) != "\r\n" {
			return unreadable("HTTP request")
		} else if err == nil {
			err = i.pass(end)
		}
		if err != nil || size == 0 {
			return err
		}
	}
}

// frames follows HTTP/2 without TLS, as gRPC often is, to the end.
func (i *inspector) frames() error {
	const prefaceEnd, frameHeader = len("\r\nSM\r\n\r\n"), 9
	const headers, continuation, padded, prioritised = 0x1, 0x9, 0x8, 0x20
	var names []string
	decoder := hpack.NewDecoder(4096, func(field hpack.HeaderField) {
		if name := hostOf(field.Value); (field.Name == ":authority" || field.Name == "host") && !slices.Contains(names, name) {
			names = append(names, name)
		}
	})
	decoder.SetMaxStringLength(longestHead)
	decoder.SetAllowedMaxDynamicTableSize(longestHead)
	err := forward(i.to, i.from, i.client, int64(i.unsent+prefaceEnd))
	for err == nil {
		start, failure := i.from.Peek(frameHeader)
		if failure != nil {
			return failure
		}
		length, kind, flags := int(start[0])<<16|int(start[1])<<8|int(start[2]), start[3], start[4]
		if kind != headers && kind != continuation {
			err = forward(i.to, i.from, i.client, int64(frameHeader+length))
			continue
		}
		frame := make([]byte, frameHeader+min(length, longestHead))
		if _, err := io.ReadFull(i.from, frame); err != nil {
			return err
		}
		first, last := frameHeader, len(frame)
		if kind == headers && flags&padded != 0 && length > 0 {
			first, last = first+1, last-int(frame[frameHeader])
		}
		if kind == headers && flags&prioritised != 0 {
			first += 5
		}
		if names = nil; length > longestHead || first > last {
			return unreadable("HTTP request")
		}
		const endsHeaders = 0x4
		if _, err := decoder.Write(frame[first:last]); err != nil || flags&endsHeaders != 0 && decoder.Close() != nil {
			return unreadable("HTTP request")
		}
		err = i.pass(frame, names...)
	}
	return err
}
