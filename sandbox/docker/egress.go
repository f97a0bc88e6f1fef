package docker

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/network"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/egress"
	"github.com/sandform/sandform/sandbox/helper/wire"
	"github.com/sandform/sandform/schema"
)

// A sandbox's way out is a companion on the engine's own network. Its rules, its setup and its log are in a
// volume that belongs to one container of the sandbox, so that a rollback finds the old ones as they were.

// wayOut is what a sandbox's origin says of it.
type wayOut struct {
	Volume string `json:"volume"`
	Setup  string `json:"setup"` // a digest
	// EnablesIPv6 is set where it has been turned on again for loopback.
	EnablesIPv6 bool `json:"enables_ipv6,omitempty"`
}

const (
	// enginesResolver knows the names of a network's members.
	enginesResolver = "127.0.0.11:53"
	ipv6Switch      = "net.ipv6.conf.lo.disable_ipv6"
)

// needsIPv6Enabled is asked because the engine turns IPv6 off in a container on one of our networks, and not every kernel has it to turn on.
func needsIPv6Enabled(s *schema.Sandbox) bool {
	return len(s.Network.Join) > 0 && slices.ContainsFunc(s.Network.Allow, func(rule schema.Allowed) bool { return rule[0] == '[' })
}

// saltedSetup is the stored form of a setup, whose digest must not help to guess what it holds.
type saltedSetup struct {
	egress.Setup
	Salt string `json:"salt"`
}

func (s *saltedSetup) file() []byte {
	text, _ := json.Marshal(s) // plain data
	return text
}

func digestOf(setup []byte) string { return fmt.Sprintf("%x", sha256.Sum256(setup)) }

func (e *Engine) asEgress(c settings, address schema.Address, out wayOut) {
	state := e.supportMount(address, roleRules, out.Volume, wire.EgressDir)
	state.ReadOnly = false
	c.Entrypoint, c.Host.Mounts = []string{wire.Program}, append(c.Host.Mounts, state)
	// The capability is for the sandbox's namespace. The program makes it useless in this one.
	c.Host.NetworkMode, c.Host.CapAdd = network.NetworkHost, []string{"CAP_NET_ADMIN"}
	c.Host.Resources = resources(schema.Limits{Memory: wire.EgressMemory, Pids: 256})
	c.Host.CPUShares = 512 // it is busy only while the sandbox is, and a quota would add pauses to every connection
}

func rulesFile(network schema.Connectivity) []byte {
	text, _ := json.Marshal(sandbox.RulesOf(network)) // plain data
	return text
}

// egressFiles lists what goes into the volume, which is mounted at dir. An update has no setup.
func egressFiles(dir string, network schema.Connectivity, setup []byte) []archived {
	at := func(file string) string { return dir + file[len(wire.EgressDir):] }
	files := []archived{
		{name: dir, folder: true, mode: 0o700}, {name: path.Dir(at(wire.EgressRules)), folder: true, mode: 0o700},
		{name: at(wire.EgressRules), mode: 0o600, data: rulesFile(network)},
	}
	if setup != nil {
		files = append(files, archived{name: at(wire.EgressSetup), mode: 0o600, data: setup})
	}
	return files
}

// readFiles returns a file of a container, or those directly in a folder, by name. The container need not be running.
func (e *Engine) readFiles(ctx context.Context, id, at string) (map[string][]byte, error) {
	const largest = 16 << 20
	stream, _, err := e.client.CopyFromContainer(ctx, id, at)
	if err != nil {
		return nil, unlessGone(err)
	}
	defer stream.Close()
	files := map[string][]byte{}
	for archive := tar.NewReader(io.LimitReader(stream, largest)); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		} else if err == nil {
			files[path.Base(header.Name)], err = io.ReadAll(archive)
		}
		if err != nil {
			return nil, err
		}
	}
}

