//go:build linux && (amd64 || arm64)

package process

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/egress"
	"github.com/sandform/sandform/sandbox/helper/wire"
	"github.com/sandform/sandform/sandbox/process/child"
	"github.com/sandform/sandform/sandbox/veil"
	"github.com/sandform/sandform/schema"
)

// supervisorName is the argument zero that makes this program a supervisor. Its descriptors
// from 3 on are a link to its creator, the locked alive file, and the hold on its image.
const supervisorName = "sandform-supervisor"

// order is what a supervisor can be told.
type order string

const (
	stop   order = "stop" // the supervisor stays, with the secrets, so that a rollback can start it again
	start  order = "start"
	quit   order = "quit"
	reload order = "reload" // the network rules
)

func init() {
	if len(os.Args) != 2 || os.Args[0] != supervisorName {
		return
	}
	// It outlives its caller, so it must not keep that one's pipes open, nor pass its own files on.
	closeInherited()
	unix.CloseOnExec(4)
	unix.CloseOnExec(5)
	creator := child.NewConn(3)
	v := &supervisor{folder: folder(os.Args[1]), orders: make(chan ordered), now: status{Limiter: findLimiter()}}
	if err := v.run(creator); err != nil {
		_ = child.Send(creator, child.Event{Error: err.Error()}) // it may have gone
	}
	os.Exit(0)
}

// charge is what a supervisor is told first.
type charge struct {
	Launch child.Launch
	Setup  egress.Setup
}

type ordered struct {
	order order
	from  *child.Conn
}

// supervisor keeps one sandbox: it restarts it, checks its health, logs its output and is its gateway, both ways.
type supervisor struct {
	folder
	launch child.Launch
	orders chan ordered
	log    *logWriter
	veils  *veil.Server // nil if there are none

	setup      egress.Setup
	gateway    *egress.Gateway // nil until it is needed
	networkLog *egress.Log

	mutex sync.Mutex
	now   status
}

// life is one start of the sandbox.
type life struct {
	spec     *schema.Sandbox
	began    time.Time
	signals  chan os.Signal
	ended    chan string // the state that it ended in
	end      func()      // kills it, and waits
	parts    sync.WaitGroup
	attached bool // to the gateway
}

func (v *supervisor) run(creator *child.Conn) (err error) {
	given, _, err := child.Receive[charge](creator)
	if v.launch, v.setup = given.Launch, given.Setup; err != nil {
		return err
	}
	control, err := v.listen(controlSocket)
	if err != nil {
		return err
	}
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, unix.SIGTERM, unix.SIGINT, unix.SIGHUP) // so the sandbox ignores none, even if its creator did
	go v.takeOrders(child.NewConn(control), terminated)
	if v.log, err = openLog(v.folder); err != nil {
		return err
	}
	current, err := v.start()
	if err != nil {
		return err
	}
	_ = child.Send(creator, child.Event{Started: true}) // if it was killed, the next apply finds the sandbox
	creator.Close()
	time.AfterFunc(time.Second, debug.FreeOSMemory) // what starting took, once the apply no longer needs the processor
	v.attend(current)
	return nil
}

func (v *supervisor) takeOrders(listener *child.Conn, terminated <-chan os.Signal) {
	go func() {
		<-terminated
		v.orders <- ordered{order: quit}
	}()
	for {
		if from, err := listener.Accept(); err != nil {
			time.Sleep(100 * time.Millisecond)
		} else if what, _, err := child.Receive[order](from); err == nil {
			v.orders <- ordered{what, from}
		} else {
			from.Close()
		}
	}
}

func (v *supervisor) attend(current *life) {
	const firstDelay, longestDelay, steady = 100 * time.Millisecond, time.Minute, 10 * time.Second
	var again <-chan time.Time
	for delay := firstDelay; ; {
		var ended <-chan string
		if current != nil {
			ended = current.ended
		}
		var failure error
		select {
		case state := <-ended:
			if current.end(); time.Since(current.began) > steady {
				delay = firstDelay
			}
			if current = nil; !v.restarts(state) {
				v.note(func(s *status) { s.State = state })
				return
			}
			v.note(func(s *status) { s.State = sandbox.StateRestarting })
			again, delay = time.After(delay), min(2*delay, longestDelay)
		case <-again:
			v.note(func(s *status) { s.Restarts++ })
			if current, failure = v.restart(); failure != nil {
				v.log.complain(failure)
				again, delay = time.After(delay), min(2*delay, longestDelay)
			}
		case o := <-v.orders:
			if o.order == reload {
				failure = v.setRules(current)
			} else if again = nil; o.order != start {
				v.stop(current)
				current = nil
			} else if current == nil {
				current, failure = v.start()
			}
			if o.from != nil {
				_ = child.Send(o.from, eventOf(failure)) // it may have gone
				o.from.Close()
			}
			if o.order == quit {
				return
			}
		}
	}
}

func eventOf(err error) child.Event {
	if err != nil {
		return child.Event{Error: err.Error()}
	}
	return child.Event{}
}

