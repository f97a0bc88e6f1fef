//go:build unix

package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sandform/sandform/internal/enginetest"
)

var (
	faultDrops   = flag.Int("faults.drops", 2, "how many times each operation loses replies from the engine")
	faultOutages = flag.Int("faults.outages", 1, "how many outages there are: a hang, a stop, a hang and a kill in turn")
)

func operationsNamed(runtime *driver, names ...string) []operation {
	return slices.DeleteFunc(operations(), func(o operation) bool {
		return !strings.Contains(o.runtimes, runtime.name) || !slices.Contains(names, o.name)
	})
}

func TestEngineFaults(t *testing.T) {
	enginetest.RequirePrivate(t)
	t.Parallel()
	var all sync.WaitGroup // and not t.Parallel, as they mostly wait
	defer all.Wait()
	names := []string{"apply"}
	if *faultDrops > 2 {
		names = append(names, "start", "rollout", "build", "dockerfile", "learn")
	}
	for _, o := range operationsNamed(dockerDriver, names...) {
		all.Go(func() {
			t.Run("drops/"+o.name, func(t *testing.T) {
				v := newVictim(t, dockerDriver, o.config)
				o.suffer(v, dropReplies(t), *faultDrops, new(atomic.Int64))
			})
		})
	}
	t.Run("outages", func(t *testing.T) {
		engine := startOwnEngine(t)
		v := newVictim(t, dockerDriverAt(engine.host), "apply")
		v.env = append(v.env, "DOCKER_HOST="+engine.host)
		operationsNamed(dockerDriver, "apply")[0].suffer(v, engine.outages(v), *faultOutages, new(atomic.Int64))
	})
}

// dropReplies puts a proxy before the engine. It carries out one request but hangs up on it, and half the time on its repeats too.
func dropReplies(t *testing.T) fault {
	var mutex sync.Mutex
	var count, length, doomed int
	var dropped string
	var stubborn bool
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(enginetest.Host(), "unix://"))
	}
	drops := func(request string) bool {
		mutex.Lock()
		defer mutex.Unlock()
		if count++; count == doomed {
			dropped = request
		}
		return count == doomed || stubborn && request == dropped
	}
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: "docker"}) },
		Transport: &http.Transport{DialContext: dial}, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		ModifyResponse: func(reply *http.Response) error {
			if reply.StatusCode >= http.StatusBadRequest || !drops(reply.Request.Method+" "+reply.Request.URL.Path) {
				return nil
			}
			if reply.StatusCode != http.StatusSwitchingProtocols && !reply.Request.URL.Query().Has("follow") {
				_, _ = io.Copy(io.Discard, reply.Body)
			}
			return errors.New("dropped")
		},
	}}
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	go server.Serve(listener) //nolint:errcheck // it ends by being closed
	t.Cleanup(func() { server.Close() })

	return func(v *victim, args []string, at float64) bool {
		mutex.Lock()
		count, doomed, dropped, stubborn = 0, 1+int(at*float64(length)), "", v.random.IntN(2) == 0
		if at == unharmed {
			doomed = 0
		}
		mutex.Unlock()
		command := v.command(args...)
		command.Env, command.WaitDelay = append(slices.Clip(v.env), "DOCKER_HOST=unix://"+socket), time.Second
		output, _ := command.CombinedOutput()

		mutex.Lock()
		defer mutex.Unlock()
		v.step += fmt.Sprintf(", %s exited with %d without the reply to %q (repeats too: %t); it said:\n%s",
			args[0], command.ProcessState.ExitCode(), dropped, stubborn, output)
		if doomed, stubborn = 0, false; dropped == "" {
			length = count
			v.requireNoOwnFailure(command, string(output))
		} else if !strings.Contains(string(output), "Docker engine") && !strings.Contains(string(output), "lock was lost") {
			v.requireNoOwnFailure(command, string(output))
		}
		return dropped != ""
	}
}

// ownEngine is one that no other test uses.
type ownEngine struct {
	t       *testing.T
	host    string
	args    []string
	network *os.File // its namespace, which has to outlive it
	daemon  *os.Process
}

