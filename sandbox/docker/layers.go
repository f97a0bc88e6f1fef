package docker

import (
	"context"
	"slices"

	"github.com/docker/docker/api/types/versions"
)

// KeepsLayers implements images.LayerKeeper. Docker's own image store opens only those layers of an archive
// that it lacks; Podman and the containerd store want them all.
func (e *Engine) KeepsLayers(context.Context) bool {
	const firstWithContainerd = "1.43"
	if e.podman || versions.LessThan(e.client.ClientVersion(), firstWithContainerd) { // info is slow
		return !e.podman
	}
	info, err := e.info()
	return err == nil && !slices.Contains(info.DriverStatus, [2]string{"driver-type", "io.containerd.snapshotter.v1"})
}
