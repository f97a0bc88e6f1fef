package docker

import (
	"cmp"
	"context"
	"io"
	"strconv"

	"github.com/docker/docker/api/types/container"

	"github.com/sandform/sandform/sandbox"
)

// Logs writes what a sandbox has printed, whether or not it still runs.
func (e *Engine) Logs(ctx context.Context, id string, request sandbox.LogRequest) error {
	options := container.LogsOptions{
		ShowStdout: true, ShowStderr: true, Follow: request.Follow, Timestamps: request.Timestamps, Tail: "all",
	}
	if request.Tail >= 0 {
		options.Tail = strconv.Itoa(request.Tail)
	}
	stream, err := e.client.ContainerLogs(ctx, id, options)
	if err != nil {
		return whyUnreachable(ctx, err)
	}
	defer stream.Close()
	err = splitFrames(cmp.Or(request.Stdout, io.Discard), cmp.Or(request.Stderr, io.Discard), stream)
	return cmp.Or(context.Cause(ctx), err)
}
