package docker

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/sandform/sandform/internal/enginetest"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/helper"
	"github.com/sandform/sandform/sandbox/helper/wire"
	"github.com/sandform/sandform/schema"
)

var checkoutHelper = sync.OnceValue(func() *helper.Program { return helper.New(os.DirFS("../..")) })

// box is a confined container with the helper in it, made without the rest of the runtime.
type box struct {
	t      testing.TB
	engine *Engine
	id     string
}

type boxOption func(*container.Config, *container.HostConfig)

// startBox runs a shell script, or idles for "".
func startBox(t testing.TB, script string, options ...boxOption) box {
	t.Helper()
	image := enginetest.Require(t)
	engine, err := Connect(t.Context(), enginetest.Project(t), Programs{Helper: checkoutHelper()})
	if err != nil {
		t.Fatal(err)
	}
	version, err := engine.version()
	if err != nil {
		t.Fatal(err)
	}
	program, err := checkoutHelper().Binary(t.Context(), version.Arch)
	if err != nil {
		t.Fatal(err)
	}
	config := &container.Config{Image: image, Entrypoint: wire.Init{}.Args(), User: "65534:65534", NetworkDisabled: true}
	if script != "" {
		config.Cmd = []string{"sh", "-c", script}
	}
	host := &container.HostConfig{
		NetworkMode: "none", ReadonlyRootfs: true, CapDrop: []string{"ALL"}, SecurityOpt: []string{"no-new-privileges"},
		Tmpfs: map[string]string{"/tmp": "rw,exec,mode=1777"}, Resources: container.Resources{PidsLimit: new(int64(128))},
	}
	for _, option := range append(options, boxFile(t, wire.Program, string(program))) {
		option(config, host)
	}
	created, err := engine.client.ContainerCreate(t.Context(), config, host, nil, nil, engine.project)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = engine.client.ContainerRemove(context.Background(), created.ID, container.RemoveOptions{Force: true, RemoveVolumes: true})
		engine.Close()
	})
	if err := engine.client.ContainerStart(t.Context(), created.ID, container.StartOptions{}); err != nil {
		t.Fatal(err)
	}
	return box{t, engine, created.ID}
}

// boxFile mounts a read-only folder that holds one file.
func boxFile(t testing.TB, path, content string) boxOption {
	dir := t.TempDir()
	err := errors.Join(os.WriteFile(filepath.Join(dir, filepath.Base(path)), []byte(content), 0o755), os.Chmod(dir, 0o755))
	if err != nil {
		t.Fatal(err)
	}
	return func(_ *container.Config, host *container.HostConfig) {
		host.Binds = append(host.Binds, dir+":"+filepath.Dir(path)+":ro")
	}
}

func (b box) exec(ctx context.Context, script string, command sandbox.Command) (output string, code int, err error) {
	var both bytes.Buffer
	command.Args, command.Stdout, command.Stderr = []string{"sh", "-c", script}, &both, &both
	code, err = b.engine.Exec(ctx, b.id, command)
	return both.String(), code, err
}

// sh runs a script that must succeed.
func (b box) sh(script string) string {
	b.t.Helper()
	output, code, err := b.exec(b.t.Context(), script, sandbox.Command{})
	if err != nil || code != 0 {
		b.t.Fatalf("%s: exit %d, %v: %s", script, code, err, output)
	}
	return strings.TrimSpace(output)
}

func (b box) awaitFile(path string) { b.sh("until [ -e " + path + " ]; do usleep 10000; done") }

func (b box) sleepers() string { return b.sh("pidof sleep | wc -w") }

func (b box) awaitExit() {
	b.t.Helper()
	exited, failed := b.engine.client.ContainerWait(b.t.Context(), b.id, container.WaitConditionNotRunning)
	select {
	case <-exited:
	case err := <-failed:
		b.t.Fatal(err)
	}
}

