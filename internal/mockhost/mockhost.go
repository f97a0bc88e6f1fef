// Package mockhost is the outside world of the tests and the benchmarks: servers on loopback that note what they are sent.
package mockhost

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"strings"
	"time"
)

// World is a set of servers. Its methods panic where loopback itself fails.
type World struct {
	// Ports has the port of each server: HTTP, HTTPS, UNTRUSTED, GREETER, ECHO (TCP and UDP) and PROXY.
	Ports map[string]int
	// Authority signs the certificate of HTTPS, which is for *.example.test, localhost, 127.0.0.1, and 192.0.2.10 and 11. It is PEM.
	Authority []byte

	heard        *log.Logger
	repositories string
	closers      []io.Closer
}

// Start starts the servers. heard gets a line for each request, and /git/ serves the repositories in a folder.
func Start(heard io.Writer, repositories string) *World {
	w := &World{Ports: map[string]int{}, heard: log.New(heard, "", 0), repositories: repositories}
	trusted, authority := certificate()
	untrusted, _ := certificate()
	w.Authority = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authority})
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	for name, shown := range map[string][]tls.Certificate{"HTTP": nil, "PROXY": nil, "HTTPS": {trusted}, "UNTRUSTED": {untrusted}} {
		server := &http.Server{Handler: w, Protocols: &protocols, TLSConfig: &tls.Config{Certificates: shown}, ErrorLog: log.New(io.Discard, "", 0)}
		listener := w.listen(name)
		if w.closers = append(w.closers, server); shown == nil {
			go server.Serve(listener) //nolint:errcheck // it ends with Close
		} else {
			go server.ServeTLS(listener, "", "") //nolint:errcheck // as above
		}
	}
	go echo(w.listen("GREETER"), "220 hello\n")
	go echo(w.listen("ECHO"), "")
	datagrams := must(net.ListenPacket("udp", fmt.Sprint("127.0.0.1:", w.Ports["ECHO"])))
	w.closers = append(w.closers, datagrams)
	go func() {
		for buffer := make([]byte, 64<<10); ; {
			size, from, err := datagrams.ReadFrom(buffer)
			if err != nil {
				return
			}
			_, _ = datagrams.WriteTo(buffer[:size], from)
		}
	}()
	return w
}

// Close stops the servers.
func (w *World) Close() {
	for _, closer := range w.closers {
		closer.Close()
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (w *World) listen(name string) net.Listener {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	w.Ports[name], w.closers = listener.Addr().(*net.TCPAddr).Port, append(w.closers, listener)
	return listener
}

func echo(listener net.Listener, greeting string) {
	for {
		connection, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer connection.Close()
			_, _ = io.Copy(struct{ io.Writer }{connection}, struct{ io.Reader }{io.MultiReader(strings.NewReader(greeting), connection)})
		}()
	}
}

func certificate() (leaf tls.Certificate, authority []byte) {
	key, leafKey := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	from, until := time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "mock " + rand.Text()}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	authority = must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	signed := must(x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: "mock"}, NotBefore: from, NotAfter: until,
		DNSNames: []string{"*.example.test", "localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv4(192, 0, 2, 10), net.IPv4(192, 0, 2, 11)},
	}, must(x509.ParseCertificate(authority)), leafKey.Public(), key))
	return tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: leafKey}, authority
}

func (w *World) ServeHTTP(to http.ResponseWriter, r *http.Request) {
	authorization := r.Header.Get("Authorization") + r.Header.Get("Proxy-Authorization")
	if user, password, basic := r.BasicAuth(); basic {
		authorization = "Basic " + user + ":" + password
	}
	w.heard.Println(r.Method, r.Host+r.URL.Path, r.Proto, authorization)
	control := http.NewResponseController(to)
	switch {
	case r.Method == http.MethodConnect: // every host is this one
		_, port, _ := net.SplitHostPort(r.Host)
		if server, err := net.Dial("tcp", "127.0.0.1:"+port); err == nil {
			defer server.Close()
			client, _, _ := control.Hijack()
			defer client.Close()
			_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
			go io.Copy(server, client) //nolint:errcheck // the other direction ends both
			_, _ = io.Copy(client, server)
		}
	case r.URL.Path == "/repeat":
		to.Header().Set("X-Repeated", r.Header.Get("Authorization"))
		to.Header()["X-Accepted"] = r.Header["Accept-Encoding"]
		fmt.Fprintln(to, "you said", r.Header.Get("Authorization"), authorization)
	case r.URL.Path == "/redirect":
		http.Redirect(to, r, r.FormValue("to"), http.StatusFound)
	case r.URL.Path == "/stream": // it never ends, so what arrives was not held back
		fmt.Fprintln(to, "data: first")
		_ = control.Flush()
		<-r.Context().Done()
	case r.URL.Path == "/upgrade":
		client, buffered, _ := control.Hijack()
		defer client.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+r.Header.Get("Upgrade")+"\r\n\r\n")
		_, _ = io.Copy(client, buffered)
	case strings.HasPrefix(r.URL.Path, "/git/") && authorization == "":
		to.Header().Set("WWW-Authenticate", `Basic realm="git"`)
		to.WriteHeader(http.StatusUnauthorized)
	case strings.HasPrefix(r.URL.Path, "/git/"):
		env := []string{"GIT_PROJECT_ROOT=" + w.repositories, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=mock"}
		(&cgi.Handler{Path: must(exec.LookPath("git")), Args: []string{"http-backend"}, Root: "/git", Env: env}).ServeHTTP(to, r)
	default:
		size, _ := io.Copy(io.Discard, r.Body)
		fmt.Fprintln(to, "hello", size)
	}
}
