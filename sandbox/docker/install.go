package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"path"
	"runtime"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/mount"

	"github.com/sandform/sandform/sandbox/helper/wire"
	"github.com/sandform/sandform/schema"
)

// installation is the volume that holds the helper.
type installation struct {
	Volume string `json:"volume"`
	// Path is where the engine keeps it. Older engines can mount one file of a volume only from there.
	Path string `json:"path"`
}

// These are beside the helper: the engine writes no hosts for a container with no network, and its resolver forwards nothing from ours.
const (
	hostsFile    = "hosts"
	resolverFile = "resolv.conf"
)

// helperRepository holds the project's images of the helper, which companions and seeds are made from.
func (e *Engine) helperRepository() string {
	sum := sha256.Sum256([]byte(e.project))
	return fmt.Sprintf("sandform.local/helper-%x", sum[:8])
}

func (e *Engine) helperImage() string {
	return e.helperRepository() + ":" + e.programs.Helper.Version()
}

// companionImage returns the image of a companion, which it puts on the engine unless it is there.
func (e *Engine) companionImage(ctx context.Context, r role) (string, error) {
	program := map[role]HelperProgram{roleEgress: e.programs.Egress, roleWarden: e.programs.Warden}[r]
	if program == nil {
		_, err := e.install(ctx)
		return e.helperImage(), err
	}
	e.installing.Lock()
	defer e.installing.Unlock()
	name := fmt.Sprintf("%s:%s-%s", e.helperRepository(), r, program.Version())
	if !e.imported[r] {
		if err := e.importProgram(ctx, name, program); err != nil {
			return "", fmt.Errorf("installing the helper: %w", err)
		}
		if e.imported == nil {
			e.imported = map[role]bool{}
		}
		e.imported[r] = true
	}
	return name, nil
}

// install puts the helper on the engine, as an image and in a volume, unless it is there.
func (e *Engine) install(ctx context.Context) (installation, error) {
	e.installing.Lock()
	defer e.installing.Unlock()
	if e.installed != nil {
		return *e.installed, nil
	}
	if err := e.importProgram(ctx, e.helperImage(), e.programs.Helper); err != nil {
		return installation{}, fmt.Errorf("installing the helper: %w", err)
	}

	name := e.supportName("", roleHelper, e.programs.Helper.Version())
	found, err := e.client.VolumeInspect(ctx, name)
	if cerrdefs.IsNotFound(err) || e.podman {
		// Docker makes and fills the volume in one request, so a kill cannot leave it empty.
		fill := e.supportMount("", roleHelper, name, schema.HelperDir)
		fill.ReadOnly, fill.VolumeOptions.NoCopy = false, e.podman
		if err = e.seed(ctx, []mount.Mount{fill}, func(id string) error { return e.copyHelper(ctx, id) }); err == nil {
			found, err = e.client.VolumeInspect(ctx, name)
		}
	}
	if err != nil {
		return installation{}, fmt.Errorf("installing the helper: %w", err)
	}
	if found.Labels[labelProject] != e.project || len(found.Options) > 0 {
		return installation{}, fmt.Errorf("the volume %s is not the one that Sandform made; remove it", name)
	}
	e.installed = &installation{Volume: name, Path: found.Mountpoint}
	return *e.installed, nil
}

func (e *Engine) importProgram(ctx context.Context, name string, source HelperProgram) error {
	if _, err := e.client.ImageInspect(ctx, name); !cerrdefs.IsNotFound(err) {
		return err
	}
	root, err := e.rootOf(ctx, source)
	if err != nil {
		return err
	}
	defer runtime.GC() // or the heap grows to twice the program's size before it is next collected
	progress, err := e.client.ImageImport(ctx, image.ImportSource{Source: root, SourceName: "-"}, name, image.ImportOptions{})
	if err != nil {
		return err
	}
	return followImageEvents(progress, func(imageEvent) {})
}

// rootOf returns an archive of a program's image, which ends with hostsFile.
func (e *Engine) rootOf(ctx context.Context, source HelperProgram) (io.Reader, error) {
	version, err := e.version()
	if err != nil {
		return nil, err
	}
	program, err := source.Binary(ctx, version.Arch)
	if err != nil {
		return nil, err
	}
	linkMode := int64(0o755)
	if e.podman { // which gives a volume the mode of the folder beneath it
		linkMode = 0o1777
	}
	return archiveOf([]archived{
		{name: schema.HelperDir, mode: 0o755, folder: true},
		{name: wire.LinkDir, mode: linkMode, folder: true},
		{name: wire.Program, mode: 0o555, data: program},
		{name: path.Join(schema.HelperDir, resolverFile), mode: 0o444, data: []byte("nameserver " + wire.Resolver + "\n")},
		{name: path.Join(schema.HelperDir, hostsFile), mode: 0o444, data: []byte("127.0.0.1\tlocalhost\n::1\tlocalhost\n")},
	})
}

// copyHelper fills a seed's volume unless its last file is there. Podman fills one only for a container that starts.
func (e *Engine) copyHelper(ctx context.Context, seed string) error {
	if !e.podman {
		return nil
	}
	if _, err := e.client.ContainerStatPath(ctx, seed, path.Join(schema.HelperDir, hostsFile)); !cerrdefs.IsNotFound(err) {
		return err
	}
	return e.fill(ctx, seed, []string{schema.HelperDir}, func() (io.Reader, error) { return e.rootOf(ctx, e.programs.Helper) })
}

// supportMount mounts a supporting volume read-only, and has the engine make it if need be.
func (e *Engine) supportMount(address schema.Address, r role, name, target string) mount.Mount {
	return mount.Mount{
		Type: mount.TypeVolume, Source: name, Target: target, ReadOnly: true,
		VolumeOptions: &mount.VolumeOptions{NoCopy: true, Labels: e.labels(address, r)},
	}
}

// seed creates a container that never runs, lets use write to its mounts, and removes it.
func (e *Engine) seed(ctx context.Context, mounts []mount.Mount, use func(id string) error) error {
	config := &container.Config{Image: e.helperImage(), Cmd: []string{wire.Program}, Labels: e.labels("", roleSeed), NetworkDisabled: true}
	host := &container.HostConfig{NetworkMode: "none", Mounts: mounts}
	created, err := e.createContainer(ctx, settings{config, host}, nil, e.supportName("", roleSeed, nonce()))
	if err != nil {
		return err
	}
	if use != nil {
		err = use(created.ID)
	}
	if removal := e.removeContainer(ctx, created.ID); err == nil {
		return removal
	}
	return err
}

// archived is one entry of an archive that is sent to the engine.
type archived struct {
	name     string // absolute
	mode     int64
	uid, gid int
	folder   bool
	data     []byte
}

func archiveOf(entries []archived) (io.Reader, error) {
	const block = 512
	var parts []io.Reader // the helper is megabytes, so the data is read where it lies
	for _, entry := range entries {
		header := &tar.Header{Name: entry.name[1:], Mode: entry.mode, Uid: entry.uid, Gid: entry.gid, Size: int64(len(entry.data))}
		if entry.folder {
			header.Typeflag = tar.TypeDir
		}
		var encoded bytes.Buffer
		if err := tar.NewWriter(&encoded).WriteHeader(header); err != nil {
			return nil, err
		}
		padding := make([]byte, (block-len(entry.data)%block)%block)
		parts = append(parts, &encoded, bytes.NewReader(entry.data), bytes.NewReader(padding))
	}
	return io.MultiReader(append(parts, bytes.NewReader(make([]byte, 2*block)))...), nil
}
