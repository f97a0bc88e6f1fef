package docker

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/helper/wire"
	"github.com/sandform/sandform/schema"
)

// A companion is a container beside a sandbox that does for it what it has no right to do. The two meet
// at a socket in the link volume. A companion keeps nothing in itself, and is made anew when in doubt.

var companionRoles = []role{roleGateway, roleWarden, roleEgress}

// companions lists those of the sandbox.
func (o origin) companions() (roles []role) {
	if len(o.Publish) > 0 {
		roles = append(roles, roleGateway)
	}
	if o.VeiledFor != "" {
		roles = append(roles, roleWarden)
	}
	if o.WayOut.Volume != "" {
		roles = append(roles, roleEgress)
	}
	return roles
}

// originOfObject returns the origin of a sandbox that has been observed or created.
func (e *Engine) originOfObject(object *sandbox.Object) origin {
	known, _ := e.origins.Load(object.ID)
	o, _ := known.(origin)
	return o
}

func (e *Engine) linkMount(address schema.Address) mount.Mount {
	link := e.supportMount(address, roleLink, e.supportName(address, roleLink, ""), wire.LinkDir)
	link.VolumeOptions.DriverConfig = &mount.Driver{Name: "local", Options: map[string]string{"type": "tmpfs", "device": "tmpfs", "o": "size=64k,mode=1777"}}
	return link
}

func (e *Engine) companionSettings(address schema.Address, r role, o origin) settings {
	c := confined()
	c.Hostname, c.User, c.Labels = string(r), "0:0", e.labels(address, r)
	link := e.linkMount(address)
	link.ReadOnly = false
	c.Host.Mounts = []mount.Mount{link}
	c.Host.RestartPolicy = container.RestartPolicy{Name: container.RestartPolicyUnlessStopped}
	c.Host.Resources = resources(schema.Limits{Memory: 256 << 20, CPUs: 1, Pids: 64})
	switch r {
	case roleGateway:
		e.asGateway(c, o.Publish)
	case roleEgress:
		e.asEgress(c, address, o.WayOut)
	case roleWarden:
		asWarden(c, o)
	}
	return c
}

// asWarden gives the rights to mount in the sandbox's namespace. What serves the files has dropped them, and there is no network.
func asWarden(c settings, o origin) {
	c.Entrypoint, c.NetworkDisabled = wire.WardenArgs(string(o.VeiledFor), o.Filesystem.HiddenFiles(o.Anchors), o.Filesystem.Listed(o.Anchors)), true
	c.Host.CapAdd = []string{"CAP_DAC_READ_SEARCH", "CAP_SETGID", "CAP_SETUID", "CAP_SYS_ADMIN", "CAP_SYS_CHROOT"}
	c.Host.Resources = resources(schema.Limits{Memory: 1 << 30, Pids: 512})
	c.Host.Devices = []container.DeviceMapping{{PathOnHost: "/dev/fuse", PathInContainer: "/dev/fuse", CgroupPermissions: "rw"}}
	c.Host.SecurityOpt = append(c.Host.SecurityOpt, "apparmor=unconfined") // the engine's profile forbids every mount
}

// companionStatus starts the status of a sandbox that is in order but for a companion.
const companionStatus = "its "

// addCompanions folds the state of a sandbox's companions into its status. find returns nil for one that is gone.
func (e *Engine) addCompanions(ctx context.Context, object *sandbox.Object, find func(role) *container.InspectResponse) error {
	s, o := object.Spec.Sandbox, e.originOfObject(object)
	found := map[role]*container.InspectResponse{}
	for _, r := range o.companions() {
		found[r] = find(r)
		if fault := e.companionFault(object.Address, r, o, found[r]); fault != "" && s.Status == schema.StatusOK {
			s.Status = companionStatus + strings.Replace(string(r), string(roleEgress), "egress gateway", 1) + " " + fault
			object.State += ", but " + s.Status
		}
	}
	return e.addWayOut(ctx, object, found[roleEgress])
}

