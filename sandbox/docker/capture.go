package docker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/audit/rootfs"
	"github.com/sandform/sandform/audit/scan"
	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/helper/wire"
	"github.com/sandform/sandform/schema"
)

var (
	_ audit.Inspector = (*Engine)(nil)
	_ sandbox.Access  = (*Engine)(nil)
)

// exportTimeLimit is long because an export holds the whole image.
const exportTimeLimit = 10 * time.Minute

// Capture takes one look inside a sandbox.
func (e *Engine) Capture(ctx context.Context, id string, spec *schema.Sandbox) (audit.Snapshot, error) {
	c, err := e.inspect(ctx, id)
	if err != nil {
		return audit.Snapshot{}, whyUnreachable(ctx, err)
	}
	index, err := rootfs.IndexOf(ctx, c.Image, func() (io.ReadCloser, error) { return images.Flatten(ctx, e, c.Image) })
	if err != nil {
		return audit.Snapshot{}, fmt.Errorf("its image cannot be read: %w", err)
	}
	view := rootfs.NewView(index, layoutOf(c), spec)
	if !c.State.Running || c.State.Restarting {
		return e.captureArchives(ctx, c, view)
	}

	created, err := time.Parse(time.RFC3339Nano, c.Created)
	if err != nil {
		return audit.Snapshot{}, err
	}
	snapshot, err := view.Scan(ctx, spec, created, func(ctx context.Context, request scan.Request) (scan.Report, error) {
		return e.scanContainer(ctx, c, request)
	})
	if errors.Is(err, scan.ErrNotLocal) {
		return e.captureArchives(ctx, c, view)
	}
	return snapshot, err
}

func layoutOf(c *container.InspectResponse) rootfs.Container {
	layout := rootfs.Container{Workdir: c.Config.WorkingDir, Mounts: map[string]rootfs.Backing{}}
	backings := map[mount.Type]rootfs.Backing{mount.TypeBind: rootfs.HostPath, mount.TypeTmpfs: rootfs.Memory}
	for _, m := range c.Mounts {
		layout.Mounts[m.Destination] = max(backings[m.Type], rootfs.Volume)
	}
	for target := range c.HostConfig.Tmpfs {
		layout.Mounts[target] = rootfs.Memory
	}
	return layout
}

// scanContainer scans from this process where it can, and else from inside.
// It returns scan.ErrNotLocal for a paused container that is out of reach, where nothing can run.
func (e *Engine) scanContainer(ctx context.Context, c *container.InspectResponse, request scan.Request) (scan.Report, error) {
	report, err := scan.Report{}, scan.ErrNotLocal
	if e.SharesHost() && sharesKernel(c.HostConfig.Runtime) {
		report, err = scan.Local(ctx, c.State.Pid, c.ID, request)
	}
	if errors.Is(err, scan.ErrNotLocal) && !c.State.Paused {
		input, _ := json.Marshal(request) // plain data
		err = e.readHelper(ctx, c.ID, wire.ScanArgs(), bytes.NewReader(input), report.Read)
	}
	return report, err
}

// captureArchives reads a container in which nothing can run. The engine shows its root and its volumes, but no tmpfs.
func (e *Engine) captureArchives(ctx context.Context, c *container.InspectResponse, view *rootfs.View) (audit.Snapshot, error) {
	limited, cancel := context.WithTimeoutCause(ctx, exportTimeLimit, fmt.Errorf("the export took longer than %s", exportTimeLimit))
	defer cancel()
	const paused = "the sandbox is paused"
	report := scan.Report{Mounts: view.MountPoints()}
	for _, top := range append([]string{"/"}, view.Whole...) {
		var err error
		if view.Backing(top) != rootfs.Memory {
			err = e.readArchive(limited, c.ID, top, view, &report)
		} else if c.State.Paused {
			err = errors.New(paused)
		}
		if ctx.Err() != nil {
			return audit.Snapshot{}, context.Cause(ctx)
		} else if err != nil {
			report.Gaps = append(report.Gaps, audit.FileGap(top, err.Error()))
		}
	}
	// The engine mounts these files over the root's, which an export shows too while somebody else copies from the container.
	for target, source := range map[string]string{"/etc/hostname": c.HostnamePath, "/etc/hosts": c.HostsPath, "/etc/resolv.conf": c.ResolvConfPath} {
		if source != "" {
			report.Mounts = append(report.Mounts, target)
			report.Entries = slices.DeleteFunc(report.Entries, func(entry scan.Entry) bool { return string(entry.Path) == target })
		}
	}
	if c.State.Paused {
		report.Gaps = append(report.Gaps,
			audit.Gap{Kind: audit.KindProcess, Name: scan.Everything, Reason: paused},
			audit.Gap{Kind: audit.KindPort, Name: scan.Everything, Reason: paused})
	}
	snapshot, _ := view.Snapshot(report)
	snapshot.Vanished = map[string]bool{}
	for _, point := range report.Mounts {
		snapshot.Vanished[point] = view.Backing(point) == rootfs.Memory
	}
	return snapshot, nil
}

func (e *Engine) readArchive(ctx context.Context, id, top string, view *rootfs.View, report *scan.Report) error {
	// The engine would follow a link on the way, perhaps to a secret.
	for _, folder := range view.FoldersAbove(top) {
		stat, err := e.client.ContainerStatPath(ctx, id, folder)
		switch {
		case stat.Mode&fs.ModeSymlink != 0:
			return fmt.Errorf("%s is a link; watch the path that it leads to", folder)
		case err != nil && !cerrdefs.IsNotFound(err):
			return err
		case !stat.Mode.IsDir():
			return nil
		}
	}
	var stream io.ReadCloser
	var err error
	if top == "/" {
		stream, err = e.client.ContainerExport(ctx, id)
	} else if stream, err = e.archiveAt(ctx, id, top); cerrdefs.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	defer stream.Close()
	return view.ReadArchive(report, top, stream)
}
