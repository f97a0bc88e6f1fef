//go:build linux

package egress

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandform/sandform/internal/netrule"
)

const (
	mostRequests = 1024 // at once; further ones are turned away, as a queue would hold their headers
	// mostStreams bounds the requests on one connection, and so the connections that it needs to a server without HTTP/2.
	mostStreams = 100
)

type credential struct {
	name, placeholder, value string
	hosts                    []netrule.Rule
}

func (g *Gateway) credentialsFor(t target) []credential {
	return slices.DeleteFunc(slices.Clone(g.credentials), func(c credential) bool {
		return !slices.ContainsFunc(c.hosts, func(host netrule.Rule) bool {
			return (host.HasName(t.name) || host.Addresses.Contains(t.address)) && host.HasPort(t.port, t.protocol)
		})
	})
}

// swap puts the values in place of their placeholders. It returns the credentials that it used, and any new spelling of them.
func swap(header http.Header, credentials []credential) (used, spellings []string) {
	replace := func(text string) string {
		for _, c := range credentials {
			if strings.Contains(text, c.placeholder) {
				// Only a few, or a long value would make a request of any size.
				text, used = strings.Replace(text, c.placeholder, c.value, 4), append(used, c.name)
			}
		}
		return text
	}
	for name, values := range header {
		for i, value := range values {
			values[i] = replace(value)
			scheme, encoded, _ := strings.Cut(value, " ")
			if name != "Authorization" || !strings.EqualFold(scheme, "Basic") {
				continue
			}
			if pair, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded)); err == nil {
				if swapped := replace(string(pair)); swapped != string(pair) {
					encoded = base64.StdEncoding.EncodeToString([]byte(swapped))
					values[i], spellings = scheme+" "+encoded, append(spellings, strings.TrimRight(encoded, "="))
				}
			}
		}
	}
	slices.Sort(used)
	return slices.Compact(used), spellings
}

// interceptor stands between the sandbox and one of its credentials' hosts, for one connection.
type interceptor struct {
	*flow
	credentials []credential
	secure      bool
	spare       chan net.Conn // the connection that the flow has made already
	proxy       *httputil.ReverseProxy
	upgrades    *http.Transport // HTTP/2 has none
}

// speech is how the sandbox has begun a connection.
type speech int

const (
	overTLS speech = iota
	plainHTTP1
	plainHTTP2
)

var discarded = log.New(io.Discard, "", 0)

// intercept serves a connection's requests. It follows no redirect: that is for the sandbox, which has only the placeholder.
func (f *flow) intercept(client, server net.Conn, credentials []credential, kind speech) error {
	secure := kind == overTLS
	i := &interceptor{flow: f, credentials: credentials, secure: secure, spare: make(chan net.Conn, 1)}
	i.spare <- server
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	upstream := protocols
	if secure {
		certificate, err := f.gateway.authority.issue(f.target)
		if err != nil {
			return err
		}
		secured := tls.Server(client, &tls.Config{Certificates: []tls.Certificate{*certificate}, NextProtos: []string{"h2", "http/1.1", "http/1.0"}})
		if err := secured.HandshakeContext(f.ctx); err != nil {
			f.note("", fmt.Errorf("the program broke TLS off, so it may not take its CAs from $SSL_CERT_FILE: %s", cause(err).Error()))
			return err
		}
		client = secured
	} else if kind == plainHTTP2 {
		protocols.SetUnencryptedHTTP2(true)
		upstream = http.Protocols{}
		upstream.SetUnencryptedHTTP2(true)
	}
	transport := &http.Transport{
		DialContext: i.dialUpstream, TLSClientConfig: &tls.Config{RootCAs: f.gateway.roots()}, Protocols: &upstream,
		DisableCompression: true, MaxResponseHeaderBytes: 4 * longestHead, ExpectContinueTimeout: time.Second, IdleConnTimeout: time.Minute,
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 20, MaxReceiveBufferPerConnection: 4 << 20},
	}
	if strings.EqualFold(f.serverName, localhost) {
		transport.TLSClientConfig.ServerName = localhost
	}
	i.upgrades = transport.Clone()
	i.upgrades.Protocols, i.upgrades.TLSClientConfig.NextProtos, i.upgrades.TLSNextProto = new(http.Protocols), nil, nil
	i.upgrades.Protocols.SetHTTP1(true)
	defer transport.CloseIdleConnections()
	defer i.upgrades.CloseIdleConnections()
	i.proxy = &httputil.ReverseProxy{
		Transport: transport, Rewrite: i.rewrite, FlushInterval: -1, ErrorLog: discarded, BufferPool: buffers, ErrorHandler: i.fail,
	}

	listener := &oneConnection{connection: make(chan net.Conn, 1), address: client.LocalAddr()}
	listener.connection <- client
	done := sync.OnceFunc(func() { close(listener.connection) })
	var handling sync.WaitGroup // an upgraded connection is no longer the server's
	defer handling.Wait()
	_ = (&http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.ProtoMajor == 1 {
				handling.Add(1)
				defer handling.Done()
			}
			i.ServeHTTP(w, r)
		}),
		Protocols: &protocols, MaxHeaderBytes: longestHead, ErrorLog: discarded, DisableGeneralOptionsHandler: true,
		HTTP2:       &http.HTTP2Config{MaxConcurrentStreams: mostStreams, MaxReadFrameSize: 64 << 10, MaxReceiveBufferPerConnection: 256 << 10},
		BaseContext: func(net.Listener) context.Context { return f.ctx },
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed || state == http.StateHijacked {
				done()
			}
		},
	}).Serve(listener)
	return nil
}