func (e *Engine) companionFault(address schema.Address, r role, o origin, found *container.InspectResponse) string {
	if found == nil {
		return "is gone"
	}
	if state, _ := condition(found); state != container.StateRunning {
		return "is " + state
	}
	expected, actual := e.companionSettings(address, r, o), settings{found.Config, found.HostConfig}
	expected.Host.Runtime = actual.Host.Runtime
	var changed []string
	for name := range unmanaged(expected, actual) {
		changed = append(changed, name)
	}
	want, _ := specOf(expected, origin{})
	got, _ := specOf(actual, origin{})
	for _, difference := range schema.Diff(schema.Spec{Sandbox: want}, schema.Spec{Sandbox: got}) {
		changed = append(changed, difference.Path)
	}
	networks := found.NetworkSettings.Networks
	if _, on := networks[string(expected.Host.NetworkMode)]; !on && !expected.NetworkDisabled || len(networks) > 1 {
		changed = append(changed, "networks")
	}
	if !strings.HasPrefix(found.Config.Image, e.helperRepository()+":") {
		changed = append(changed, "image")
	}
	if len(changed) > 0 {
		return "was changed: " + strings.Join(schema.SortSet(changed), ", ")
	}
	return ""
}

// mendCompanions replaces each of a sandbox's companions that has anything wrong with it.
func (e *Engine) mendCompanions(ctx context.Context, object *sandbox.Object) error {
	o := e.originOfObject(object)
	for _, r := range o.companions() {
		found, err := e.companion(ctx, object.Address, r)
		if err == nil && e.companionFault(object.Address, r, o, found) != "" {
			err = e.openCompanion(ctx, object.Address, r, o)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// openCompanions gives a sandbox fresh ones.
func (e *Engine) openCompanions(ctx context.Context, object *sandbox.Object) (err error) {
	o := e.originOfObject(object)
	for _, r := range o.companions() {
		err = errors.Join(err, e.openCompanion(ctx, object.Address, r, o))
	}
	return err
}

// openCompanion looks through the other gateways only after a failure, or many of them would take quadratic time.
func (e *Engine) openCompanion(ctx context.Context, address schema.Address, r role, o origin) error {
	err := e.startCompanion(ctx, address, r, o)
	if err == nil || r != roleGateway {
		return err
	}
	if err := e.evictGateways(ctx, o.Publish); err != nil {
		return err
	}
	return e.startCompanion(ctx, address, r, o)
}

func (e *Engine) startCompanion(ctx context.Context, address schema.Address, r role, o origin) error {
	c := e.companionSettings(address, r, o)
	var err error
	if c.Image, err = e.companionImage(ctx, r); err == nil {
		err = e.closeCompanion(ctx, address, r)
	}
	if err == nil && r == roleGateway {
		err = e.makeGatewaysNetwork(ctx)
	}
	if err != nil {
		return err
	}
	created, err := e.createContainer(ctx, c, nil, e.supportName(address, r, ""))
	if err != nil {
		return err
	}
	if err = e.client.ContainerStart(ctx, created.ID, container.StartOptions{}); err != nil {
		_ = e.removeContainer(ctx, created.ID) // or else Sweep does
		return whichPort(err, o.Publish)
	}
	return nil
}

func (e *Engine) closeCompanions(ctx context.Context, object *sandbox.Object) (err error) {
	for _, r := range e.originOfObject(object).companions() {
		err = errors.Join(err, e.closeCompanion(ctx, object.Address, r))
	}
	return err
}

func (e *Engine) closeCompanion(ctx context.Context, address schema.Address, r role) error {
	found, err := e.companion(ctx, address, r)
	if found == nil {
		return err
	}
	return e.removeContainer(ctx, found.ID)
}

// companion returns nil if there is none.
func (e *Engine) companion(ctx context.Context, address schema.Address, r role) (*container.InspectResponse, error) {
	found, err := e.inspect(ctx, e.supportName(address, r, ""))
	if err != nil || found.Config.Labels[labelProject] != e.project {
		return nil, unlessGone(err)
	}
	return found, nil
}

func (r role) isCompanion() bool { return slices.Contains(companionRoles, r) }