func TestExecStreamsAndEnvironment(t *testing.T) {
	t.Parallel()
	b := startBox(t, "", boxFile(t, wire.Environment, "TOKEN=two\nlines\x00MODE=secret\x00"),
		func(c *container.Config, _ *container.HostConfig) {
			c.Env = []string{"GOMAXPROCS=64", "GOMEMLIMIT=1"}
		})
	var stdout, stderr bytes.Buffer
	code, err := b.engine.Exec(t.Context(), b.id, sandbox.Command{
		Args: []string{"sh", "-c", `cat; echo "$TOKEN $MODE $GOMAXPROCS $(pwd) $(id -u)"; printf 'oops\0' >&2; exit 7`},
		Env:  []string{"MODE=own"}, Workdir: "/tmp", Stdin: strings.NewReader("in\x00put "), Stdout: &stdout, Stderr: &stderr,
	})
	if code != 7 || err != nil || stdout.String() != "in\x00put two\nlines own 64 /tmp 65534\n" || stderr.String() != "oops\x00" {
		t.Errorf("exit %d, %v, stdout %q, stderr %q", code, err, &stdout, &stderr)
	}
	output, code, err := b.exec(t.Context(), "head -c1", sandbox.Command{Stdin: bytes.NewReader(make([]byte, 32<<20))})
	if code != 0 || err != nil {
		t.Errorf("with unread input: exit %d, %v, %q", code, err, output)
	}
}

func TestExecSaysWhyItCannotStart(t *testing.T) {
	t.Parallel()
	b := startBox(t, "")
	b.sh(`printf '#!/nowhere\n' > /tmp/orphan; chmod +x /tmp/orphan; touch /tmp/plain`)
	for _, test := range []struct {
		program, workdir, says string
		code                   int
	}{
		{"missing", "", `no program "missing" in the sandbox's PATH`, 127},
		{"/tmp/orphan", "", "interpreter", 127},
		{"/tmp/plain", "", "permission denied", 126},
		{"true", "/nowhere", "working directory", 125},
	} {
		var stderr bytes.Buffer
		command := sandbox.Command{Args: []string{test.program}, Workdir: test.workdir, Stderr: &stderr}
		code, err := b.engine.Exec(t.Context(), b.id, command)
		if err != nil || code != test.code || !strings.Contains(stderr.String(), test.says) {
			t.Errorf("%s: exit %d, %v, %q", test.program, code, err, &stderr)
		}
	}
	if err := b.engine.client.ContainerKill(t.Context(), b.id, "KILL"); err != nil {
		t.Fatal(err)
	}
	b.awaitExit()
	_, _, err := b.exec(t.Context(), "true", sandbox.Command{})
	if err == nil || !strings.HasPrefix(err.Error(), "the sandbox is not running") {
		t.Errorf("in a stopped sandbox: %v", err)
	}
}

func TestExecTimeoutEndsEverythingItStarted(t *testing.T) {
	t.Parallel()
	const daemon = "(setsid sleep 100 >/dev/null 2>&1 &); "
	b := startBox(t, "")
	for name, test := range map[string]struct {
		script   string
		terminal *sandbox.Terminal
	}{
		"daemon":             {daemon + "trap '' TERM; sleep 100", nil},
		"terminal":           {daemon + "sleep 100", &sandbox.Terminal{}},
		"stopped supervisor": {daemon + "kill -STOP $PPID; sleep 100", nil},
		"all pids taken":     {"exec 2>/dev/null; (while :; do setsid sleep 100 & done); exec sleep 100", nil},
	} {
		output, _, err := b.exec(t.Context(), test.script, sandbox.Command{Timeout: 500 * time.Millisecond, Terminal: test.terminal})
		if left := b.sleepers(); !errors.Is(err, sandbox.ErrTimeout) || output != "" || left != "0" {
			t.Errorf("%s: %v, output %q, %s left", name, err, output, left)
		}
	}
	if _, code, err := b.exec(t.Context(), daemon+"exit 124", sandbox.Command{Timeout: time.Second}); code != 124 || err != nil {
		t.Errorf("its own 124: exit %d, %v", code, err)
	}
	time.Sleep(1200 * time.Millisecond)
	if left := b.sleepers(); left != "1" {
		t.Errorf("%s daemons outlived a command that ended in time, want 1", left)
	}
}

