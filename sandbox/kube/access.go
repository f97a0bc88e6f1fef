package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/audit/rootfs"
	"github.com/sandform/sandform/audit/scan"
	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/egress"
	"github.com/sandform/sandform/sandbox/helper/wire"
	"github.com/sandform/sandform/schema"
)

func (*cluster) NetworkLog(context.Context, string) ([]egress.Entry, error) {
	return nil, errors.New("on Kubernetes the cluster's network plugin enforces the rules, and only it can keep a log of them")
}

// podOf returns a sandbox's pod, whether or not it runs.
func (c *cluster) podOf(ctx context.Context, id string) (*live, error) {
	name, _ := splitID(id)
	all, err := c.podsOf(ctx, name)
	if pod := currentPod(all); pod != nil || err != nil {
		return pod, err
	}
	return nil, errNotRunning
}

func (c *cluster) runningPod(ctx context.Context, id string) (*live, error) {
	return c.awaitPod(ctx, func() (*live, error) { return c.podOf(ctx, id) })
}

func (c *cluster) Exec(ctx context.Context, id string, command sandbox.Command) (int, error) {
	pod, err := c.runningPod(ctx, id)
	if err != nil {
		return 0, err
	}
	return c.helperIn(pod).Exec(ctx, command)
}

func (c *cluster) CopyIn(ctx context.Context, id, hostPath, innerPath string) error {
	pod, err := c.runningPod(ctx, id)
	if err != nil {
		return err
	}
	return c.helperIn(pod).CopyIn(ctx, hostPath, innerPath)
}

func (c *cluster) CopyOut(ctx context.Context, id, innerPath, hostPath string) error {
	pod, err := c.runningPod(ctx, id)
	if err != nil {
		return err
	}
	return c.helperIn(pod).CopyOut(ctx, innerPath, hostPath)
}

// Logs writes all to Stdout, as the API does not tell the two streams apart.
func (c *cluster) Logs(ctx context.Context, id string, request sandbox.LogRequest) error {
	pod, err := c.podOf(ctx, id)
	if errors.Is(err, errNotRunning) {
		return errors.New("the sandbox has no pod, and its log went with the last one")
	} else if err != nil {
		return err
	}
	query := c.at(c.client.Get(), pods, pod.Metadata.Name).SubResource("log").Param("container", sandboxContainer).
		Param("follow", strconv.FormatBool(request.Follow)).Param("timestamps", strconv.FormatBool(request.Timestamps))
	if request.Tail >= 0 {
		query.Param("tailLines", strconv.Itoa(request.Tail))
	}
	log, err := query.Stream(ctx)
	if err != nil {
		return err
	}
	defer log.Close()
	if _, err = io.Copy(request.Stdout, log); ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func layoutOf(s *schema.Sandbox) rootfs.Container {
	layout := rootfs.Container{Workdir: string(s.Workdir), Mounts: map[string]rootfs.Backing{
		"/tmp": rootfs.Memory, schema.HelperDir: rootfs.Volume, schema.SecretsDir: rootfs.Memory,
	}}
	for _, m := range s.Mounts {
		if layout.Mounts[string(m.Target)] = rootfs.Memory; m.Volume != "" {
			layout.Mounts[string(m.Target)] = rootfs.Volume
		}
	}
	return layout
}

func (c *cluster) Capture(ctx context.Context, id string, s *schema.Sandbox) (audit.Snapshot, error) {
	index, err := rootfs.IndexOf(ctx, s.ImageID, func() (io.ReadCloser, error) { return images.Flatten(ctx, c, s.ImageID) })
	if err != nil {
		return audit.Snapshot{}, fmt.Errorf("its image cannot be read: %w", err)
	}
	view := rootfs.NewView(index, layoutOf(s), s)
	pod, err := c.runningPod(ctx, id)
	if errors.Is(err, errNotRunning) {
		return remains(view), nil
	} else if err != nil {
		return audit.Snapshot{}, err
	}
	return view.Scan(ctx, s, pod.Metadata.CreationTimestamp, func(ctx context.Context, request scan.Request) (report scan.Report, err error) {
		input, _ := json.Marshal(request) // plain data
		err = c.helperIn(pod).Read(ctx, wire.ScanArgs(), bytes.NewReader(input), report.Read)
		return report, err
	})
}

// remains is what a sandbox that does not run has left: only its volumes, which nothing can read.
func remains(view *rootfs.View) audit.Snapshot {
	snapshot := audit.Snapshot{Vanished: map[string]bool{"/": true}}
	for _, top := range view.Whole {
		if view.Backing(top) == rootfs.Volume {
			snapshot.Uninspected = append(snapshot.Uninspected, audit.FileGap(top, "the sandbox is not running"))
		}
	}
	return snapshot
}
