//go:build linux && (amd64 || arm64)

package child

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandform/sandform/sandbox/learn/watch"
)

// spawner owns the one confined thread that starts and reaps commands. So they
// all share one Landlock domain, and can see and signal each other.
type spawner struct {
	*first
	work     chan func()
	confined func() error

	ending sync.Mutex // held while the guard decides whether the sandbox ends

	// Only the spawner's thread touches these.
	commands map[int]*command
	started  uint64
	heard    map[os.Signal]time.Time // signals that reached this process directly
}

// command is a Run that has started.
type command struct {
	*Run
	pid     int
	tag     uint64
	events  chan Event
	watcher *watch.Watcher // nil unless it is watched
}

// tagLimit is a limit that the kernel no longer uses. Every descendant inherits its
// value, even one that has left its parent and session, so it marks what a command started.
const (
	tagLimit = unix.RLIMIT_LOCKS
	firstTag = 1 << 40
)

func newSpawner(f *first) *spawner {
	s := &spawner{first: f, work: make(chan func()), commands: map[int]*command{}, heard: map[os.Signal]time.Time{}}
	s.confined = sync.OnceValue(s.confine)
	go s.loop()
	return s
}

func (s *spawner) loop() {
	runtime.LockOSThread() // and never unlocked, so that the thread ends with the loop
	exited, others := make(chan os.Signal, 1), make(chan os.Signal, 16)
	signal.Notify(exited, unix.SIGCHLD)
	caught := []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGABRT}
	signal.Notify(others, slices.DeleteFunc(caught, signal.Ignored)...) // as under nohup, where commands must inherit that
	for {
		select {
		case do := <-s.work:
			if do == nil {
				return
			}
			do()
		case <-exited:
			s.reap()
		case heard := <-others:
			s.heard[heard] = time.Now()
		}
	}
}

// do runs work on the spawner's thread, and waits for it.
func (s *spawner) do(work func()) {
	done := make(chan struct{})
	s.work <- func() {
		defer close(done)
		work()
	}
	<-done
}

func (s *spawner) confine() error {
	if err := leaveRealTime(); err != nil {
		return fmt.Errorf("leaving the caller's real-time priority: %w", err)
	}
	for i, group := range s.launch.Cgroups {
		if !group.ByThread {
			continue
		}
		if _, err := unix.Write(s.cgroups[2*i], []byte("0")); err != nil {
			return fmt.Errorf("joining the sandbox's cgroup: %w", err)
		}
	}
	return confineThread(s.ruleset)
}

// leaveRealTime keeps commands from a scheduling policy that no CPU limit holds.
func leaveRealTime() error {
	now, err := unix.SchedGetAttr(0, 0)
	if err == nil && (now.Policy == unix.SCHED_FIFO || now.Policy == unix.SCHED_RR) {
		err = unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_NORMAL, Flags: now.Flags}, 0)
	}
	return cmp.Or(err, unix.Setrlimit(unix.RLIMIT_RTPRIO, &unix.Rlimit{}))
}

func (s *spawner) reap() {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG|unix.WUNTRACED, nil)
		if pid <= 0 && !errors.Is(err, unix.EINTR) {
			return
		}
		switch c := s.commands[pid]; {
		case c == nil:
		case status.Stopped():
			if c.Terminal != nil && len(c.events) == 0 && s.ending.TryLock() { // else it is the guard's doing
				c.events <- Event{Stopped: true}
				s.ending.Unlock()
			}
		case status.Signaled():
			delete(s.commands, pid)
			c.events <- Event{Exited: true, Code: 128 + int(status.Signal())}
		default:
			delete(s.commands, pid)
			c.events <- Event{Exited: true, Code: status.ExitStatus()}
		}
	}
}

// cannotStart is a failure with the exit code that a shell would give it.
type cannotStart struct {
	code int
	error
}

// start runs on the spawner's thread.
func (s *spawner) start(run *Run, streams [3]int, attributes *syscall.SysProcAttr) (*command, error) {
	if err := s.confined(); err != nil {
		return nil, err
	}
	env, dir := s.environment(run.Env), cmp.Or(run.Workdir, s.launch.Workdir, "/")
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("%q cannot be the working directory, as the sandbox has no such folder", dir)
	}
	program, err := findProgram(run.Args[0], env, dir)
	if err != nil {
		return nil, err
	}
	s.started++
	c := &command{Run: run, tag: firstTag + s.started, events: make(chan Event, 2)}
	if s.launch.Listens {
		if err := unix.Setrlimit(tagLimit, &unix.Rlimit{Cur: c.tag, Max: unix.RLIM_INFINITY}); err != nil {
			return nil, fmt.Errorf("marking the command: %w", err)
		}
	}
	// Traced, it stops before its first instruction, so limits that only another process can set are in time.
	attributes.Ptrace = len(s.launch.Rlimits) > 0 || slices.ContainsFunc(s.launch.Cgroups, func(g Cgroup) bool { return !g.ByThread })
	launch := func() (err error) {
		c.pid, err = syscall.ForkExec(program, run.Args, &syscall.ProcAttr{
			Dir: dir, Env: env, Files: []uintptr{uintptr(streams[0]), uintptr(streams[1]), uintptr(streams[2])}, Sys: attributes,
		})
		return err
	}
	if !run.Watch {
		err = launch()
	} else if c.watcher, err = watch.Start(launch); c.watcher == nil {
		return nil, err
	}
	switch {
	case errors.Is(err, unix.ENOENT):
		return nil, cannotStart{127, fmt.Errorf("%q cannot start: its interpreter or loader is not in the sandbox", run.Args[0])}
	case errors.Is(err, unix.EAGAIN):
		return nil, cannotStart{126, fmt.Errorf("%q cannot start: the sandbox is at its pids limit", run.Args[0])}
	case errors.Is(err, unix.EPERM) && attributes.Ptrace:
		return nil, errors.New("limits cannot be set, as ptrace is forbidden here; see kernel.yama.ptrace_scope, and do not run under a tracer")
	case err != nil:
		return nil, cannotStart{126, fmt.Errorf("%q cannot start: %w", run.Args[0], err)}
	}
	if attributes.Ptrace {
		if err := s.limit(c.pid); err != nil {
			_ = unix.Kill(c.pid, unix.SIGKILL)
			return nil, fmt.Errorf("setting the command's limits: %w", err)
		}
	}
	s.commands[c.pid] = c
	return c, nil
}

