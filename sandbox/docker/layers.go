package docker

import (
	"context"
	"slices"
)

// KeepsLayers implements images.LayerKeeper. Docker's own image store opens only those layers of an archive
// that it lacks; Podman and the containerd store want them all.
func (e *Engine) KeepsLayers(context.Context) bool {
	info, err := e.info()
	return err == nil && !e.podman && !slices.Contains(info.DriverStatus, [2]string{"driver-type", "io.containerd.snapshotter.v1"})
}
