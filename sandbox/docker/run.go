package docker

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"

	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/helper/wire"
	"github.com/sandform/sandform/sandbox/learn/watch"
	"github.com/sandform/sandform/schema"
)

// A run is a project of its own, PROJECT.run-NONCE, so it needs no lock and all of it can be swept
// away. A janitor, which is this program again, does that if the run is killed.
const (
	runInfix    = ".run-"
	janitorName = "sandform-janitor"
)

func init() {
	if len(os.Args) != 4 || os.Args[0] != janitorName || !strings.Contains(os.Args[1], runInfix) {
		return
	}
	if dismissal, _ := io.ReadAll(os.Stdin); len(dismissal) == 0 {
		clearAfterKill(context.Background(), os.Args[1], schema.Site{Name: os.Args[2], Certificates: schema.HostPath(os.Args[3])})
	}
	os.Exit(0)
}

// clearAfterKill outlasts an engine's restart. It clears twice, since a busy engine may finish the run's last request late.
func clearAfterKill(ctx context.Context, project string, site schema.Site) {
	for cleared, deadline := 0, time.Now().Add(2*time.Minute); cleared < 2 && time.Now().Before(deadline); {
		time.Sleep(lastRequests << cleared)
		if e, err := ConnectTo(ctx, site, schema.Anchors{}, project, Programs{}); err == nil && errors.Join(e.clear(ctx), e.Close()) == nil {
			cleared++
		}
	}
}

// Run implements sandbox.Runtime.
func (e *Engine) Run(ctx context.Context, request sandbox.Request, command sandbox.Command) (code int, err error) {
	for name, value := range request.Spec.Sandbox.Env {
		if !utf8.ValidString(name + value) {
			return 0, fmt.Errorf("the variable %q is not UTF-8, which Docker would alter; pass it on by its name", name)
		}
	}
	lasting := context.WithoutCancel(ctx)
	if err := e.prepareShared(lasting, request.Spec.Sandbox); err != nil {
		return 0, err
	}
	run := &Engine{
		client: e.client, pulse: e.pulse, host: e.host, project: e.project + runInfix + nonce(), owner: e.project, programs: e.programs,
		info: e.info, version: e.version, podman: e.podman, base: e.base,
	}
	dismiss, err := hireJanitor(run.project, e.site)
	if err != nil {
		return 0, fmt.Errorf("starting the process that cleans up after a kill: %w", err)
	}
	defer func() {
		failure := run.clear(lasting)
		dismiss(failure == nil)
		err = errors.Join(err, failure)
	}()
	request.Spec.Sandbox.Restart = schema.RestartNo
	created, err := run.Create(lasting, request)
	if err != nil {
		return 0, err
	}
	code, err = run.Exec(ctx, created.ID, command)
	if code == killed || err != nil && !errors.Is(err, sandbox.ErrTimeout) {
		err = cmp.Or(run.whyEnded(lasting, created.ID), err)
	}
	if command.Watched != nil && err == nil {
		var text bytes.Buffer
		var recording *watch.Recording
		failure := run.runHelper(ctx, created.ID, []string{wire.Program, wire.Recording}, nil, &text)
		if wasDropped(failure) {
			return code, failure
		} else if failure != nil || json.Unmarshal(text.Bytes(), &recording) != nil {
			recording = nil
		}
		command.Watched(recording)
	}
	if request.Spec.Sandbox.HasWayOut() {
		if entries, failure := run.finalLog(lasting, created); failure == nil && command.Tried != nil {
			command.Tried(entries)
		} else if command.Watched != nil { // otherwise the command's outcome matters more
			err = cmp.Or(err, failure)
		}
	}
	return code, err
}

// killed is the exit code of a command whose sandbox has ended under it.
const killed = 128 + 9

// whyEnded returns what a sandbox's first process said as it gave up, if it did.
func (e *Engine) whyEnded(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second) // it ends just after the command, or not at all
	defer cancel()
	var said bytes.Buffer
	_ = e.Logs(ctx, id, sandbox.LogRequest{Follow: true, Tail: 1, Stderr: &said})
	c, err := e.inspect(context.WithoutCancel(ctx), id)
	if reason, ours := strings.CutPrefix(strings.TrimSpace(said.String()), "sandform: "); ours && err == nil && c.State.ExitCode == wire.ExitFailure {
		return errors.New(printable.Line(reason))
	}
	return nil
}

// prepareShared makes the volumes that a run mounts, and drops the networks that are not applied, where it would be alone.
func (e *Engine) prepareShared(ctx context.Context, s *schema.Sandbox) (err error) {
	for _, m := range s.Mounts {
		if m.Volume != "" && err == nil {
			_, err = e.Create(ctx, sandbox.Request{Address: schema.Address(m.Volume), Spec: schema.Spec{Volume: &schema.Volume{}}})
		}
	}
	s.Network.Join = slices.DeleteFunc(slices.Clone(s.Network.Join), func(join string) bool {
		n, failure := e.client.NetworkInspect(ctx, schema.Address(join).ObjectName(e.project), network.InspectOptions{})
		if failure == nil && (n.Labels[labelProject] != e.project || len(networkObject(n).Spec.Network.Unmanaged) > 0) {
			failure = fmt.Errorf("the network %s is not as Sandform makes it; run sandform apply", n.Name)
		}
		err = errors.Join(err, unlessGone(failure))
		return cerrdefs.IsNotFound(failure)
	})
	return err
}

// clear removes all of a run.
func (e *Engine) clear(ctx context.Context) error {
	containers, err := e.client.ContainerList(ctx, container.ListOptions{All: true, Filters: e.ours()})
	for _, c := range containers {
		err = errors.Join(err, e.removeContainer(ctx, c.ID))
	}
	return errors.Join(err, e.Sweep(ctx))
}

// hireJanitor starts a process that clears the run away unless it is told that this is done.
func hireJanitor(project string, site schema.Site) (dismiss func(done bool), err error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	janitor := &exec.Cmd{Path: program, Args: []string{janitorName, project, site.Name, string(site.Certificates)}, SysProcAttr: detached()}
	lifeline, err := janitor.StdinPipe()
	if err == nil {
		err = janitor.Start()
	}
	return func(done bool) {
		if done {
			_, _ = lifeline.Write([]byte{1}) // if it has gone, there is nothing to tell
		}
		lifeline.Close()
		go janitor.Wait() //nolint:errcheck // it is only reaped
	}, err
}
