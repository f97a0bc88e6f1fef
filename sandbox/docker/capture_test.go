package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/mount"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/audit/scan"
	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/internal/enginetest"
	"github.com/sandform/sandform/sandbox/helper/wire"
	"github.com/sandform/sandform/schema"
)

const boxAddress = schema.Address("sandbox.box")

// fromInside returns the same engine as if it were on another machine, so that it scans through the helper.
func (b box) fromInside() *Engine {
	return &Engine{client: b.engine.client, pulse: b.engine.pulse, host: "tcp://elsewhere"}
}

// boxImage is busybox plus a writable /app, with files that the sandbox's user owns.
func boxImage(t testing.TB, files ...string) boxOption {
	t.Helper()
	base := enginetest.Require(t)
	engine, err := Connect(t.Context(), enginetest.Project(t), Programs{Helper: checkoutHelper()})
	if err != nil {
		t.Fatal(err)
	}
	root, err := images.Flatten(t.Context(), engine, base)
	if err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	var layer bytes.Buffer
	from, to := tar.NewReader(root), tar.NewWriter(&layer)
	for header, err := from.Next(); err == nil; header, err = from.Next() {
		_ = to.WriteHeader(header)
		_, _ = io.Copy(to, from)
	}
	_ = to.WriteHeader(&tar.Header{Name: "private/", Mode: 0o700})
	_ = to.WriteHeader(&tar.Header{Name: "var/run", Typeflag: tar.TypeSymlink, Linkname: "../run"})
	for _, name := range append([]string{""}, files...) {
		header := &tar.Header{Name: "app/" + name, Mode: 0o755, Uid: 65534, Gid: 65534, ModTime: time.Unix(1e9, 0)}
		if strings.HasSuffix(header.Name, "/") {
			_ = to.WriteHeader(header)
			continue
		}
		header.Size = 4
		_ = to.WriteHeader(header)
		_, _ = io.WriteString(to, "old\n")
	}
	_ = to.Close()
	tag := "sandform.test/" + engine.project
	source := image.ImportSource{Source: &layer, SourceName: "-"}
	progress, err := engine.client.ImageImport(t.Context(), source, tag, image.ImportOptions{})
	if err != nil {
		t.Fatal(err)
	}
	_, _ = io.Copy(io.Discard, progress)
	progress.Close()
	t.Cleanup(func() {
		_, _ = engine.client.ImageRemove(context.Background(), tag, image.RemoveOptions{Force: true})
		engine.Close()
	})
	return func(config *container.Config, host *container.HostConfig) {
		config.Image, host.ReadonlyRootfs = tag, false
	}
}

func boxVolume(target string) boxOption {
	return func(_ *container.Config, host *container.HostConfig) {
		host.Mounts = append(host.Mounts, mount.Mount{Type: mount.TypeVolume, Target: target})
	}
}

func (b box) record(in audit.Inspector, spec *schema.Sandbox) *audit.Baseline {
	b.t.Helper()
	snapshot, err := audit.Record(b.t.Context(), in, b.id, spec)
	if err != nil {
		b.t.Fatal(err)
	}
	return audit.NewBaseline(map[schema.Address]audit.Snapshot{boxAddress: snapshot})
}

// expect checks the departures, seen both from outside and from inside.
func (b box) expect(spec *schema.Sandbox, baseline *audit.Baseline, want ...string) {
	b.t.Helper()
	var both sync.WaitGroup
	for _, in := range []*Engine{b.engine, b.fromInside()} {
		both.Go(func() {
			found, err := audit.Check(b.t.Context(), in, b.id, boxAddress, spec, baseline)
			var got []string
			for _, departure := range found {
				got = append(got, strings.TrimSpace(fmt.Sprintln(departure.Change, departure.Kind, departure.Name, departure.Detail)))
			}
			if diff := cmp.Diff(want, got); err != nil || diff != "" {
				b.t.Errorf("through %s: %v (-want +got)\n%s", in.host, err, diff)
			}
		})
	}
	both.Wait()
}

