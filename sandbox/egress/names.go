//go:build linux

package egress

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"net"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/sandform/sandform/internal/netrule"
	"github.com/sandform/sandform/sandbox/egress/trap"
	"github.com/sandform/sandform/sandbox/helper/wire"
)

// A name that may be looked up gets a stand-in address of its own, from 198.18.0.0/15, which no real host has. So the
// gateway knows the name behind each connection, and an address that the sandbox has learnt is of no use for another host.

const (
	mostNames    = 16384
	standInLife  = 365 * 24 * time.Hour
	answerLife   = 30 * time.Second
	lookupLimit  = 10 * time.Second
	firstStandIn = 198<<24 | 18<<16 | 256 // the gateway's own addresses come before it
	standIns     = 1<<17 - 257
)

func isStandIn(address netip.Addr) bool { return address.Is4() && within(address, 15, 198, 18) }

// standIn depends on the name, so that a gateway that starts again gives the same one.
func (g *Gateway) standIn(name string) netip.Addr {
	g.naming.Lock()
	defer g.naming.Unlock()
	hash := fnv.New32a()
	_, _ = io.WriteString(hash, name) // it cannot fail
	for index := hash.Sum32() % standIns; ; index = (index + 1) % standIns {
		address := netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, firstStandIn+index)))
		if holder, taken := g.names.get(address); !taken || holder == name {
			g.names.put(address, name, standInLife)
			return address
		}
	}
}

// resolve returns a name's real addresses. The name must have been judged.
func (g *Gateway) resolve(ctx context.Context, p *policy, t target) ([]netip.Addr, error) {
	if pinned, isPinned := p.hosts[t.name]; isPinned {
		return []netip.Addr{pinned}, nil
	} else if t.name == "" {
		return []netip.Addr{t.address}, nil
	} else if known, found := g.addresses.get(t.name); found {
		return known, nil
	}
	asked := t.name
	if strings.Contains(asked, ".") {
		asked += "." // or else the host's search domains would make other names of it
	}
	ctx, cancel := context.WithTimeout(ctx, lookupLimit)
	defer cancel()
	addresses, err := g.resolver.LookupNetIP(ctx, "ip", asked)
	for i := range addresses {
		addresses[i] = addresses[i].Unmap()
	}
	if err == nil {
		g.addresses.put(t.name, addresses, answerLife)
	}
	return addresses, err
}

// answer returns the reply to a DNS query, or nil if it is not one.
func (g *Gateway) answer(ctx context.Context, query []byte) []byte {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	question, questionErr := parser.Question()
	if err != nil || questionErr != nil || header.Response {
		return nil
	}
	if known := g.askPeers(query); known != nil {
		return known
	}
	reply := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: header.ID, Response: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true},
		Questions: []dnsmessage.Question{question},
	}
	name, p := netrule.CleanName(question.Name.String()), g.policy.Load()
	err = p.judgeLookup(name)
	if t := (target{name: name, port: httpsPort}); err == nil && question.Type == dnsmessage.TypeA && g.proxyFor(p, t) == nil {
		_, err = g.resolve(ctx, p, t)
	}
	// Resolvers ask for AAAA beside A, and for the name of an address unbidden.
	if err != nil && question.Type != dnsmessage.TypeAAAA && question.Type != dnsmessage.TypePTR {
		g.log.note(fmt.Sprintf("%.253s", name), "", lookupFailure(err))
	}
	switch failure, _ := errors.AsType[*net.DNSError](err); {
	case failure != nil && !failure.IsNotFound:
		reply.RCode = dnsmessage.RCodeServerFailure
	case err != nil:
		reply.RCode = dnsmessage.RCodeNameError
	case question.Type == dnsmessage.TypeA:
		reply.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: uint32(answerLife.Seconds())},
			Body:   &dnsmessage.AResource{A: g.standIn(name).As4()},
		}}
	}
	packed, _ := reply.Pack() // a name that cannot be packed gets no reply
	return packed
}

// askPeers returns the reply for the name of a member of one of the sandbox's networks, or nil. The query stays in the sandbox.
func (g *Gateway) askPeers(query []byte) []byte {
	attached := g.trap.Load()
	if !g.peers.IsValid() || attached == nil {
		return nil
	}
	server, err := attached.Converse(trap.Ends{From: g.peers, To: netip.AddrPortFrom(netip.AddrFrom4(wire.GatewayAddress()), 0)})
	if err != nil {
		return nil
	}
	defer server.Close()
	_ = server.SetDeadline(time.Now().Add(time.Second)) // these two fail only if the read does
	_, _ = server.Write(query)
	reply := make([]byte, longestQuery)
	size, _ := server.Read(reply)
	if header, err := new(dnsmessage.Parser).Start(reply[:size]); err != nil || header.RCode != dnsmessage.RCodeSuccess {
		return nil
	}
	return reply[:size]
}

func lookupFailure(err error) error {
	if failure, _ := errors.AsType[*net.DNSError](err); failure != nil && failure.IsNotFound {
		return errors.New("there is no such host")
	} else if failure != nil {
		return errors.New("the host's resolver does not answer")
	}
	return err
}

// answerStream serves DNS over TCP.
func (g *Gateway) answerStream(ctx context.Context, client net.Conn) {
	for {
		var length uint16
		_ = client.SetDeadline(time.Now().Add(answerLife)) // it fails only once closed, as the read then does
		if binary.Read(client, binary.BigEndian, &length) != nil || length > longestQuery {
			return
		}
		query := make([]byte, length)
		if _, err := io.ReadFull(client, query); err != nil {
			return
		}
		reply := g.answer(ctx, query)
		if _, err := client.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...)); err != nil || reply == nil {
			return
		}
	}
}

const longestQuery = 1232

// AnswerLookups serves DNS on a socket until that is closed.
func (g *Gateway) AnswerLookups(ctx context.Context, socket net.PacketConn) {
	for query := make([]byte, longestQuery); ; {
		size, from, err := socket.ReadFrom(query)
		if err != nil {
			return
		}
		if reply := g.answer(ctx, query[:size]); reply != nil {
			_, _ = socket.WriteTo(reply, from) // the program asks again
		}
	}
}