// restarts reads the policy afresh, as it changes in place.
func (v *supervisor) restarts(state string) bool {
	asked, err := v.load()
	if err != nil {
		return false
	}
	policy := asked.Spec.Sandbox.Restart
	return policy != schema.RestartNo && (policy != schema.RestartOnFailure || state != sandbox.StateDone)
}

// note changes the status. It is replaced whole but not synced, as none of it outlasts a reboot.
func (v *supervisor) note(change func(*status)) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	change(&v.now)
	text, _ := json.Marshal(v.now) // plain data
	if err := cmp.Or(os.WriteFile(v.path("status.new"), text, 0o600), os.Rename(v.path("status.new"), v.path("status.json"))); err != nil {
		v.log.complain(err)
	}
}

func (v *supervisor) stop(current *life) {
	if current != nil {
		if len(current.spec.Entrypoint)+len(current.spec.Command) > 0 {
			current.signals <- wire.SignalNamed(current.spec.StopSignal)
			select {
			case <-current.ended:
			case <-time.After(time.Duration(current.spec.StopTimeout)):
			}
		}
		current.end()
	}
	v.note(func(s *status) { s.State = stateStopped })
}

func (v *supervisor) start() (_ *life, err error) {
	asked, err := v.load()
	if err != nil {
		return nil, err
	}
	spec := asked.Spec.Sandbox
	f, err := spawn(spec.User)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	l := &life{spec: spec, began: time.Now(), signals: make(chan os.Signal, 1), ended: make(chan string, 2)}
	parts := &l.parts
	l.end = func() {
		f.end()
		cancel()
		parts.Wait()
	}
	defer func() {
		if err != nil {
			l.end()
		}
	}()
	if err := v.open(ctx, f, spec, parts); err != nil {
		return nil, err
	}
	if err := v.setRules(l); err != nil {
		return nil, err
	}

	v.note(func(s *status) { s.State, s.Checked = sandbox.StateRunning, spec.Health == nil })
	parts.Go(func() {
		if event, _, _ := child.Receive[child.Event](f.Link); event.Error != "" {
			v.log.complain(errors.New(event.Error))
		}
		l.ended <- stateStopped
	})
	if args := slices.Concat(spec.Entrypoint, spec.Command); len(args) > 0 {
		parts.Go(func() { l.ended <- v.runMain(args, l.signals) })
	}
	if spec.Health != nil {
		parts.Go(func() { v.checkHealth(ctx, spec.Health) })
	}
	return l, nil
}

// open launches the sandbox and publishes its ports, which close when ctx ends.
func (v *supervisor) open(ctx context.Context, f *first, spec *schema.Sandbox, parts *sync.WaitGroup) error {
	listener, err := v.listen(sessionSocket)
	if err != nil {
		return err
	}
	f.watch = v.watchVeils
	err = f.launch(v.launch, v.now.Limiter, v.cgroup(), spec, listener)
	unix.Close(listener)
	if err == nil {
		err = awaitLaunch(f.Link)
	}
	if err != nil || len(spec.Network.Publish) == 0 {
		return err
	}
	closePorts, err := publish(v.session, spec.Network.Publish)
	parts.Go(func() {
		<-ctx.Done()
		closePorts()
	})
	return err
}

var errEndedEarly = errors.New("the sandbox's first process ended as it started")

func awaitLaunch(link *child.Conn) error {
	event, _, err := child.Receive[child.Event](link)
	if err != nil {
		return fmt.Errorf("%w: %w", errEndedEarly, err)
	} else if event.Error != "" {
		return errors.New(event.Error)
	}
	return nil
}

// runMain runs the sandbox's command, and returns the state that it ends in.
func (v *supervisor) runMain(args []string, signals <-chan os.Signal) string {
	stdout, stderr := v.log.stream(false), v.log.stream(true)
	code, err := v.exec(context.Background(), child.Run{Main: true}, sandbox.Command{Args: args, Stdout: stdout, Stderr: stderr, Signals: signals})
	switch {
	case err != nil:
		v.log.complain(err)
		return stateStopped
	case code == 0:
		return sandbox.StateDone
	}
	return fmt.Sprintf("%s (exit %d)", stateStopped, code)
}

func (v *supervisor) checkHealth(ctx context.Context, h *schema.Health) {
	began, failures, last := time.Now(), int64(0), ""
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Duration(h.Interval)):
		}
		code, err := v.exec(ctx, child.Run{}, sandbox.Command{Args: h.Command, Timeout: time.Duration(h.Timeout)})
		state := last
		switch {
		case ctx.Err() != nil:
		case err == nil && code == 0:
			failures, state = 0, sandbox.StateHealthy
		case last == "" && time.Since(began) < time.Duration(h.StartPeriod):
		case failures+1 >= h.Retries:
			state = sandbox.StateUnhealthy
		default:
			failures++
		}
		if state != last {
			v.note(func(s *status) { s.State, s.Checked = state, true })
			last = state
		}
	}
}

// closeInherited closes the files that the caller's own caller left open.
func closeInherited() {
	for _, name := range namesIn("/proc/self/fd") {
		if fd, _ := strconv.Atoi(name); fd > 5 {
			if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
				unix.Close(fd)
			}
		}
	}
}