func TestCaptureFindsEveryKindOfChange(t *testing.T) {
	t.Parallel()
	b := startBox(t, "",
		boxImage(t, "edited", "touched", "mode", "gone", "tree/", "tree/leaf", "deep/", "deep/er/", "deep/er/file", "data/", "data/seed"),
		boxVolume("/app/data"), boxVolume("/var/run/unwatched"), boxVolume("/tmp/nested/mount"), boxFile(t, wire.Environment, "A=b\x00"),
		func(config *container.Config, _ *container.HostConfig) { config.WorkingDir = "/made/by/engine" })
	spec := &schema.Sandbox{Audit: &schema.Audit{
		Watch: []schema.InnerPath{"/app/data", "/app/data/missing/too"}, Ignore: []schema.Pattern{"/tmp/cache", "*.pyc"},
		AllowProcesses: []schema.Pattern{"tai?"},
	}}
	b.expect(spec, nil, "added file /app/data/seed mode 0755")
	baseline := b.record(b.engine, spec)

	b.sh(`cd /app; echo new > edited; touch -r touched edited; touch touched; chmod 4755 mode; rm -r gone tree data/seed
		echo new > deep/er/file; ln -s /etc link; mkfifo /tmp/fifo; echo > /dev/shm/hidden; touch "$(printf '/tmp/\377\033')"
		mkdir /tmp/cache; truncate -s 100G /tmp/cache/huge; touch x.pyc
		(nc -l -p 4444 & tail -f /dev/null &) >/dev/null 2>&1
		until netstat -ltn | grep -q 4444 && pidof tail; do sleep 0.05; done`)
	files := []string{
		"removed file /app/data/seed",
		"changed file /app/deep/er/file not as in the image; mode 0755",
		"changed file /app/edited not as in the image; mode 0755",
		"removed file /app/gone",
		"added file /app/link link to /etc",
		"changed file /app/mode not as in the image; mode 4755",
		"removed file /app/tree",
	}
	b.expect(spec, baseline, append(files[:len(files):len(files)],
		"added file /dev/shm/hidden mode 0644",
		"added file /tmp/fifo pipe, mode 0644",
		"added file /tmp/\xff\x1b mode 0644",
		"added process nc user 65534",
		"added port tcp/4444 on ::")...)

	accepted := b.record(b.fromInside(), spec)
	b.expect(spec, accepted)

	if err := b.engine.client.ContainerKill(t.Context(), b.id, "KILL"); err != nil {
		t.Fatal(err)
	}
	b.awaitExit()
	b.expect(spec, accepted)
	b.expect(spec, baseline, files...)
}

// While it copies from a container, an older engine mounts the container's files where an export sees them.
func TestCaptureOfAStoppedSandboxBesideACopy(t *testing.T) {
	t.Parallel()
	b := startBox(t, "true")
	b.awaitExit()
	copying, stop := context.WithCancel(t.Context())
	var copier sync.WaitGroup
	defer copier.Wait()
	defer stop()
	copier.Go(func() {
		for copying.Err() == nil {
			_, _ = b.engine.client.ContainerStatPath(copying, b.id, "/etc")
		}
	})
	for range 8 {
		if found, err := b.engine.Capture(t.Context(), b.id, &schema.Sandbox{}); err != nil || len(found.Files) > 0 {
			t.Fatalf("%+v, %v", found.Files, err)
		}
	}
}

func TestCaptureIsTheSameFromOutsideAndOverTCP(t *testing.T) {
	b := startBox(t, "echo a > /tmp/a; httpd -p 127.0.0.1:8080; touch /tmp/ready; exec sleep 100")
	b.awaitFile("/tmp/ready")
	if c, err := b.engine.client.ContainerInspect(t.Context(), b.id); err != nil {
		t.Fatal(err)
	} else if _, err := os.Stat(fmt.Sprintf("/proc/%d/root/tmp/ready", c.State.Pid)); err == nil {
		if _, err := scan.Local(t.Context(), c.State.Pid, c.ID, scan.Request{Since: time.Now()}); err != nil {
			t.Errorf("a container within reach was not scanned from outside: %v", err)
		}
		if _, err := scan.Local(t.Context(), c.State.Pid, strings.Repeat("0", 64), scan.Request{}); err == nil {
			t.Error("another container's process was taken for this one's")
		}
	}
	t.Setenv("DOCKER_HOST", enginetest.Remote(t))
	remote, err := Connect(t.Context(), "remote", Programs{Helper: checkoutHelper()})
	if err != nil {
		t.Fatal(err)
	}
	defer remote.Close()
	near, nearErr := b.engine.Capture(t.Context(), b.id, &schema.Sandbox{})
	far, farErr := remote.Capture(t.Context(), b.id, &schema.Sandbox{})
	if nearErr != nil || farErr != nil || len(near.Files) != 2 || len(near.Processes) != 2 || len(near.Ports) != 1 {
		t.Fatalf("%+v, %v, %v", near, nearErr, farErr)
	}
	if diff := cmp.Diff(near, far, cmpopts.IgnoreFields(audit.File{}, "Age")); diff != "" {
		t.Error(diff)
	}
}

