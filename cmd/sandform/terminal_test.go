//go:build unix

package main

import (
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
)

// screen is a command on a real terminal.
type screen struct {
	t        *testing.T
	command  *exec.Cmd
	terminal *os.File
	seen     string
	read     int // how much of seen has been waited for
}

func (s *session) onTerminal(env string, args ...string) *screen {
	command := s.command(args...)
	command.Env = append(command.Env, "TERM=xterm", env)
	return startScreen(s.t, command)
}

func startScreen(t *testing.T, command *exec.Cmd) *screen {
	terminal, err := pty.StartWithSize(command, &pty.Winsize{Rows: 30, Cols: 100})
	if err != nil {
		t.Fatal(err)
	}
	watchdog := time.AfterFunc(time.Minute, func() {
		_ = command.Process.Kill()
		terminal.Close()
	})
	t.Cleanup(func() {
		watchdog.Stop()
		terminal.Close()
	})
	return &screen{t: t, command: command, terminal: terminal}
}

// answer waits for text to appear, and then types.
func (s *screen) answer(text, keys string) {
	s.t.Helper()
	buffer := make([]byte, 4096)
	for !strings.Contains(s.seen[s.read:], text) {
		size, err := s.terminal.Read(buffer)
		if s.seen += string(buffer[:size]); err != nil {
			s.t.Fatalf("%q never appeared in %q", text, s.seen)
		}
	}
	s.read += strings.Index(s.seen[s.read:], text) + len(text)
	_, _ = s.terminal.WriteString(keys)
}

func (s *screen) finish(want int) string {
	s.t.Helper()
	rest, _ := io.ReadAll(s.terminal) // it ends with an error when the command does
	_ = s.command.Wait()
	if code := s.command.ProcessState.ExitCode(); code != want {
		s.t.Fatalf("it exited with %d, not %d: %q", code, want, s.seen+string(rest))
	}
	return s.seen + string(rest)
}

func TestOnATerminal(t *testing.T) {
	for _, runtime := range drivers {
		t.Run(runtime.name, func(t *testing.T) {
			runtime.require(t)
			t.Parallel()
			s := newSession(t)
			s.env = append(s.env, "SF_VAR_base="+runtime.image())
			applyAndExec(t, s, runtime.name)
			runAsAJob(t, s)
		})
	}
}

// runAsAJob uses run from a real interactive shell, which knows whether a job has stopped.
func runAsAJob(t *testing.T, s *session) {
	outer := exec.Command("bash", "--norc", "-i")
	s.env = append(s.env, "PS1=outer> ", "SF_VAR_asked=x", "TERM=dumb")
	outer.Dir, outer.Env = s.dir, s.env
	shell := startScreen(t, outer)
	shell.answer("outer> ", `sandform run main -- sh -c 'stty size; read line; echo "got $line"; exit 7'`+"\n")
	shell.answer("30 100", "\x1a")
	shell.answer("Stopped", "echo $((6*7))\n")
	shell.answer("42", "bg; sleep 0.5; jobs\n")
	shell.answer("Running", "fg\n")
	time.Sleep(time.Second) // for it to take the terminal back, which would discard what was typed
	shell.answer("", "again\n")
	shell.answer("got again", "")
	shell.answer("outer> ", "echo code=$?; sandform shell main\n")
	shell.answer("code=7", "")
	shell.answer("$ ", "echo inner=$(id -u); exit 3\n")
	shell.answer("inner=65534", "")
	// Ctrl-C ends a loop of runs.
	shell.answer("outer> ", "echo code=$?; for i in 1 2; do sandform run main -- sh -c 'echo turn$0; sleep 20' $i; done\n")
	shell.answer("turn1", "\x03")
	// With its output redirected, one Ctrl-C reaches it once.
	const counter = `trap "echo int$((1+1))" INT; echo ready$((1+1)); for i in 1 2 3 4 5 6 7 8; do sleep 0.2; done`
	shell.answer("outer> ", "echo code=$?; sandform run main -- sh -c '"+counter+"' >out\n")
	for text := []byte{}; !strings.Contains(string(text), "ready2"); time.Sleep(20 * time.Millisecond) {
		text, _ = os.ReadFile(filepath.Join(s.dir, "out"))
	}
	shell.answer("", "\x03")
	shell.answer("outer> ", "exit 0\n")
	output := shell.finish(0)
	text, _ := os.ReadFile(filepath.Join(s.dir, "out"))
	if !strings.Contains(output, "code=3") || strings.Contains(output, "turn2") || string(text) != "ready2\nint2\n" {
		t.Errorf("it wrote %q, and the terminal has %q", text, output)
	}
}

func applyAndExec(t *testing.T, s *session, runtime string) {
	s.configure(runtime, `
variable "asked" { description = "Anything." }
sandbox "main" {
  image   = var.base
  command = ["sh", "-c", "printf '\\033]0;title\\007\\n'; exec sleep 9999"]
  env     = { ASKED = var.asked }
}`)

	apply := s.onTerminal("NO_COLOR=", "apply")
	apply.answer("var.asked (Anything.): ", "typed\n")
	apply.answer("Type yes", "yes\n")
	if output := apply.finish(0); !strings.Contains(output, "\x1b[32msandbox.main: created") || !strings.Contains(output, "\x1b[1A") {
		t.Errorf("no colour, or no live progress: %q", output)
	}
	for env, flag := range map[string]string{"NO_COLOR=1": "-input=false", "NO_COLOR=": "-no-color"} {
		if output := s.onTerminal(env, "plan", "-var=asked=other", flag).finish(0); strings.Contains(output, "\x1b") {
			t.Errorf("%s %s: %q", env, flag, output)
		}
	}
	if output := s.onTerminal("A=", "logs", "main").finish(0); !strings.Contains(output, `\x1b]0;title\a`) {
		t.Errorf("the log is not escaped: %q", output)
	}

	shell := s.onTerminal("A=", "exec", "main", "--", "sh")
	shell.answer("$ ", "stty size; echo $ASKED\n")
	shell.answer("30 100\r\ntyped", "sleep 0.3; echo sleep$((1+1)); sleep 999\n")
	if err := pty.Setsize(shell.terminal, &pty.Winsize{Rows: 40, Cols: 120}); err != nil {
		t.Fatal(err)
	}
	shell.answer("sleep2", "")
	time.Sleep(300 * time.Millisecond) // for the shell to start the job that Ctrl-C is meant for
	shell.answer("", "\x03")
	shell.answer("$ ", "stty size; exit 9\n")
	if output := shell.finish(9); !strings.Contains(output, "40 120") {
		t.Errorf("the new size did not arrive: %q", output)
	}
}

func TestNoPermissionOnTheSocket(t *testing.T) {
	dir, err := os.MkdirTemp("", "sf")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	socket := filepath.Join(dir, "docker.sock")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	s := &session{t: t, dir: dir, env: append(environment(dir, "p"), "DOCKER_HOST=unix://"+socket)}
	s.configure("docker", "")
	for path, mode := range map[string]os.FileMode{socket: 0, dir: 0o755, workshop: 0o755} {
		if err := os.Chmod(path, mode); err != nil {
			t.Fatal(err)
		}
	}

	command := s.command("plan")
	if os.Getuid() == 0 {
		command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	}
	output, _ := command.CombinedOutput()
	if !strings.HasPrefix(string(output), "Error: you have no permission to use the Docker engine") || strings.Count(string(output), "\n") != 1 {
		t.Errorf("got %s", output)
	}
}
