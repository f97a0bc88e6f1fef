package docker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/volume"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/helper/wire"
	"github.com/sandform/sandform/schema"
)

// Create implements sandbox.Mutator.
func (e *Engine) Create(ctx context.Context, request sandbox.Request) (*sandbox.Object, error) {
	name, labels := request.Address.ObjectName(e.project), e.labels(request.Address, roleResource)
	object := &sandbox.Object{Address: request.Address, ID: name, Name: name, Spec: request.Spec}
	switch request.Spec.Kind() {
	case schema.KindVolume:
		created, err := e.client.VolumeCreate(ctx, volume.CreateOptions{Name: name, Driver: "local", Labels: labels})
		if err == nil && !maps.Equal(created.Labels, labels) { // the engine hands back an existing one
			err = errors.New(nameTaken("volume", name))
		}
		return object, err
	case schema.KindNetwork:
		created, err := e.client.NetworkCreate(ctx, name, network.CreateOptions{
			Driver: "bridge", Internal: true, EnableIPv6: new(false), Options: map[string]string{noHostAddress: "true"}, Labels: labels,
		})
		object.ID = created.ID
		return object, err
	}
	return object, e.createSandbox(ctx, request, object)
}

func nameTaken(engineType, name string) string {
	return fmt.Sprintf("the name %s is taken by a %s that is not this project's; remove that, or rename the block", name, engineType)
}

func (e *Engine) createSandbox(ctx context.Context, request sandbox.Request, object *sandbox.Object) error {
	s := request.Spec.Sandbox
	var setup *saltedSetup
	if s.HasWayOut() {
		made, err := request.NewGatewaySetup()
		if len(s.Network.Join) > 0 {
			made.Peers = enginesResolver
		}
		if setup = &(saltedSetup{made, rand.Text()}); err != nil {
			return err
		}
	}
	o, err := e.originOf(ctx, request, setup)
	if err != nil {
		return err
	}
	firstNetwork, endpoints := "", &network.NetworkingConfig{}
	if len(s.Network.Join) > 0 {
		firstNetwork = schema.Address(s.Network.Join[0]).ObjectName(e.owner)
		endpoints.EndpointsConfig = map[string]*network.EndpointSettings{firstNetwork: {Aliases: request.Address.PeerNames(schema.Address(s.Network.Join[0]))}}
	}
	c := e.settingsOf(request.Address, s, firstNetwork, o, request.Seccomp)
	c.Labels = e.labels(request.Address, roleResource)
	c.Labels[labelOrigin] = o.label()
	maps.Copy(c.Labels, s.Labels)
	created, err := e.createContainer(ctx, c, endpoints, object.Name)
	if err != nil {
		return err
	}
	object.ID = created.ID
	e.origins.Store(created.ID, o)

	// Until it has started, the next plan takes the container for unfinished, so a kill here is safe.
	for _, join := range s.Network.Join[min(1, len(s.Network.Join)):] {
		err = errors.Join(err, e.connect(ctx, object, join))
	}
	if err == nil {
		err = e.fillVolumes(ctx, request, o, setup)
	}
	if err == nil {
		err = e.openCompanions(ctx, object)
	}
	if err == nil {
		err = e.client.ContainerStart(ctx, created.ID, container.StartOptions{})
	}
	if err == nil && e.owner == e.project { // a run's command waits by itself
		err = e.awaitSetUp(ctx, created.ID, o)
	}
	if err != nil {
		return errors.Join(err, e.closeCompanions(ctx, object), e.removeContainer(ctx, created.ID))
	}
	object.Running, object.Starting = true, true
	return nil
}

// createContainer makes a container, and any supporting volume that it mounts.
func (e *Engine) createContainer(ctx context.Context, c settings, endpoints *network.NetworkingConfig, name string) (container.CreateResponse, error) {
	if e.podman {
		for _, m := range c.Host.Mounts { // Podman would make them without their labels and options
			if o := m.VolumeOptions; o != nil && o.Labels != nil {
				options := volume.CreateOptions{Name: m.Source, Labels: o.Labels}
				if o.DriverConfig != nil {
					options.Driver, options.DriverOpts = o.DriverConfig.Name, o.DriverConfig.Options
				}
				if _, err := e.client.VolumeCreate(ctx, options); err != nil {
					return container.CreateResponse{}, err
				}
			}
		}
		c = forPodman(c)
	}
	created, err := e.client.ContainerCreate(ctx, c.Config, c.Host, endpoints, nil, name)
	if wasDropped(err) { // if it was made all the same, it would hold the name that the old sandbox needs back
		made, _ := e.inspect(ctx, name)
		if made != nil && made.State.Status == container.StateCreated && made.Config.Labels[labelProject] == e.project &&
			made.Config.Labels[labelOrigin] == c.Labels[labelOrigin] {
			return container.CreateResponse{ID: made.ID}, nil
		}
	}
	return created, err
}

// awaitSetUp returns once a sandbox has met the companions that it waits for, or with the reason why it could not.
func (e *Engine) awaitSetUp(ctx context.Context, id string, o origin) error {
	if o.VeiledFor == "" && o.WayOut.Volume == "" || e.runHelper(ctx, id, []string{wire.Program, wire.Ready}, nil, io.Discard) == nil {
		return nil
	}
	return e.whyEnded(ctx, id) // with no reason, it is a job that has finished already
}

