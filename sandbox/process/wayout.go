//go:build linux && (amd64 || arm64)

package process

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/egress"
	"github.com/sandform/sandform/sandbox/egress/trap"
	"github.com/sandform/sandform/sandbox/helper/wire"
	"github.com/sandform/sandform/sandbox/process/child"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state/local"
)

const (
	trustFile    = schema.HelperDir + "/trusted.pem"
	resolverFile = schema.HelperDir + "/resolv.conf"
	networkLog   = "network.json"
	// overheardResolver is the name server of a run with no way out, whose lookups are only noted.
	overheardResolver = "127.0.0.53"
)

// addWayOut gives the sandbox its name server, and its share of a gateway's setup.
func (l *layout) addWayOut(setup *egress.Setup) {
	resolver := overheardResolver
	if l.MayHaveWayOut = setup != nil; l.MayHaveWayOut {
		env, trusted := setup.Inside(trustFile)
		if l.Env, resolver = append(l.Env, env...), wire.Resolver; trusted != nil {
			l.add(child.Mount{Kind: child.File, Target: trustFile, Mode: 0o444, Data: trusted})
		}
	}
	file := child.Mount{Kind: child.File, Target: "/etc/resolv.conf", Mode: 0o444, Data: []byte("nameserver " + resolver + "\n")}
	if l.Image != "" {
		l.add(child.Mount{Kind: child.Inner, Source: resolverFile, Target: file.Target})
		file.Target = resolverFile
	}
	l.add(file)
}

// attach gives a sandbox its way out until it ends, which is when wait returns.
func attach(gateway *egress.Gateway, connect func() (*child.Conn, error)) (wait func(), err error) {
	connection, err := socketLink(connect)
	if err != nil {
		return nil, err
	}
	link := trap.NewLink(connection)
	attached, err := gateway.Attach(context.Background(), link)
	if err != nil {
		link.Close()
		return nil, err
	}
	return func() {
		attached()
		link.Close()
	}, nil
}

// openWayOut serves a run's gateway, before its command starts. finish returns what the command tried.
func (f *first) openWayOut(spec *schema.Sandbox, setup *egress.Setup) (finish func() []egress.Entry, err error) {
	log := egress.OpenLog("")
	gateway, err := egress.New(*setup, sandbox.RulesOf(spec.Network), log)
	if err != nil {
		return nil, err
	}
	wait, err := attach(gateway, f.earlySession)
	if err != nil {
		f.Link.CloseWrite()
		return nil, errors.Join(err, unlessEnded(awaitLaunch(f.Link))) // the launch may have failed first
	}
	return func() []egress.Entry {
		f.Link.CloseWrite()
		wait()
		return log.Entries()
	}, nil
}

func unlessEnded(err error) error {
	if errors.Is(err, errEndedEarly) {
		return nil
	}
	return err
}

// overhear notes the lookups of a run that has no way out. The command does not wait for it.
func (f *first) overhear() (finish func() []egress.Entry) {
	log := egress.OpenLog("")
	session, err := f.earlySession()
	sockets := make(chan net.PacketConn, 1)
	go func() {
		defer close(sockets)
		connection, err := socketLink(func() (*child.Conn, error) { return session, err })
		if err != nil {
			return
		}
		link := trap.NewLink(connection)
		defer link.Close()
		gateway, _ := egress.New(egress.Setup{}, egress.Rules{}, log) // there is nothing to be wrong
		if socket, err := trap.Overhear(link, netip.MustParseAddrPort(overheardResolver+":53")); err == nil {
			sockets <- socket
			go gateway.AnswerLookups(context.Background(), socket)
		}
	}()
	return func() []egress.Entry {
		go func() {
			for socket := range sockets {
				socket.Close()
			}
		}()
		return log.Entries()
	}
}

// setRules brings the supervisor's gateway, which it makes when it is first needed, to the stored rules.
func (v *supervisor) setRules(current *life) error {
	asked, err := v.load()
	if err != nil || v.gateway == nil && !asked.Spec.Sandbox.HasWayOut() {
		return err
	}
	rules := sandbox.RulesOf(asked.Spec.Sandbox.Network)
	if v.gateway == nil {
		v.networkLog = egress.OpenLog(v.path(networkLog))
		if v.gateway, err = egress.New(v.setup, egress.Rules{}, v.networkLog); err != nil {
			v.gateway = nil
			return err
		}
	}
	if err := v.gateway.SetRules(rules); err != nil {
		return err
	}
	if current != nil && !current.attached {
		wait, err := attach(v.gateway, v.session)
		if err != nil {
			return err
		}
		current.attached = true
		current.parts.Go(func() {
			wait()
			v.networkLog.Save()
		})
	}
	v.note(func(s *status) { s.Rules = rules })
	return nil
}

func (s *site) NetworkLog(_ context.Context, id string) ([]egress.Entry, error) {
	text, err := os.ReadFile(s.folder(id).path(networkLog))
	if err != nil {
		return nil, local.UnlessMissing(err)
	}
	return egress.ParseLog(text)
}
