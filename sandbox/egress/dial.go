//go:build linux

package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/sandform/sandform/sandbox/egress/trap"
)

const (
	dialLimit = 30 * time.Second
	// nextAddress is how long one address has before the next is tried too, as in RFC 8305.
	nextAddress = 250 * time.Millisecond
)

// permitted returns those of the flow's addresses that the rules let it go to. There is one at least, or an error.
func (f *flow) permitted(ctx context.Context) ([]netip.Addr, error) {
	p := f.gateway.policy.Load()
	if err := p.judge(f.target); err != nil {
		return nil, err
	}
	addresses, err := f.gateway.resolve(ctx, p, f.target)
	addresses = slices.DeleteFunc(slices.Clone(addresses), func(address netip.Addr) bool {
		refused := p.judgeAt(f.target, address)
		err = cmp.Or(err, refused)
		return refused != nil
	})
	if len(addresses) > 0 {
		return addresses, nil
	}
	return nil, err
}

// dial connects the flow to its target. The connection is closed when the flow ends.
func (f *flow) dial() (net.Conn, error) {
	ctx, cancel := context.WithTimeout(f.ctx, dialLimit)
	defer cancel()
	addresses, err := f.permitted(ctx)
	if err != nil {
		return nil, lookupFailure(err)
	}
	connection, err := dialFirst(ctx, f.target, addresses)
	if err != nil {
		return nil, err
	}
	reached, _ := netip.ParseAddrPort(connection.RemoteAddr().String())
	return connection, f.adopt(connection, reached.Addr().Unmap())
}

func dialFirst(ctx context.Context, t target, addresses []netip.Addr) (net.Conn, error) {
	dial := func(address netip.Addr) (net.Conn, error) {
		var dialer net.Dialer
		if address.IsLoopback() {
			dialer.Control = func(_, _ string, socket syscall.RawConn) error {
				return socket.Control(func(fd uintptr) { _ = trap.Unpace(int(fd)) }) // it means nothing to UDP
			}
		}
		return dialer.DialContext(ctx, t.protocol.String(), netip.AddrPortFrom(address, t.port).String())
	}
	if len(addresses) == 1 {
		return dial(addresses[0])
	}
	connected, failed := make(chan net.Conn), make(chan error, len(addresses))
	var err error
	for started, ended := 0, 0; ended < len(addresses); {
		var later <-chan time.Time
		if started < len(addresses) {
			go func(address netip.Addr) {
				connection, err := dial(address)
				if err != nil {
					failed <- err
					return
				}
				select {
				case connected <- connection:
				case <-ctx.Done(): // another was quicker
					connection.Close()
				}
			}(addresses[started])
			started, later = started+1, time.After(nextAddress)
		}
		select {
		case connection := <-connected:
			return connection, nil
		case failure := <-failed:
			err, ended = cmp.Or(err, failure), ended+1
		case <-later:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, err
}

// proxyFor returns the host's proxy if TLS to the target goes through it. What hosts has pinned does not.
func (g *Gateway) proxyFor(p *policy, t target) *url.URL {
	if _, pinned := p.hosts[t.name]; pinned || g.proxies == nil {
		return nil
	}
	proxy, _ := g.proxies(&url.URL{Scheme: "https", Host: t.hostPort()}) // NewSetup has checked it
	return proxy
}

func (t target) hostPort() string { return net.JoinHostPort(t.host(), strconv.Itoa(int(t.port))) }

// dialTLS is dial for a flow that is known to be TLS.
func (f *flow) dialTLS() (net.Conn, error) {
	proxy := f.gateway.proxyFor(f.gateway.policy.Load(), f.target)
	if proxy == nil {
		return f.dial()
	}
	ctx, cancel := context.WithTimeout(f.ctx, dialLimit)
	defer cancel()
	// Behind a proxy there is often no resolver, and then only the proxy learns the address.
	_, err := f.permitted(ctx)
	if _, unresolved := errors.AsType[*net.DNSError](err); err != nil && !unresolved {
		return nil, err
	}
	address := net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), proxy.Scheme))
	var connection net.Conn
	if proxy.Scheme == "https" {
		connection, err = (&tls.Dialer{Config: &tls.Config{RootCAs: f.gateway.roots()}}).DialContext(ctx, "tcp", address)
	} else {
		connection, err = new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	if err != nil {
		return nil, fmt.Errorf("the proxy %s cannot be reached: %s", address, cause(err).Error())
	}
	if err := f.adopt(connection, netip.Addr{}); err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { connection.Close() })()
	if err := tunnel(connection, proxy, f.target.hostPort()); err != nil {
		return nil, errors.Join(err, connection.Close())
	}
	return connection, nil
}

// tunnel reads no further than the proxy's answer, since in TLS the client speaks first.
func tunnel(connection net.Conn, proxy *url.URL, to string) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: to}, Host: to, Header: http.Header{}}
	if password, _ := proxy.User.Password(); proxy.User != nil {
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(proxy.User.Username()+":"+password)))
	}
	if err := request.Write(connection); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(connection, longestHead)), request) //nolint:bodyclose // its body is the tunnel
	if err == nil && response.StatusCode/100 != 2 {
		return fmt.Errorf("the proxy answered %s", response.Status)
	}
	return err
}
