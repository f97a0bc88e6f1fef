//go:build linux

package egress

import (
	"context"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/net/http/httpproxy"

	"github.com/sandform/sandform/internal/netrule"
	"github.com/sandform/sandform/sandbox/egress/trap"
)

// mostConnections bounds the TCP connections that a sandbox has through its gateway.
const mostConnections = 2048

// Gateway is one sandbox's way out, over all the times that it starts.
type Gateway struct {
	log         *Log
	resolver    *net.Resolver
	proxies     func(*url.URL) (*url.URL, error) // nil with none
	roots       func() *x509.CertPool
	credentials []credential
	authority   *authority

	peers netip.AddrPort

	trap      atomic.Pointer[trap.Trap] // while a sandbox is attached
	policy    atomic.Pointer[policy]
	naming    sync.Mutex
	names     *recent[netip.Addr, string] // behind stand-ins
	addresses *recent[string, []netip.Addr]
	requests  chan struct{} // a place for each request that is being given credentials

	mutex       sync.Mutex
	flows       map[*flow]bool
	connections int // the flows that are TCP
}

// New returns a gateway that no sandbox is attached to yet.
func New(setup Setup, rules Rules, log *Log) (g *Gateway, err error) {
	g = &Gateway{
		log: log, resolver: &net.Resolver{PreferGo: true}, flows: map[*flow]bool{}, requests: make(chan struct{}, mostRequests),
		names: newRecent[netip.Addr, string](mostNames), addresses: newRecent[string, []netip.Addr](mostNames / 4),
		roots: sync.OnceValue(func() *x509.CertPool {
			pool := x509.NewCertPool()
			pool.AppendCertsFromPEM(setup.Roots)
			return pool
		}),
	}
	g.peers, _ = netip.ParseAddrPort(setup.Peers)
	if setup.Proxy != "" {
		g.proxies = (&httpproxy.Config{HTTPSProxy: setup.Proxy, NoProxy: setup.NoProxy}).ProxyFunc()
	}
	if len(setup.Credentials) > 0 {
		g.authority, err = openAuthority(setup)
	}
	for _, given := range setup.Credentials {
		hosts, failure := parseAll(given.Hosts, netrule.Parse)
		g.credentials, err = append(g.credentials, credential{given.Name, placeholder(given.Name), string(given.Value), hosts}), errors.Join(err, failure)
	}
	return g, errors.Join(err, g.SetRules(rules))
}

// SetRules replaces the rules, and closes the connections that they do not allow. With an error, nothing has changed.
func (g *Gateway) SetRules(rules Rules) error {
	p, err := rules.parse()
	if err != nil {
		return err
	}
	for _, rule := range p.allow { // a program may still have an address from before the gateway started
		if netrule.IsName(rule.Name) {
			g.standIn(rule.Name)
		}
	}
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if attached := g.trap.Load(); attached != nil {
		if err := steer(attached, p); err != nil {
			return err
		}
	}
	g.policy.Store(p)
	for f := range g.flows {
		if err := f.judge(p); err != nil {
			f.end(err)
		}
	}
	return nil
}

// flow is one TCP connection of the sandbox's, or one UDP conversation.
type flow struct {
	gateway *Gateway
	target  target
	lookup  bool // it is DNS, which the gateway answers itself
	ctx     context.Context
	cancel  context.CancelCauseFunc
	sending atomic.Bool // the sandbox may have sent what has not been passed on

	// These are under the gateway's mutex.
	sockets    []io.Closer
	reached    []netip.Addr
	serverName string
}

// open judges what the sandbox sends to an address. The flow must be closed.
func (g *Gateway) open(ctx context.Context, to netip.AddrPort, protocol netrule.Protocol) (*flow, error) {
	f := &flow{gateway: g, target: target{address: to.Addr(), port: to.Port(), protocol: protocol}}
	if name, known := g.names.get(to.Addr()); known {
		f.target.name, f.target.address = name, netip.Addr{}
	}
	g.mutex.Lock()
	defer g.mutex.Unlock()
	p := g.policy.Load()
	f.lookup = to.Port() == dnsPort && !p.passesLookups(f.target)
	err := f.judge(p)
	switch {
	case !f.lookup && isStandIn(f.target.address):
		err = &refusal{reason: "that address stands for no name; look the name up again"}
	case err == nil && protocol == netrule.TCP && g.connections >= mostConnections:
		err = &refusal{reason: "the sandbox has too many connections"}
	}
	if err != nil {
		f.note("", err)
		return nil, err
	}
	f.ctx, f.cancel = context.WithCancelCause(ctx)
	if g.flows[f] = true; protocol == netrule.TCP {
		g.connections++
	}
	return f, nil
}

// judge needs the gateway's mutex.
func (f *flow) judge(p *policy) error {
	if f.lookup {
		return nil
	}
	err := p.judge(f.target)
	if err == nil && f.target.port == dnsPort && !p.passesLookups(f.target) {
		return &refusal{noRule, f.target.rule().Allow()}
	}
	for _, address := range f.reached {
		if err == nil {
			err = p.judgeAt(f.target, address)
		}
	}
	if err == nil && f.serverName != "" {
		return p.judgeServerName(f.target, f.serverName)
	}
	return err
}

// adopt has a socket closed when the flow ends, which it does now if the rules have changed since it was judged.
func (f *flow) adopt(socket io.Closer, reached netip.Addr) error {
	f.gateway.mutex.Lock()
	defer f.gateway.mutex.Unlock()
	f.sockets = append(slices.DeleteFunc(f.sockets, isClosed), socket)
	if reached.IsValid() && !slices.Contains(f.reached, reached) {
		f.reached = append(f.reached, reached)
	}
	if err := f.judge(f.gateway.policy.Load()); err != nil || f.ctx.Err() != nil {
		f.end(err)
		return context.Cause(f.ctx)
	}
	return nil
}

func isClosed(socket io.Closer) bool {
	connection, isConnection := socket.(*net.TCPConn)
	return isConnection && errors.Is(connection.SetNoDelay(true), net.ErrClosed)
}

// claims judges a server name that the connection has given, and ends the flow if it is refused.
func (f *flow) claims(name string) error {
	f.gateway.mutex.Lock()
	defer f.gateway.mutex.Unlock()
	f.serverName = name
	err := f.judge(f.gateway.policy.Load())
	if err != nil {
		f.end(err)
	}
	return err
}

// end needs the gateway's mutex. With a reason, both sides get a reset, so that neither takes what it has for whole.
func (f *flow) end(reason error) {
	if _, refused := errors.AsType[*refusal](reason); refused && f.ctx.Err() == nil {
		f.note("", reason)
	}
	f.cancel(reason)
	for _, socket := range f.sockets {
		if connection, isTCP := socket.(*net.TCPConn); isTCP && reason != nil {
			_ = connection.SetLinger(0) // it may be closed
		}
		socket.Close()
	}
	if f.sockets = nil; f.gateway.flows[f] && f.target.protocol == netrule.TCP {
		f.gateway.connections--
	}
	delete(f.gateway.flows, f)
}

func (f *flow) close(reason error) {
	f.gateway.mutex.Lock()
	defer f.gateway.mutex.Unlock()
	f.end(reason)
}

func (f *flow) note(detail string, err error) {
	f.gateway.log.note(f.target.rule().Allow(), detail, err)
}