func (i *interceptor) dialUpstream(context.Context, string, string) (net.Conn, error) {
	select {
	case server := <-i.spare:
		if isIdle(server) {
			return server, nil
		}
		server.Close()
	default:
	}
	if i.secure {
		return i.dialTLS()
	}
	server, err := i.dial()
	if err == nil && !isLoopback(server) {
		return nil, &refusal{reason: "a credential goes over plain HTTP only to a loopback address"}
	}
	return server, err
}

func (i *interceptor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// The certificate vouches for one host, and a server that has others must not be asked for them.
	asked := netrule.CleanName(hostOf(r.Host))
	if asked != i.target.host() && asked != "" && (asked != localhost || !i.target.address.IsLoopback()) {
		i.fail(w, r, &refusal{reason: fmt.Sprintf("it asked that host for %.253q", asked)})
		return
	} else if strings.EqualFold(r.Method, http.MethodTrace) || r.Method == http.MethodConnect {
		i.fail(w, r, &refusal{reason: "TRACE and CONNECT are not passed to a credential's host"})
		return
	}
	select {
	case i.gateway.requests <- struct{}{}:
		defer func() { <-i.gateway.requests }()
	default:
		i.note("", &refusal{reason: "the sandbox has too many requests under way"})
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is
	used, secrets := swap(r.Header, i.credentials)
	if len(used) > 0 {
		i.note("a request with "+strings.Join(used, ", "), nil)
	}
	for _, c := range i.credentials {
		secrets = append(secrets, c.value)
	}
	w.Header()["Date"], w.Header()["Content-Type"] = nil, nil // or else they would be made up
	masked, proxy := newMasker(w, secrets), *i.proxy
	if r.Header.Get("Upgrade") != "" {
		proxy.Transport = i.upgrades
	}
	proxy.ModifyResponse = func(response *http.Response) error {
		masked.maskHeader(response.Header) // those of an upgrade do not go through the writer
		return nil
	}
	proxy.ServeHTTP(masked, r)
	masked.finish()
}

func (i *interceptor) rewrite(r *httputil.ProxyRequest) {
	r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = "http", i.target.hostPort(), r.In.URL.RawQuery
	if i.secure {
		r.Out.URL.Scheme = "https"
	}
	for name, values := range r.In.Header {
		if name == "Forwarded" || strings.HasPrefix(name, "X-Forwarded-") {
			r.Out.Header[name] = values
		}
	}
	r.Out.Header.Set("Accept-Encoding", "identity") // a value could not be masked in a compressed answer
}

func (i *interceptor) fail(w http.ResponseWriter, r *http.Request, err error) {
	if r.Context().Err() != nil {
		return
	}
	status := http.StatusForbidden
	if _, refused := errors.AsType[*refusal](err); !refused {
		// The library's other errors quote headers and answers, which may hold the value.
		status = http.StatusBadGateway
		_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
		if _, unreached := errors.AsType[*net.OpError](err); !untrusted && !unreached {
			err = errors.New("the exchange with the server failed")
		}
	}
	i.note("", err)
	http.Error(w, "sandform: "+i.target.hostPort()+": "+cause(err).Error(), status)
}

// oneConnection is a listener that has one.
type oneConnection struct {
	connection chan net.Conn
	address    net.Addr
}

func (l *oneConnection) Accept() (net.Conn, error) {
	if connection, open := <-l.connection; open {
		return connection, nil
	}
	return nil, net.ErrClosed
}

func (*oneConnection) Close() error     { return nil }
func (l *oneConnection) Addr() net.Addr { return l.address }
