package docker

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/docker/docker/api/types/build"
	"github.com/docker/docker/api/types/network"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/internal/printable"
)

const (
	buildTraceID    = "moby.buildkit.trace"
	keptBuildOutput = 4 << 10 // bytes for each step
	shownBuildLines = 20
	longestStepName = 72
)

// The numbers of the fields that are read from BuildKit's StatusResponse, Vertex and VertexLog.
const (
	traceVertex, traceLog                                = 1, 3
	vertexDigest, vertexName, vertexStarted, vertexError = 1, 3, 5, 7
	vertexLogDigest, vertexLogText                       = 1, 4
)

// BuildImage runs a Dockerfile with BuildKit.
func (e *Engine) BuildImage(ctx context.Context, request images.Build, progress images.Progress) error {
	options := build.ImageBuildOptions{
		Version: build.BuilderBuildKit, Tags: []string{request.Tag}, Dockerfile: request.Dockerfile, Labels: request.Labels,
		Target: request.Target, Platform: request.Platform, BuildArgs: map[string]*string{},
	}
	if !request.Network {
		options.NetworkMode = network.NetworkNone
	}
	for name, value := range request.Args {
		options.BuildArgs[name] = &value
	}
	trace := buildTrace{steps: map[string]*buildStep{}, progress: progress}
	response, err := e.client.ImageBuild(ctx, request.Context, options)
	if err == nil {
		err = followImageEvents(response.Body, trace.note)
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case trace.failed == nil:
		return fmt.Errorf("the build failed: %w", err)
	}
	hint := ""
	if !request.Network && strings.Contains(trace.failed.name, " RUN ") {
		hint = "\nIf it needs the network, the build block must set network = true."
	}
	return fmt.Errorf("the build failed at %s: %s%s%s", trace.failed.name, trace.failed.failure, trace.failed.lastLines(), hint)
}

// buildTrace follows the steps of a build.
type buildTrace struct {
	steps    map[string]*buildStep
	failed   *buildStep
	progress images.Progress
}

type buildStep struct {
	name, failure string
	started       bool
	output        []byte
}

func (t *buildTrace) note(event imageEvent) {
	var status []byte
	if event.ID != buildTraceID || json.Unmarshal(event.Aux, &status) != nil {
		return
	}
	eachProtoField(status, func(number protowire.Number, message []byte) {
		fields := map[protowire.Number][]byte{}
		eachProtoField(message, func(number protowire.Number, value []byte) { fields[number] = value })
		switch number {
		case traceVertex:
			t.noteVertex(fields)
		case traceLog:
			step := t.step(fields[vertexLogDigest])
			step.output = append(step.output, fields[vertexLogText]...)
			step.output = step.output[max(len(step.output)-keptBuildOutput, 0):]
		}
	})
}

func (t *buildTrace) step(digest []byte) *buildStep {
	if t.steps[string(digest)] == nil {
		t.steps[string(digest)] = &buildStep{}
	}
	return t.steps[string(digest)]
}

func (t *buildTrace) noteVertex(fields map[protowire.Number][]byte) {
	step := t.step(fields[vertexDigest])
	step.name = buildStepName(string(fields[vertexName]))
	if _, started := fields[vertexStarted]; started && !step.started && strings.HasPrefix(step.name, "step ") {
		step.started = true
		t.progress.Report(step.name)
	}
	// One failure cancels the steps that run beside it.
	if failure := string(fields[vertexError]); failure != "" && t.failed == nil && !strings.HasSuffix(failure, context.Canceled.Error()) {
		if at := strings.LastIndex(failure, "exit code: "); at >= 0 {
			failure = failure[at:] // what comes before repeats the command
		}
		step.failure, t.failed = printable.Line(failure), step
	}
}

// buildStepName turns "[2/5] RUN make" into "step 2/5 RUN make".
func buildStepName(name string) string {
	if position, command, found := strings.Cut(name, "] "); found && strings.Contains(position, "/") {
		name = "step " + strings.TrimPrefix(position, "[") + " " + command
	}
	if letters := []rune(strings.Join(strings.Fields(name), " ")); len(letters) > longestStepName {
		name = string(letters[:longestStepName]) + "..."
	} else {
		name = string(letters)
	}
	return printable.Line(name)
}

func (s *buildStep) lastLines() string {
	lines := strings.FieldsFunc(string(s.output), func(r rune) bool { return r == '\n' || r == '\r' })
	var text strings.Builder
	for _, line := range lines[max(len(lines)-shownBuildLines, 0):] {
		text.WriteString("\n  | " + printable.Text(line))
	}
	return text.String()
}

// eachProtoField visits a message's strings and nested messages. Linking BuildKit's own types would slow every start.
func eachProtoField(message []byte, visit func(protowire.Number, []byte)) {
	for len(message) > 0 {
		number, kind, length := protowire.ConsumeField(message)
		if length < 0 {
			return
		}
		if kind == protowire.BytesType {
			_, _, tagLength := protowire.ConsumeTag(message)
			value, _ := protowire.ConsumeBytes(message[tagLength:])
			visit(number, value)
		}
		message = message[length:]
	}
}
