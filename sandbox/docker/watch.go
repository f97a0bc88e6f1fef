package docker

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/volume"
)

// Announce implements sandbox.Announcer.
func (e *Engine) Announce(ctx context.Context, changed func()) error {
	// The events of networks and volumes carry no labels, so the engine cannot pick the project's.
	messages, failures := e.client.Events(ctx, events.ListOptions{Filters: filters.NewArgs(
		filters.Arg("type", string(events.ContainerEventType)), filters.Arg("type", string(events.NetworkEventType)),
		filters.Arg("type", string(events.VolumeEventType)),
	)})
	changed()
	for {
		select {
		case err := <-failures:
			return fmt.Errorf("following the Docker engine at %s: %w", e.host, err)
		case message := <-messages:
			if e.concerns(ctx, message) {
				changed()
			}
		}
	}
}

// concerns leaves out what looking causes, such as an audit's exec, or else each look would call for the next.
func (e *Engine) concerns(ctx context.Context, message events.Message) bool {
	action, _, _ := strings.Cut(string(message.Action), ":")
	if !slices.Contains(strings.Fields("create destroy start die pause unpause update rename health_status connect disconnect"), action) {
		return false
	}
	named := func(name string) bool {
		return strings.HasPrefix(name, e.project+"-") || strings.HasPrefix(name, e.project+".")
	}
	switch attributes := message.Actor.Attributes; {
	case message.Type == events.ContainerEventType:
		return attributes[labelProject] == e.project
	case message.Type == events.VolumeEventType:
		return named(message.Actor.ID)
	case named(attributes["name"]):
		return true
	case attributes["container"] != "":
		joined, err := e.inspect(ctx, attributes["container"])
		return err == nil && joined.Config.Labels[labelProject] == e.project
	}
	return false
}

// Locked implements sandbox.LockReader.
func (e *Engine) Locked(ctx context.Context) (bool, error) {
	claims, err := e.supportVolumes(ctx, roleLock)
	if err != nil || len(claims) == 0 {
		return false, err
	}
	info, err := e.client.Info(ctx) // for the engine's clock
	if err != nil {
		return false, err
	}
	now, err := time.Parse(time.RFC3339Nano, info.SystemTime)
	return slices.ContainsFunc(claims, func(claim *volume.Volume) bool {
		return now.Sub(madeAt(claim)) <= leaseTerm && !diedHere((&lease{engine: e}).holderOf(claim))
	}), err
}
