package helper_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandform/sandform/internal/enginetest"
	"github.com/sandform/sandform/sandbox/helper"
	"github.com/sandform/sandform/sandbox/helper/wire"
)

func docker(t *testing.T, args ...string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), "docker", args...).CombinedOutput()
	if err != nil {
		t.Fatalf("docker %s: %v: %s", strings.Join(args, " "), err, output)
	}
	return strings.TrimSpace(string(output))
}

func engineArch(t *testing.T) string { return docker(t, "version", "-f", "{{.Server.Arch}}") }

// sharedDir returns a folder that any user of a container can write.
func sharedDir(t *testing.T) string {
	dir := t.TempDir()
	if err := os.Chmod(dir, 0o777); err != nil {
		t.Fatal(err)
	}
	return dir
}

// start runs a confined container with the helper in it, and returns its name.
func start(t *testing.T, args []string, flags ...string) string {
	t.Helper()
	image, name, dir := enginetest.Require(t), enginetest.Project(t), sharedDir(t)
	program, err := helper.New(os.DirFS("../..")).Binary(t.Context(), engineArch(t))
	if err = errors.Join(err, os.WriteFile(dir+"/helper", program, 0o755), os.Mkdir(dir+"/link", 0o755)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = exec.Command("docker", "rm", "-fv", name).Run() })
	docker(t, slices.Concat([]string{
		"run", "-d", "--name", name, "--user=65534", "--read-only", "--cap-drop=ALL", "--pids-limit=16", "-v", dir + ":/.sandform:ro",
	}, flags, []string{image}, args)...)
	return name
}

func script(text string) []string { return []string{"sh", "-c", text} }

func awaitLog(t *testing.T, name, text string) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !strings.Contains(docker(t, "logs", name), text); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("no %q in: %s", text, docker(t, "logs", name))
		}
	}
}

func TestInitExitsAsItsCommandDid(t *testing.T) {
	t.Parallel()
	secrets := sharedDir(t)
	if err := os.WriteFile(filepath.Join(secrets, filepath.Base(wire.Environment)), []byte("TOKEN=hush\x00"), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		command    []string
		code, says string
	}{
		{script("echo $TOKEN; cat /proc/1/environ 2>&1 | grep -c denied"), "0", "hush\n1"},
		{script("(true &); usleep 200000; grep -l zombie /proc/*/status; exit 3"), "3", ""},
		{script("kill -KILL $$"), "137", ""},
		{[]string{"missing"}, "127", `sandform: there is no program "missing" in the sandbox's PATH`},
		{[]string{"/etc"}, "126", `sandform: "/etc" cannot start: is a directory`},
	} {
		name := start(t, wire.Init{Command: test.command}.Args(), "--network=none", "-v", secrets+":"+filepath.Dir(wire.Environment)+":ro")
		if code, says := docker(t, "wait", name), docker(t, "logs", name); code != test.code || says != test.says {
			t.Errorf("%s: exit %s, %q", test.command, code, says)
		}
	}
}

func TestInitThatWasStoppedNeverExitsWithZero(t *testing.T) {
	t.Parallel()
	const loop = "; echo ready; while :; do usleep 10000; done"
	for _, test := range []struct {
		init         wire.Init
		signal, code string
	}{
		{wire.Init{}, "TERM", "143"},
		{wire.Init{Command: script("trap 'exit 0' TERM" + loop)}, "TERM", "143"},
		{wire.Init{Command: script("trap 'exit 0' QUIT" + loop), StopSignal: "SIGQUIT"}, "QUIT", "131"},
		{wire.Init{Command: script("trap 'exit 0' 37" + loop), StopSignal: "SIGRTMIN+3"}, "37", "165"},
		{wire.Init{Command: script("trap 'exit 0' USR1" + loop)}, "USR1", "0"},
	} {
		name := start(t, test.init.Args(), "--network=none")
		if test.init.Command != nil {
			awaitLog(t, name, "ready")
		} else {
			docker(t, "exec", name, "usleep", "100000")
		}
		docker(t, "kill", "-s", test.signal, name)
		if code := docker(t, "wait", name); code != test.code {
			t.Errorf("%+v: exit %s after %s", test.init, code, test.signal)
		}
	}
}

func TestInitSurvivesAWorkloadThatTakesEveryPid(t *testing.T) {
	t.Parallel()
	// Orphans fill the table and keep ending, under a storm of signals.
	storm := `trap '' USR1; exec 2>/dev/null; end=$(($(cut -d. -f1 /proc/uptime) + 3))
		(while :; do kill -USR1 1; done) &
		for i in 1 2 3; do sh -c "until [ -e /dev/shm/go ]; do :; done; $0" "$0" & done
		: >/dev/shm/go # or the first could take the pid that the last needs
		while read now rest < /proc/uptime && [ ${now%.*} -lt $end ]; do :; done; exit 9`
	respawn := `trap 'exec sh -c "$0" "$0"' EXIT; while :; do (usleep 3000 &); done`
	name := start(t, wire.Init{Link: true, Guard: []string{"/.sandform"}, Command: append(script(storm), respawn)}.Args(),
		"--network=none", "-e", "GOMAXPROCS=64")
	if code, says := docker(t, "wait", name), docker(t, "logs", name); code != "9" || says != "" {
		t.Errorf("exit %s: %s", code, says)
	}
}

func TestInitEndsTheSandboxWhenAMaskIsLost(t *testing.T) {
	t.Parallel()
	dir, mask := sharedDir(t), filepath.Join(t.TempDir(), "empty")
	if err := errors.Join(os.WriteFile(dir+"/my env", nil, 0o644), os.WriteFile(mask, nil, 0o644)); err != nil {
		t.Fatal(err)
	}
	name := start(t, wire.Init{Guard: []string{"/work/my env"}, Command: script("echo ready; sleep 30")}.Args(),
		"--network=none", "-v", dir+":/work:ro", "-v", mask+":/work/my env:ro")
	awaitLog(t, name, "ready")
	if err := errors.Join(os.WriteFile(dir+"/new", []byte("secret"), 0o644), os.Rename(dir+"/new", dir+"/my env")); err != nil {
		t.Fatal(err)
	}
	if code, says := docker(t, "wait", name), docker(t, "logs", name); code != "125" || !strings.Contains(says, "lost its mask") {
		t.Errorf("exit %s: %s", code, says)
	}
}
