package docker

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/volume"
)

// A record is a label on an empty volume: written atomically, read in one
// request, and left alone by docker system prune.

// supportVolumes lists the project's volumes of one role, by name.
func (e *Engine) supportVolumes(ctx context.Context, r role) ([]*volume.Volume, error) {
	listed, err := e.client.VolumeList(ctx, volume.ListOptions{Filters: e.ours(withRole(r))})
	volumes := slices.DeleteFunc(listed.Volumes, func(v *volume.Volume) bool { return e.roleOf(v.Name, v.Labels) != r })
	slices.SortFunc(volumes, func(a, b *volume.Volume) int { return strings.Compare(a.Name, b.Name) })
	return volumes, err
}

// ReadRecord implements state.Source.
func (e *Engine) ReadRecord(ctx context.Context) ([]byte, error) {
	records, err := e.supportVolumes(ctx, roleRecord)
	if err != nil || len(records) == 0 {
		return nil, err
	}
	// What cannot be decoded goes on as it is, to be reported as a damaged record.
	packed, _ := base64.StdEncoding.DecodeString(records[len(records)-1].Labels[labelRecord])
	return packed, nil
}

// LocateRecord implements state.Locator.
func (e *Engine) LocateRecord(ctx context.Context) string {
	if records, _ := e.supportVolumes(ctx, roleRecord); len(records) > 0 {
		return "the volume " + records[len(records)-1].Name
	}
	return "the volume " + e.supportName("", roleRecord, "*")
}

// WriteRecord implements state.Sink.
func (e *Engine) WriteRecord(ctx context.Context, serial int, record []byte) error {
	labels := e.labels("", roleRecord)
	labels[labelRecord] = base64.StdEncoding.EncodeToString(record)
	name := e.supportName("", roleRecord, fmt.Sprintf("%08d", serial))
	wanted := volume.CreateOptions{Name: name, Labels: labels}
	created, err := e.client.VolumeCreate(ctx, wanted)
	// An engine that stops as it makes a volume keeps the name and loses the labels.
	if err == nil && len(created.Labels) == 0 && e.removeVolume(ctx, name) == nil {
		created, err = e.client.VolumeCreate(ctx, wanted)
	}
	if err != nil {
		return err
	}
	if created.Labels[labelRecord] != labels[labelRecord] {
		return fmt.Errorf("somebody else has made the volume %s; plan again", name)
	}
	return e.dropRecords(ctx, 2)
}

// DeleteRecords implements state.Sink.
func (e *Engine) DeleteRecords(ctx context.Context) error { return e.dropRecords(ctx, 0) }

func (e *Engine) dropRecords(ctx context.Context, keep int) error {
	records, err := e.supportVolumes(ctx, roleRecord)
	for _, old := range records[:max(len(records)-keep, 0)] {
		err = errors.Join(err, e.removeVolume(ctx, old.Name))
	}
	return err
}

func (e *Engine) removeVolume(ctx context.Context, name string) error {
	return unlessGone(e.client.VolumeRemove(ctx, name, false))
}

func unlessGone(err error) error {
	if cerrdefs.IsNotFound(err) {
		return nil
	}
	return err
}