// addWayOut reads a sandbox's rules from its gateway, which may be nil. One whose rules cannot be read lets nothing out.
func (e *Engine) addWayOut(ctx context.Context, object *sandbox.Object, gateway *container.InspectResponse) error {
	s, out := object.Spec.Sandbox, e.originOfObject(object).WayOut
	if out.Volume == "" || object.Aside {
		return nil
	}
	lost := func(what string) {
		if s.Unmanaged == nil {
			s.Unmanaged = map[string]string{}
		}
		s.Unmanaged["Egress.Setup"] = what
	}
	if gateway == nil || !slices.ContainsFunc(gateway.Mounts, func(m container.MountPoint) bool { return m.Name == out.Volume }) {
		_, err := e.client.VolumeInspect(ctx, out.Volume)
		if err != nil {
			lost("gone")
		}
		return unlessGone(err)
	}
	files, err := e.readFiles(ctx, gateway.ID, path.Dir(wire.EgressRules))
	if digestOf(files[path.Base(wire.EgressSetup)]) != out.Setup {
		lost("changed")
	}
	var rules egress.Rules
	if json.Unmarshal(files[path.Base(wire.EgressRules)], &rules) == nil {
		sandbox.SetRules(&s.Network, rules)
	}
	return err
}

// setRules changes a sandbox's rules. A gateway that is not in order is removed, to be made again with them.
func (e *Engine) setRules(ctx context.Context, object *sandbox.Object, want schema.Connectivity) error {
	o := e.originOfObject(object)
	if o.WayOut.Volume == "" {
		return nil
	}
	gateway, err := e.companion(ctx, object.Address, roleEgress)
	if err != nil {
		return err
	}
	if e.companionFault(object.Address, roleEgress, o, gateway) == "" {
		if bytes.Equal(rulesFile(object.Spec.Sandbox.Network), rulesFile(want)) {
			return nil
		}
		return e.runHelper(ctx, gateway.ID, []string{wire.Program, wire.SetRules}, bytes.NewReader(rulesFile(want)), io.Discard)
	}
	if _, err := e.install(ctx); err != nil {
		return err
	}
	const dir = "/volume"
	state := e.supportMount(object.Address, roleRules, o.WayOut.Volume, dir)
	if state.ReadOnly, err = false, e.closeCompanion(ctx, object.Address, roleEgress); err != nil {
		return err
	}
	return e.seed(ctx, []mount.Mount{state}, func(id string) error {
		return e.fill(ctx, id, []string{dir}, func() (io.Reader, error) { return archiveOf(egressFiles(dir, want, nil)) })
	})
}

// NetworkLog implements sandbox.Access.
func (e *Engine) NetworkLog(ctx context.Context, id string) ([]egress.Entry, error) {
	c, err := e.inspect(ctx, id)
	if err != nil {
		return nil, whyUnreachable(ctx, err)
	}
	if originIn(c.Config.Labels).WayOut.Volume == "" {
		return nil, nil
	}
	gateway, err := e.companion(ctx, schema.Address(c.Config.Labels[labelAddress]), roleEgress)
	if gateway == nil {
		return nil, cmp.Or(err, errors.New("its gateway is gone; sandform apply makes it again"))
	}
	files, err := e.readFiles(ctx, gateway.ID, wire.EgressLog)
	if err != nil {
		return nil, err
	}
	return egress.ParseLog(files[path.Base(wire.EgressLog)])
}

// finalLog ends a run's sandbox, lets its gateway pass on what that had sent, and returns the gateway's whole log.
func (e *Engine) finalLog(ctx context.Context, object *sandbox.Object) ([]egress.Entry, error) {
	_ = e.client.ContainerKill(ctx, object.ID, "KILL") // it may have ended
	if err := e.client.ContainerStop(ctx, e.supportName(object.Address, roleEgress, ""), container.StopOptions{}); err != nil {
		return nil, err
	}
	return e.NetworkLog(ctx, object.ID)
}