func TestCaptureReportsWhatItCannotRead(t *testing.T) {
	t.Parallel()
	b := startBox(t, "", boxFile(t, wire.Environment, "A=b\x00"))
	b.sh(`cd /tmp; truncate -s 100G huge; ln -s /run/secrets link`)
	spec := &schema.Sandbox{Audit: &schema.Audit{Watch: []schema.InnerPath{"/tmp/link/.environment", wire.Environment, "/run"}}}
	b.expect(spec, nil,
		"uninspected file /run/secrets/.environment nothing in /run/secrets can be watched",
		"uninspected file /tmp/huge it is larger than 1 GiB",
		"added file /tmp/link link to /run/secrets",
		"uninspected file /tmp/link/.environment /tmp/link is a link; watch the path that it leads to")

	b.sh(`cd /tmp; rm huge link; mkdir locked; chmod 0 locked; mkdir -p $(seq -s/ 200)`)
	snapshot, err := b.fromInside().Capture(t.Context(), b.id, &schema.Sandbox{})
	text := fmt.Sprint(snapshot.Uninspected)
	if err != nil || !strings.Contains(text, "locked permission denied") || !strings.Contains(text, "deep") {
		t.Errorf("%s, %v", text, err)
	}
	if err := b.engine.client.ContainerPause(t.Context(), b.id); err != nil {
		t.Fatal(err)
	}
	snapshot, err = b.fromInside().Capture(t.Context(), b.id, &schema.Sandbox{})
	if text := fmt.Sprint(snapshot.Uninspected); err != nil || !strings.Contains(text, "/tmp the sandbox is paused") {
		t.Errorf("%s, %v", text, err)
	}
}

func TestBusySandboxDoesNotFlap(t *testing.T) {
	t.Parallel()
	health := []string{"sh", "-c", "usleep 900000"}
	b := startBox(t, `cd /tmp; echo fixed > fixed
		while :; do date >> log; sleep 1; done &
		while :; do echo $RANDOM > next; mv next state; mkdir work; ls > work/list; rm -r work
			cat fixed | wc -c > /dev/null; sleep 0.01; done`,
		func(config *container.Config, _ *container.HostConfig) {
			config.Healthcheck = &container.HealthConfig{
				Test: append([]string{"CMD"}, wire.HealthArgs("5s", health)...), Interval: 10 * time.Millisecond,
			}
		})
	spec := &schema.Sandbox{Health: &schema.Health{Command: health}}
	snapshot, err := audit.Record(t.Context(), b.engine, b.id, spec)
	if err != nil || strings.Contains(fmt.Sprint(snapshot.Processes), "usleep") {
		t.Fatalf("%+v, %v", snapshot.Processes, err)
	}
	baseline := audit.NewBaseline(map[schema.Address]audit.Snapshot{boxAddress: snapshot})
	for range 40 {
		b.expect(spec, baseline)
	}
	b.sh("echo moved > /tmp/fixed; chmod 666 /tmp/log")
	b.expect(spec, baseline, "changed file /tmp/fixed content", "changed file /tmp/log mode 0666, was 0644")
}

func BenchmarkCaptureOfALargeImage(b *testing.B) {
	var files []string
	for i := range 20_000 {
		if i%100 == 0 {
			files = append(files, fmt.Sprintf("%d/", i/100))
		}
		files = append(files, fmt.Sprintf("%d/file-%d", i/100, i))
	}
	box := startBox(b, "", boxImage(b, files...))
	for name, engine := range map[string]*Engine{"outside": box.engine, "inside": box.fromInside()} {
		capture := func(b *testing.B) {
			if snapshot, err := engine.Capture(b.Context(), box.id, &schema.Sandbox{}); err != nil || len(snapshot.Files) > 0 {
				b.Fatalf("%+v, %v", snapshot, err)
			}
		}
		capture(b) // indexes the image
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				capture(b)
			}
		})
	}
}
