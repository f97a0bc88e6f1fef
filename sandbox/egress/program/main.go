//go:build linux && (amd64 || arm64)

// Command program is the gateway as a container. It is the part of the helper that has DNS and TLS, built apart
// so that the part in every sandbox stays small. Package wire has its command lines and its files.
package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"github.com/sandform/sandform/sandbox/egress"
	"github.com/sandform/sandform/sandbox/egress/trap"
	"github.com/sandform/sandform/sandbox/helper/relay"
	"github.com/sandform/sandform/sandbox/helper/wire"
)

// controlSocket reloads the rules for whoever connects, and answers with any error.
const controlSocket = wire.EgressDir + "/control"

func main() {
	run := serve
	if len(os.Args) > 1 && os.Args[1] == wire.SetRules {
		run = setRules
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "sandform:", err)
		os.Exit(wire.ExitFailure)
	}
}

// setRules stores standard input as the rules, and returns once they are in force.
func setRules() error {
	rules, err := io.ReadAll(os.Stdin)
	if err == nil && !json.Valid(rules) { // as when Sandform was killed halfway
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return err
	}
	before, _ := os.ReadFile(wire.EgressRules)
	if err = putInForce(rules); err != nil {
		_ = putInForce(before) // if this fails too, nothing is let out
	}
	return err
}

func putInForce(rules []byte) error {
	file, err := os.Create(wire.EgressRules + ".new")
	if err != nil {
		return err
	}
	_, err = file.Write(rules)
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), wire.EgressRules)
	}
	if err != nil {
		return err
	}
	control, err := net.Dial("unix", controlSocket)
	for deadline := time.Now().Add(5 * time.Second); err != nil && time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		control, err = net.Dial("unix", controlSocket) // it may have only just started
	}
	if err != nil {
		return err
	}
	defer control.Close()
	complaint, err := io.ReadAll(control)
	if len(complaint) > 0 {
		return errors.New(string(complaint))
	}
	return err
}

func serve() error {
	debug.SetMemoryLimit(wire.EgressMemory / 2) // the rest is for the kernel's buffers
	var setup egress.Setup
	text, err := os.ReadFile(wire.EgressSetup)
	if err = cmp.Or(err, json.Unmarshal(text, &setup), disarm()); err != nil {
		return err
	}
	log := egress.OpenLog(wire.EgressLog)
	gateway, err := egress.New(setup, egress.Rules{}, log)
	if err != nil {
		return err
	}
	rules := &ruleFile{gateway: gateway}
	_ = rules.load(false) // it stays closed, and drift says why
	control, controlErr := relay.Listen("unix", controlSocket)
	sandboxes, err := relay.Listen("unix", wire.EgressSocket)
	if err = errors.Join(err, controlErr); err != nil {
		return err
	}
	go rules.follow(control)

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	context.AfterFunc(ctx, func() { sandboxes.Close() })
	// One at a time: the first process's connection lasts as long as the sandbox, so no other is heard.
	for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
		if connection, err := sandboxes.AcceptUnix(); err == nil {
			attend(ctx, gateway, connection)
		}
	}
	log.Save()
	return nil
}

func attend(ctx context.Context, gateway *egress.Gateway, connection *net.UnixConn) {
	link := trap.NewLink(connection)
	defer link.Close()
	wait, err := gateway.Attach(ctx, link)
	if err != nil {
		_, _ = fmt.Fprintf(connection, "%c%s", wire.CannotSetUp, err) // it may have ended
		return
	}
	_, _ = connection.Write([]byte{wire.SetUp})
	wait()
}

// ruleFile keeps the gateway to what its file says, which is what a plan reads.
type ruleFile struct {
	gateway *egress.Gateway
	mutex   sync.Mutex
	loaded  []byte
}

// load keeps the rules in force if those that are being set are refused, since the file is then put back.
func (r *ruleFile) load(beingSet bool) error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	var rules egress.Rules
	text, err := os.ReadFile(wire.EgressRules)
	if err == nil && r.loaded != nil && bytes.Equal(text, r.loaded) {
		return nil
	}
	if err = cmp.Or(err, json.Unmarshal(text, &rules)); err == nil {
		err = r.gateway.SetRules(rules)
	}
	if err == nil {
		r.loaded = text
	} else if !beingSet { // somebody has spoilt the file
		r.loaded = nil
		_ = r.gateway.SetRules(egress.Rules{})
	}
	return err
}

func (r *ruleFile) follow(control *net.UnixListener) {
	for {
		_ = control.SetDeadline(time.Now().Add(time.Second)) // it is never closed
		asker, _ := control.Accept()
		if err := r.load(asker != nil); asker != nil {
			if err != nil {
				_, _ = io.WriteString(asker, err.Error()) // it may have gone
			}
			asker.Close()
		}
	}
}