func startOwnEngine(t *testing.T) *ownEngine {
	var stderr strings.Builder
	script := exec.Command(filepath.Join(repository, "scripts", "with-engine"), "sh", "-c", `echo "$DOCKER_HOST" && cat`)
	script.Stderr = &stderr
	stdin, _ := script.StdinPipe() // these fail only once it has started
	stdout, _ := script.StdoutPipe()
	if err := script.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { stdin.Close(); _ = script.Wait() })
	host, err := bufio.NewReader(stdout).ReadString('\n')
	e := &ownEngine{t: t, host: strings.TrimSpace(host)}
	pid, pidErr := os.ReadFile(filepath.Join(filepath.Dir(strings.TrimPrefix(e.host, "unix://")), "pid"))
	if err = errors.Join(err, pidErr); err != nil || e.host == enginetest.Host() {
		t.Fatalf("no engine started: %v", err)
	}
	number, err := strconv.Atoi(string(pid))
	args, argsErr := os.ReadFile("/proc/" + string(pid) + "/cmdline")
	network, networkErr := os.Open("/proc/" + string(pid) + "/ns/net")
	if err = errors.Join(err, argsErr, networkErr); err != nil {
		t.Fatal(err)
	}
	e.args, e.network = strings.Split(strings.TrimSuffix(string(args), "\x00"), "\x00"), network
	e.daemon, _ = os.FindProcess(number) // it cannot fail on Unix
	t.Cleanup(func() {
		_ = e.daemon.Signal(syscall.SIGCONT)
		e.stop(syscall.SIGTERM)
		network.Close()
	})
	return e
}

func (e *ownEngine) stop(signal syscall.Signal) {
	for _ = e.daemon.Signal(signal); e.daemon.Signal(syscall.Signal(0)) == nil; {
		time.Sleep(20 * time.Millisecond)
	}
}

func (e *ownEngine) start() {
	daemon := exec.Command("nsenter", append([]string{"--net=/proc/self/fd/3"}, e.args...)...)
	daemon.ExtraFiles = []*os.File{e.network}
	if err := daemon.Start(); err != nil {
		e.t.Fatal(err)
	}
	e.daemon = daemon.Process
	go daemon.Wait() //nolint:errcheck // it is only reaped
	for deadline := time.Now().Add(2 * time.Minute); exec.Command("docker", "--host", e.host, "version").Run() != nil; time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			e.t.Fatal("the engine did not start again")
		}
	}
}

// outages takes turns to hang the engine and to restart it, with and without warning. Sandform has to say so by itself, and soon.
func (e *ownEngine) outages(v *victim) fault {
	const soon = time.Minute
	signals := []syscall.Signal{syscall.SIGSTOP, syscall.SIGTERM, syscall.SIGSTOP, syscall.SIGKILL}
	var hits int
	var limit *time.Timer
	return timed(func(command *exec.Cmd) {
		limit = time.AfterFunc(soon, func() { _ = command.Process.Kill() })
		if signal := signals[hits%4]; signal == syscall.SIGSTOP {
			_ = e.daemon.Signal(signal)
		} else {
			e.stop(signal)
		}
	}, func(command *exec.Cmd, output string) bool {
		if limit.Stop(); e.daemon.Signal(syscall.SIGCONT) != nil {
			e.start()
		}
		said := strings.Count(output, "Docker engine at "+e.host) + strings.Count(output, "lock was lost")
		if said == 0 && signals[hits%4] == syscall.SIGTERM && strings.Contains(output, "Error response from daemon") {
			said++ // one that is shutting down still answers, with errors of its own
		}
		switch code := command.ProcessState.ExitCode(); {
		case code == 0:
			return false
		case code != 1 || said != 1:
			v.t.Fatalf("it exited with %d, and had to say once, within %s, that the engine was gone", code, soon)
		}
		hits++
		return true
	})
}

// dockerDriverAt sees the objects on another engine.
func dockerDriverAt(host string) *driver {
	d := *dockerDriver
	d.objects = func(project string) []string {
		return slices.Concat(
			dockerList(project, "sandbox {{.Names}} {{.State}}", "--host", host, "ps", "-a"),
			dockerList(project, "volume {{.Name}}", "--host", host, "volume", "ls"),
			dockerList(project, "network {{.Name}}", "--host", host, "network", "ls"),
			dockerList(project, "image {{.Repository}}:{{.Tag}}", "--host", host, "images"),
		)
	}
	return &d
}