func (s *spawner) limit(pid int) error {
	var status unix.WaitStatus
	_, err := unix.Wait4(pid, &status, 0, nil)
	for errors.Is(err, unix.EINTR) {
		_, err = unix.Wait4(pid, &status, 0, nil)
	}
	for resource, most := range s.launch.Rlimits {
		var now unix.Rlimit
		err = errors.Join(err, unix.Prlimit(pid, resource, nil, &now))
		most = min(most, now.Max)
		err = errors.Join(err, unix.Prlimit(pid, resource, &unix.Rlimit{Cur: most, Max: most}, nil))
	}
	for i, group := range s.launch.Cgroups {
		if !group.ByThread {
			_, failure := unix.Write(s.cgroups[2*i], []byte(strconv.Itoa(pid)))
			err = errors.Join(err, failure)
		}
	}
	if err != nil {
		return err
	}
	return unix.PtraceDetach(pid)
}

// environment returns the sandbox's variables with more on top, each name once.
func (s *spawner) environment(more []string) []string {
	var env []string
	at := map[string]int{}
	for _, entry := range slices.Concat([]string(s.launch.Env), more) {
		name, _, _ := strings.Cut(entry, "=")
		if earlier, set := at[name]; set {
			env[earlier] = entry
		} else {
			at[name], env = len(env), append(env, entry)
		}
	}
	return env
}

// findProgram searches the command's own PATH, where os/exec would search this process's.
func findProgram(name string, env []string, dir string) (string, error) {
	candidates := []string{name}
	if !strings.Contains(name, "/") {
		candidates = nil
		for _, entry := range env {
			if folders, found := strings.CutPrefix(entry, "PATH="); found {
				for _, folder := range filepath.SplitList(folders) {
					candidates = append(candidates, filepath.Join(folder, name))
				}
			}
		}
	}
	failure := cannotStart{127, fmt.Errorf("there is no program %q in the sandbox; one of the host's may need a read grant", name)}
	for _, candidate := range candidates {
		if !filepath.IsAbs(candidate) {
			candidate = filepath.Join(dir, candidate)
		}
		if info, err := os.Stat(candidate); err == nil && info.Mode().IsRegular() && unix.Access(candidate, unix.X_OK) == nil {
			return candidate, nil
		} else if err == nil {
			failure = cannotStart{126, fmt.Errorf("%q cannot start: %w", name, fs.ErrPermission)}
		}
	}
	return "", failure
}

// signal runs on the spawner's thread.
func (s *spawner) signal(c *command, number unix.Signal) {
	if s.commands[c.pid] != c {
		return
	}
	switch group, _ := unix.Getpgid(c.pid); {
	case c.SharesGroup && group == 0 && time.Since(s.heard[number]) < 250*time.Millisecond:
		delete(s.heard, number) // it went to the whole group, so the command has it already
	case c.SharesGroup || c.Main && number != unix.SIGCONT || unix.Kill(-c.pid, number) != nil:
		_ = unix.Kill(c.pid, number)
	}
}

// killTagged kills a command and all that it started. It must not run on the spawner's thread, which has to reap them.
func killTagged(c *command) {
	// One that forks and exits can slip past a reading of the table, so it takes two that find nothing.
	for deadline, calm := time.Now().Add(5*time.Second), 0; calm < 2 && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		calm++
		entries, _ := os.ReadDir("/proc")
		for _, entry := range entries {
			var limit unix.Rlimit
			if pid, _ := strconv.Atoi(entry.Name()); pid > 1 && unix.Prlimit(pid, tagLimit, nil, &limit) == nil && limit.Cur == c.tag {
				_ = unix.Kill(pid, unix.SIGKILL)
				calm = 0
			}
		}
	}
}

// finish kills everything and removes the cgroups, which nobody else may be left to do.
func (s *spawner) finish() {
	s.ending.Lock()
	s.do(s.killAll)
	s.work <- nil
	deadline := time.Now().Add(2 * time.Second)
	for i, group := range s.launch.Cgroups {
		for errors.Is(unix.Unlinkat(s.cgroups[2*i+1], group.Name, unix.AT_REMOVEDIR), unix.EBUSY) && time.Now().Before(deadline) {
			_ = unix.Nanosleep(&unix.Timespec{Nsec: 50_000}, nil) // for the spawner's thread to end
		}
	}
}

// killAll returns once no other process is left.
func (s *spawner) killAll() {
	for {
		_ = unix.Kill(-1, unix.SIGKILL)
		if _, err := unix.Wait4(-1, nil, 0, nil); errors.Is(err, unix.ECHILD) {
			return
		}
	}
}