func TestExecEndsWithItsContextOrItsReader(t *testing.T) {
	t.Parallel()
	b := startBox(t, "")
	for _, after := range []time.Duration{10, 40, 500} {
		ctx, cancel := context.WithTimeout(t.Context(), after*time.Millisecond)
		_, _, err := b.exec(ctx, "(setsid sleep 100 &); sleep 100", sandbox.Command{})
		cancel()
		if left := b.sleepers(); !errors.Is(err, context.DeadlineExceeded) || left != "0" {
			t.Errorf("cancelled after %d ms: %v, %s left", after, err, left)
		}
	}
	reader, writer := io.Pipe()
	reader.Close()
	_, err := b.engine.Exec(t.Context(), b.id, sandbox.Command{Args: []string{"sh", "-c", "echo; sleep 100"}, Stdout: writer})
	if left := b.sleepers(); !errors.Is(err, io.ErrClosedPipe) || left != "0" {
		t.Errorf("with no reader: %v, %s left", err, left)
	}
}

func TestExecPassesSignalsOn(t *testing.T) {
	t.Parallel()
	b := startBox(t, "")
	signals := make(chan os.Signal, 1)
	signals <- syscall.SIGINT // before the command has even started
	if _, code, err := b.exec(t.Context(), "sleep 100; exit 1", sandbox.Command{Signals: signals}); code != 130 || err != nil {
		t.Errorf("exit %d, %v", code, err)
	}
}

func TestExecOnATerminal(t *testing.T) {
	t.Parallel()
	b := startBox(t, "")
	keys, typist := io.Pipe()
	defer keys.Close()
	sizes, done := make(chan sandbox.Size), make(chan struct{})
	var output string
	var code int
	var err error
	go func() {
		defer close(done)
		script := `stty size; touch /tmp/ready; until [ "$(stty size)" = "50 132" ]; do usleep 10000; done
			touch /tmp/resized; read line; echo "got $line"; touch /tmp/read; exec sleep 100`
		terminal := &sandbox.Terminal{Size: sandbox.Size{Rows: 24, Columns: 81}, Resized: sizes}
		output, code, err = b.exec(t.Context(), script, sandbox.Command{Stdin: keys, Terminal: terminal, Timeout: 30 * time.Second})
	}()
	b.awaitFile("/tmp/ready")
	sizes <- sandbox.Size{Rows: 50, Columns: 132}
	b.awaitFile("/tmp/resized")
	_, _ = io.WriteString(typist, "\x1ahello\n") // Ctrl-Z must not leave it stopped
	b.awaitFile("/tmp/read")
	_, _ = io.WriteString(typist, "\x03")
	<-done
	if code != 130 || err != nil || !strings.HasPrefix(output, "24 81\r\n") || !strings.Contains(output, "got hello") {
		t.Errorf("exit %d, %v, %q", code, err, output)
	}
}

func TestExecUnderALowPidsLimit(t *testing.T) {
	t.Parallel()
	b := startBox(t, "exec sleep 100", func(_ *container.Config, host *container.HostConfig) { host.PidsLimit = new(int64(16)) })
	for range 5 {
		if output, code, err := b.exec(t.Context(), "exec true", sandbox.Command{Timeout: time.Minute}); code != 0 || err != nil {
			t.Fatalf("exit %d, %v, %q", code, err, output)
		}
	}
	output, _, err := b.exec(t.Context(), "exec sleep 100", sandbox.Command{Timeout: 100 * time.Millisecond})
	if !errors.Is(err, sandbox.ErrTimeout) {
		t.Errorf("%v, %q", err, output)
	}
	if snapshot, err := b.fromInside().Capture(t.Context(), b.id, &schema.Sandbox{}); err != nil || len(snapshot.Processes) != 1 {
		t.Errorf("%+v, %v", snapshot, err)
	}
}

func TestTheEnginesDetachKeysReachTheCommand(t *testing.T) {
	t.Parallel()
	b := startBox(t, "")
	keys, typist := io.Pipe()
	defer keys.Close()
	go func() {
		b.awaitFile("/tmp/ready")
		_, _ = io.WriteString(typist, "\x10")
		_, _ = io.WriteString(typist, "\x11")
	}()
	command := sandbox.Command{Stdin: keys, Terminal: &sandbox.Terminal{}, Timeout: time.Minute}
	if output, _, err := b.exec(t.Context(), "stty raw; touch /tmp/ready; head -c2 | xxd -p", command); err != nil || !strings.Contains(output, "1011") {
		t.Errorf("%q, %v", output, err)
	}
}