func (e *Engine) connect(ctx context.Context, object *sandbox.Object, join string) error {
	name := schema.Address(join).ObjectName(e.owner)
	return e.client.NetworkConnect(ctx, name, object.ID, &network.EndpointSettings{Aliases: object.Address.PeerNames(schema.Address(join))})
}

func (e *Engine) originOf(ctx context.Context, request sandbox.Request, setup *saltedSetup) (o origin, err error) {
	s := request.Spec.Sandbox
	o = origin{
		Version: originVersion, Image: s.Image, ImageDigest: s.ImageDigest, PassEnv: s.PassEnv, Secrets: s.Secrets, Credentials: s.Credentials,
		Filesystem: s.Filesystem, Mounts: s.Mounts, Publish: s.Network.Publish, Supersedes: request.Supersedes,
	}
	if profile, own := s.Privileges.SeccompProfile(); own {
		o.Seccomp = string(profile)
	}
	if len(s.Filesystem.Binds) > 0 {
		o.Anchors = request.Anchors
	}
	if len(s.Filesystem.HiddenFiles(o.Anchors))+len(s.Filesystem.Listed(o.Anchors)) > 0 {
		o.VeiledFor = s.User
	}
	if setup != nil {
		o.WayOut = wayOut{Volume: e.supportName(request.Address, roleRules, nonce()), Setup: digestOf(setup.file()), EnablesIPv6: needsIPv6Enabled(s)}
	}
	if len(s.Secrets)+len(request.Passed) > 0 || setup != nil && len(setup.Roots) > 0 {
		o.SecretsVolume = e.supportName(request.Address, roleSecrets, nonce())
	}
	if s.OCIRuntime == "" {
		info, err := e.info()
		if err != nil {
			return o, err
		}
		o.DefaultRuntime = info.DefaultRuntime
	}
	o.Helper, err = e.install(ctx)
	return o, err
}

// fillVolumes writes a sandbox's secrets and its gateway's state, and gives it the volumes that it may write.
// It comes after the container's creation, which gives an empty volume the image's owner.
func (e *Engine) fillVolumes(ctx context.Context, request sandbox.Request, o origin, setup *saltedSetup) error {
	s := request.Spec.Sandbox
	var mounts []mount.Mount
	var targets []string
	attach := func(name string) string {
		target := "/volume" + strconv.Itoa(len(mounts))
		mounts = append(mounts, mount.Mount{Type: mount.TypeVolume, Source: name, Target: target, VolumeOptions: &mount.VolumeOptions{NoCopy: true}})
		targets = append(targets, target)
		return target
	}
	var files []archived
	if o.SecretsVolume != "" {
		files = secretFiles(attach(o.SecretsVolume), request, setup)
	}
	if setup != nil { // no container has made this volume yet
		files = append(files, egressFiles(attach(o.WayOut.Volume), s.Network, setup.file())...)
		mounts[len(mounts)-1].VolumeOptions.Labels = e.labels(request.Address, roleRules)
	}
	var owned []string
	for _, m := range s.Mounts {
		if m.Volume != "" && m.Writable {
			owned = append(owned, attach(schema.Address(m.Volume).ObjectName(e.owner)))
		}
	}
	if len(mounts) == 0 {
		return nil
	}

	uid, gid, _ := s.User.IDs()
	return e.seed(ctx, mounts, func(id string) error {
		for _, target := range owned {
			stat, err := e.client.ContainerStatPath(ctx, id, target)
			if err != nil {
				return err
			}
			mode := int64(stat.Mode.Perm() | 0o700)
			if stat.Mode&fs.ModeSticky != 0 {
				mode |= 0o1000
			}
			files = append(files, archived{name: target, folder: true, mode: mode, uid: uid, gid: gid})
		}
		return e.fill(ctx, id, targets, func() (io.Reader, error) { return archiveOf(files) })
	})
}

func secretFiles(dir string, request sandbox.Request, setup *saltedSetup) []archived {
	s := request.Spec.Sandbox
	uid, gid, _ := s.User.IDs()
	var files []archived
	write := func(name string, data []byte) {
		files = append(files, archived{name: path.Join(dir, name), mode: 0o400, uid: uid, gid: gid, data: data})
	}
	var environment strings.Builder
	for _, entry := range request.Passed {
		environment.WriteString(entry + "\x00")
	}
	for _, secret := range s.Secrets {
		if value := request.Secrets[secret.Name]; secret.As == schema.AsFile {
			write(secret.Name, value)
		} else {
			environment.WriteString(secret.Name + "=" + string(value) + "\x00")
		}
	}
	if setup != nil {
		const trustFile = ".trusted.pem"
		env, trusted := setup.Inside(path.Join(schema.SecretsDir, trustFile))
		for _, entry := range env {
			environment.WriteString(entry + "\x00")
		}
		if trusted != nil {
			files = append(files, archived{name: path.Join(dir, trustFile), mode: 0o444, data: trusted})
		}
	}
	if environment.Len() > 0 {
		write(path.Base(wire.Environment), []byte(environment.String()))
	}
	return files
}
